//! What the stages hand each other. No I/O, and no type of a driver.

mod change;
mod message;
mod position;
mod table;

pub use change::{Change, Op, Transaction, Value};
pub use message::{Message, Messages, Route, RouteId, Span};
pub use position::{Lsn, Position};
pub use table::{Column, ColumnType, SourceType, Table, TableName};
