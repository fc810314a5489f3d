//! Reads the DDL of PostgreSQL and MySQL: its words, and what it does to a table's columns.
//!
//! Rows are never decoded by what is read here. It serves the topic of schema changes and `check --migration`.

mod column;
mod mysql_type;
mod outline;
mod script;
mod simulation;
mod statement;
mod step;
mod tokens;
mod words;

pub use outline::{altered, created};
pub use script::pieces;
pub use simulation::Simulation;
pub use statement::{Clause, Creation, Ddl, parse};
pub use step::{Alteration, Catalog, Server, Step};
pub use tokens::{Context, Token, split};
pub use words::Words;
