//! Which values of a change are published, in a layout that can leave out each by itself.

use crate::config::{AfterImage, BeforeImage, TableSettings};
use crate::model::{Change, Op, Table, Value};

pub struct Images {
    before: BeforeImage,
    after: AfterImage,
    is_key: Vec<bool>,
    /// The columns that an update with no old row is known to have left alone.
    is_kept: Vec<bool>,
}

impl Images {
    pub fn new(table: &Table, settings: &TableSettings) -> Self {
        // It takes the whole old row to tell which row of a table without a key is meant.
        let whole = settings.before_image == BeforeImage::Key && table.key.is_empty();
        let is_key: Vec<bool> = (0..table.columns.len()).map(|place| table.key.contains(&place)).collect();
        Self {
            before: if whole { BeforeImage::All } else { settings.before_image },
            after: settings.after_image,
            is_kept: table.columns.iter().zip(&is_key).map(|(column, &is_key)| is_key && column.in_identity).collect(),
            is_key,
        }
    }

    /// A delete has its old row even with no before images, as nothing else says which row is meant.
    #[inline]
    pub fn old<'a>(&self, change: &Change<'a>, place: usize) -> Value<'a> {
        let shown = match self.before {
            BeforeImage::All => true,
            BeforeImage::Key => self.is_key[place],
            BeforeImage::None => change.op == Op::Delete,
        };
        match (change.before, change.after) {
            (Some(old), _) if shown => old[place],
            (None, Some(new)) if shown && change.op == Op::Update && self.is_kept[place] => new[place],
            _ => Value::Absent,
        }
    }

    #[inline]
    pub fn current<'a>(&self, change: &Change<'a>, place: usize) -> Value<'a> {
        let compared = change.before.filter(|_| self.after == AfterImage::Updated && !self.is_key[place]);
        match change.after {
            Some(new) if compared.is_none_or(|old| old[place] != new[place]) => new[place],
            _ => Value::Absent,
        }
    }
}
