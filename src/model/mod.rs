//! What the stages hand each other. No I/O, and no type of a driver.

mod array;
mod change;
mod consumed;
mod findings;
mod known_columns;
mod lineage;
mod message;
mod outline;
mod position;
mod provenance;
mod row;
mod shape;
mod sql_type;
mod state;
mod storage;
mod table;

pub use array::{read_array, write_array};
pub use change::{Change, Op, Transaction, Value, recycle};
pub use consumed::{Consumed, Content, Delivery, Offsets, Partition, Progress, Received, Rest, RowChange, Stamp};
pub use findings::{Finding, Findings, Severity};
pub use known_columns::{ColumnNumbers, KnownColumns};
pub use lineage::Lineage;
pub use message::{Message, Messages, Route, RouteId, Span};
pub use outline::{Columns, Evidence, Outline, OutlineColumn, SchemaChange, SchemaChangeKind, SchemaEvent};
pub(crate) use position::stored_as_text;
pub use position::{Cursor, LogOffset, Lsn, Position};
pub use provenance::{Gtid, Issuer, Logged, Provenance};
pub use row::{Cell, Row, bytes_text, moment_text};
pub use shape::{ColumnShape, Origin, TableShape, WHOLE_VALUE, table_for_topic};
pub use sql_type::{Dialect, SqlType};
pub use state::{
    Audit, AuditResult, Bookmark, Forgotten, OUTBOX_RULE, OutboxSnapshot, Place, Placement, PollCopy, PollState,
    PublishedRows, Retention, SnapshotProgress, TableState, TableStates, Tie, TopicMark,
};
pub use storage::{Attribute, Definition, Storage, Streamed, Truncate, TypeDigest};
pub use table::{Column, ColumnType, Declared, RowKey, SourceType, Table, TableName, is_same_column, is_spelled_like};
