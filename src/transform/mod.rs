//! The transform module.
