//! Messages that are not applied: the stops that they cause, and the way past them.

use crate::error::Error;
use crate::model::{Stamp, TableName};
use crate::target::state::TargetState;

pub const SKIPPED: &str = "it was passed over with `checkpoint skip`";

pub fn is_skipped(state: &TargetState, stamp: &Stamp) -> bool {
    let names = || stamp.position.iter().map(ToString::to_string).chain([stamp.to_string()]);
    !state.skip.is_empty() && names().any(|name| state.skip.contains(&name))
}

pub fn unreadable(stamp: &Stamp, cause: &str) -> Error {
    Error::stop(format!("message {stamp} cannot be read: {cause}"), way_past(stamp))
}

/// The cure that a refused or unreadable message has.
pub fn way_past(stamp: &Stamp) -> String {
    let place = stamp.position.map_or_else(|| stamp.to_string(), |position| position.to_string());
    format!(
        "pass over the message with `cdcPublisher checkpoint skip {place}`, or set target.on_error = \"dead-letter\""
    )
}

pub fn refused(table: &TableName, stamp: &Stamp, cause: &str) -> Error {
    Error::stop(
        format!("table {table} does not take message {stamp}: {cause}"),
        format!("alter the table so that it takes the row; or {}", way_past(stamp)),
    )
}
