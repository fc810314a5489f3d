//! The kafka module.
