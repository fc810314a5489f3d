//! What a statement does to tables, beside the rows that the binlog has.

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::model::TableName;

/// The one cause of a suspicion that a table can declare to be retention.
pub const PARTITION_DROPPED: &str = "a partition has been dropped or taken out";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Truncated(TableName),
    /// The table is new, and all of its rows will be in the binlog.
    Created(TableName),
    /// If the table is new, it is left for a catalog scan to find and copy.
    MaybeCreated(TableName),
    /// A session that logs statements has a temporary table of this name.
    Temporary(TableName),
    Dropped(TableName),
    DroppedDatabase(String),
    /// Another table has taken this name.
    MovedIn(TableName),
    /// The table's definition may have changed.
    Altered(TableName, Vec<ColumnChange>),
    /// The table's rows may have changed. `gap` says that some may be gone.
    Suspect {
        table: TableName,
        cause: &'static str,
        gap: bool,
    },
    /// The rows of any table may have changed, for this cause.
    AllSuspect(&'static str),
    /// A table has got the rows of another. `how` joins the two names in a sentence.
    Inherits {
        heir: TableName,
        from: TableName,
        how: &'static str,
    },
    References(ForeignKey),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnChange {
    /// With whether the statement tells what the column holds. If not, the catalog must.
    Added(String, bool),
    Dropped(String),
    Renamed(String, String),
    /// Its values are as they were if the catalog then shows the same type or a wider one.
    Redefined(String),
}

/// One that changes the rows of its table. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ForeignKey {
    /// None stands for any table, where the keys of `child` are not known. Keys sort by this field first.
    pub parent: Option<TableName>,
    pub child: TableName,
    /// The columns of the parent and of the child, in lower case. Empty where they are not known.
    pub referenced: Vec<String>,
    pub columns: Vec<String>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Cascade,
    SetNull,
}

impl Effect {
    /// None if it is about many tables.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Truncated(name)
            | Self::Created(name)
            | Self::MaybeCreated(name)
            | Self::Temporary(name)
            | Self::Dropped(name)
            | Self::MovedIn(name)
            | Self::Altered(name, _)
            | Self::Suspect { table: name, .. }
            | Self::Inherits { heir: name, .. }
            | Self::References(ForeignKey { child: name, .. }) => Some(name),
            Self::DroppedDatabase(_) | Self::AllSuspect(_) => None,
        }
    }

    pub fn suspect(table: &TableName, cause: &'static str, gap: bool) -> Self {
        Self::Suspect { table: table.clone(), cause, gap }
    }

    pub fn is_retention(&self, settings: &Settings) -> bool {
        matches!(self, Self::Suspect { table, cause: PARTITION_DROPPED, .. } if settings.retains(table))
    }

    /// What is left of it if its statement may not have done what it says.
    pub fn without_acting(&self) -> Vec<Self> {
        const UNSURE: &str = "a statement has named it that failed, or that may have meant a temporary table";
        match self {
            Self::Truncated(table) | Self::Created(table) | Self::Dropped(table) | Self::MovedIn(table) => {
                vec![Self::suspect(table, UNSURE, true)]
            }
            Self::DroppedDatabase(_) => vec![Self::AllSuspect(UNSURE)],
            Self::Altered(table, _) => vec![self.clone(), Self::suspect(table, UNSURE, true)],
            _ => vec![self.clone()],
        }
    }

    /// The effects of a table's new name.
    pub fn renamed(from: &TableName, first_name: &TableName, to: &TableName) -> [Self; 3] {
        let inherits = Self::Inherits { heir: to.clone(), from: first_name.clone(), how: "has been renamed to" };
        [Self::Dropped(from.clone()), Self::MovedIn(to.clone()), inherits]
    }
}
