//! The formatter module.
