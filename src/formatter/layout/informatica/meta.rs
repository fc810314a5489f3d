//! The ten fields that say what happened, where and when.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::config::Layout;
use crate::formatter::encoding::Encoding;
use crate::formatter::layout::text::{digits, string};
use crate::formatter::value::{Clock, Iso, Unit};
use crate::model::{Change, Op, Position};

/// The start of a position's text, which all changes of a transaction share.
const TOKEN: usize = 21;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meta {
    Sequence,
    Action,
    Restart1,
    Restart2,
    RowId,
    Timestamp,
    Uow,
    User,
    OpType,
    TableName,
}

use Meta::*;

impl Meta {
    pub const OF_WRAPPER: [Self; 3] = [Sequence, TableName, OpType];

    /// In the layout's order.
    pub fn of(layout: Layout, dtl_fields: bool) -> Vec<Self> {
        let all = match layout {
            Layout::Generic => [Sequence, TableName, OpType, Restart1, Restart2, Uow, User, Timestamp, Action, RowId],
            _ => [Sequence, Action, Restart1, Restart2, RowId, Timestamp, Uow, User, OpType, TableName],
        };
        all.into_iter().filter(|meta| dtl_fields || !meta.name().starts_with("DTL__")).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Sequence => "INFA_SEQUENCE",
            Action => "DTL__CAPXACTION",
            Restart1 => "DTL__CAPXRESTART1",
            Restart2 => "DTL__CAPXRESTART2",
            RowId => "DTL__CAPXROWID",
            Timestamp => "DTL__CAPXTIMESTAMP",
            Uow => "DTL__CAPXUOW",
            User => "DTL__CAPXUSER",
            OpType => "INFA_OP_TYPE",
            TableName => "INFA_TABLE_NAME",
        }
    }

    pub fn type_name(self) -> &'static str {
        if matches!(self, Restart1 | Restart2 | Uow) { "bytes" } else { "string" }
    }

    /// Writes a union of null and the field's type. `as_text` turns bytes into base64.
    pub fn write<E: Encoding>(self, table: &str, change: &Change, as_text: bool, out: &mut Vec<u8>) {
        let bytes = |bytes: &[u8], out: &mut Vec<u8>| {
            if !as_text {
                return E::some(out, "bytes", |out| E::bytes(out, bytes));
            }
            let mut text = [0; Position::WIDTH * 2];
            let length = STANDARD.encode_slice(bytes, &mut text).expect("no field is longer than a position");
            string::<E>(&text[..length], out);
        };
        let (action, op_type) = match change.op {
            Op::Insert | Op::Snapshot => (Some("I"), "INSERT_EVENT"),
            Op::Update => (Some("U"), "UPDATE_EVENT"),
            Op::Delete => (Some("D"), "DELETE_EVENT"),
            Op::Commit => (None, "COMMIT_EVENT"),
            Op::Truncate => unreachable!("the layout has no form for a truncate"),
        };
        match (self, change.transaction) {
            (Sequence, _) => sequence::<E>(change.position, out),
            (Action, _) => match action {
                Some(action) => string::<E>(action.as_bytes(), out),
                None => E::null(out),
            },
            (Restart1, _) => bytes(&change.position.text(), out),
            (Restart2, _) => bytes(&change.position.text()[..TOKEN], out),
            (Timestamp, Some(transaction)) => {
                let time = Iso::clock(Clock::Utc, Unit::Micros, transaction.committed_at);
                string::<E>(&digits(time.text()).expect("its year has four digits"), out);
            }
            (Uow, Some(transaction)) => bytes(itoa::Buffer::new().format(transaction.id).as_bytes(), out),
            (OpType, _) => string::<E>(op_type.as_bytes(), out),
            (TableName, _) => string::<E>(table.as_bytes(), out),
            (RowId | User | Timestamp | Uow, _) => E::null(out),
        }
    }
}

fn sequence<E: Encoding>(position: Position, out: &mut Vec<u8>) {
    const HEAD: &[u8] = b"2,PWX_GENERIC,1,,2,3,";
    const MIDDLE: &[u8] = b",00,";
    let mut hex = [0; Position::WIDTH * 2];
    hex::encode_to_slice(position.text(), &mut hex).expect("a byte is two digits");
    hex.make_ascii_uppercase();
    let mut text = [0; HEAD.len() + Position::WIDTH * 2 + MIDDLE.len() + TOKEN * 2];
    let mut at = 0;
    for part in [HEAD, &hex, MIDDLE, &hex[..TOKEN * 2]] {
        text[at..at + part.len()].copy_from_slice(part);
        at += part.len();
    }
    string::<E>(&text, out);
}
