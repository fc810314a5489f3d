//! What commands read and change of a target's state, whether it is kept in a database or in a lake.

use super::catalog::{Catalog, SqlCatalog};
use super::state::{OFFSETS, Store, TableRecord, TargetState};
use super::{Session, TargetTable};
use crate::error::Result;
use crate::model::{Offsets, Row, SqlType, TableName};

pub trait Stored {
    fn catalog(&mut self) -> Box<dyn Catalog + '_>;

    /// The schema or the folder that has the state.
    fn place(&self) -> String;

    /// None if the target has never run.
    fn state(&mut self) -> Result<Option<TargetState>>;

    fn offsets(&mut self) -> Result<Offsets>;

    fn records(&mut self) -> Result<Vec<TableRecord>>;

    /// Why a table, or those of a topic, may differ from the source: the subject, the cause, and when it was raised.
    fn warnings(&mut self) -> Result<Vec<[String; 3]>>;

    /// A warning that has been raised again since stays.
    fn clear_warning(&mut self, subject: &str, raised_at: &str) -> Result<()>;

    /// Hands over these columns of the committed rows, in the forms that `convert` gives.
    fn scan(&mut self, table: &TargetTable, columns: &[usize], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// As `scan`, but it may pass over rows that do not have these texts in these columns.
    fn scan_for(
        &mut self,
        table: &TargetTable,
        columns: &[usize],
        _: &[(usize, String)],
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.scan(table, columns, visit)
    }

    fn dead_letters(&mut self, visit: &mut dyn FnMut(DeadLetter)) -> Result<()>;

    /// Asks the running instance to commit what it has, if it would wait with that.
    fn request_commit(&mut self) {}

    /// Returns each sequence with its next value.
    fn advance_sequences(&mut self, table: &TargetTable) -> Result<Vec<(String, String)>>;

    /// This and the two below need the target's lock.
    fn save_state(&mut self, state: &TargetState) -> Result<()>;

    fn reset(&mut self, reset: Reset) -> Result<()>;

    /// Returns what has been dropped beside the offsets, or None if there was no state.
    fn tear_down(self: Box<Self>) -> Result<Option<Vec<TableName>>>;
}

pub struct DeadLetter {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub cause: String,
    pub key: Option<Vec<u8>>,
    /// As the target spells it.
    pub at: String,
}

impl DeadLetter {
    /// Reads those rows of a table of dead letters that `scan` hands over.
    pub(super) fn each(
        table: &TargetTable,
        scan: impl FnOnce(&[usize], &mut dyn FnMut(Row) -> Result<()>) -> Result<()>,
        visit: &mut dyn FnMut(Self),
    ) -> Result<()> {
        let place_of = |name: &&str| table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let places: Vec<_> =
            ["topic", "partition_id", "offset", "cause", "key", "rejected_at"].iter().map_while(place_of).collect();
        scan(&places, &mut |row| {
            let mut cells = row.cells().map(|cell| cell.text());
            let [topic, partition, offset, cause, key, at] =
                [(); 6].map(|()| cells.next().flatten().unwrap_or_default());
            let (partition, offset) = (partition.parse().unwrap_or(-1), offset.parse().unwrap_or(-1));
            let key = key.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
            visit(Self { topic: topic.into(), partition, offset, cause: cause.into(), key, at: at.into() });
            Ok(())
        })
    }
}

/// A new restart point.
pub struct Reset {
    pub state: TargetState,
    pub offsets: Offsets,
    /// In place of all that there are.
    pub records: Vec<TableRecord>,
    /// Each with its subject and its cause.
    pub warnings: Vec<(String, &'static str)>,
}

pub struct SqlStored {
    session: Box<dyn Session>,
    store: Option<Store>,
    name: String,
}

impl SqlStored {
    pub fn open(mut session: Box<dyn Session>, name: &str) -> Result<Self> {
        Ok(Self { store: Store::open(&mut *session, name)?, session, name: name.into() })
    }

    fn read<T: Default>(&mut self, read: impl FnOnce(&Store, &mut dyn Session) -> Result<T>) -> Result<T> {
        self.store.as_ref().map_or_else(|| Ok(T::default()), |store| read(store, &mut *self.session))
    }
}

impl Stored for SqlStored {
    fn catalog(&mut self) -> Box<dyn Catalog + '_> {
        Box::new(SqlCatalog { session: &mut *self.session, store: self.store.as_ref() })
    }

    fn place(&self) -> String {
        self.store.as_ref().map_or(&self.session.traits().default_schema, |store| &store.schema).clone()
    }

    fn state(&mut self) -> Result<Option<TargetState>> {
        self.read(Store::state)
    }

    fn offsets(&mut self) -> Result<Offsets> {
        self.read(Store::offsets)
    }

    fn records(&mut self) -> Result<Vec<TableRecord>> {
        self.read(Store::records)
    }

    fn warnings(&mut self) -> Result<Vec<[String; 3]>> {
        self.read(Store::warnings)
    }

    fn clear_warning(&mut self, subject: &str, raised_at: &str) -> Result<()> {
        self.read(|store, session| store.clear_warning(session, subject, Some(raised_at)))
    }

    fn scan(&mut self, table: &TargetTable, columns: &[usize], visit: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.session.scan(table, columns, "1 = 1", visit)
    }

    fn scan_for(
        &mut self,
        table: &TargetTable,
        columns: &[usize],
        texts: &[(usize, String)],
        visit: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        // For these types, every server takes a literal of the text for the value.
        let is_plain = |(place, _): &&(usize, String)| {
            matches!(table.columns[*place].kind, SqlType::Integer { .. } | SqlType::Text { .. } | SqlType::Uuid)
        };
        let terms =
            texts.iter().filter(is_plain).map(|(place, text)| self.session.equals(&table.columns[*place].name, text));
        let condition = Vec::from_iter(terms.chain(["1 = 1".into()])).join(" AND ");
        self.session.scan(table, columns, &condition, visit)
    }

    fn dead_letters(&mut self, visit: &mut dyn FnMut(DeadLetter)) -> Result<()> {
        self.read(|store, session| {
            let (table, condition) = store.rejected(session);
            DeadLetter::each(table, |columns, each| session.scan(table, columns, &condition, each), visit)
        })
    }

    fn advance_sequences(&mut self, table: &TargetTable) -> Result<Vec<(String, String)>> {
        self.session.advance_sequences(table)
    }

    fn save_state(&mut self, state: &TargetState) -> Result<()> {
        self.read(|store, session| store.save(session, &[store.state_entry(state)]))
    }

    fn reset(&mut self, Reset { state, offsets, records, warnings }: Reset) -> Result<()> {
        let session = &mut *self.session;
        let store = self.store.insert(Store::open_or_create(session, &self.name)?);
        let mut entries = vec![store.state_entry(&state)];
        entries.extend(offsets.iter().map(|((topic, number), (it, id))| store.offset_entry((topic, *number), *it, id)));
        entries.extend(warnings.iter().map(|(subject, cause)| store.warning_entry(subject, cause)));
        entries.extend(records.iter().map(|record| store.record_entry(record)));
        session.begin()?;
        store.delete(session, OFFSETS, "")?;
        store.forget_tables(session)?;
        store.save(session, &entries)?;
        session.execute("COMMIT")
    }

    fn tear_down(mut self: Box<Self>) -> Result<Option<Vec<TableName>>> {
        self.store.take().map(|store| store.tear_down(&mut *self.session)).transpose()
    }
}
