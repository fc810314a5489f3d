//! The connector module.
