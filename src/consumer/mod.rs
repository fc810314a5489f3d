//! The consumer module.
