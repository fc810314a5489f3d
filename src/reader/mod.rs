//! The reader module.
