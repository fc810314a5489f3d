//! Answers questions about a publisher or a target from its database and its topics, for commands and the console. It changes nothing.

pub mod dead_letters;
pub mod messages;
pub mod schemas;
pub mod tables;
pub mod targets;
