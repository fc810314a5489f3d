//! The shapes of a message's value. A layout is written once, for every encoding.

pub mod envelope;
pub mod row;
