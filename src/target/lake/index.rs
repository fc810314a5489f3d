//! Tells in which file, and where in it, a mirrored table has the row of a key. It is a cache on the local disk.
//!
//! Invariant: it is committed only after the tables, so it is never ahead of them. It lists the files that it knows. It may be
//! behind, or lost: the files that it lacks are then read, and an entry counts only while its row is alive in the table.

use std::collections::HashMap;
use std::path::PathBuf;

use redb::{Database, ReadableTable, ReadableTableMetadata, TableDefinition, WriteTransaction};

use super::local::local_error;
use crate::error::Result;

/// For each table: what its keys are made of, and the next number for a file.
const TABLES: TableDefinition<&str, (&str, u32)> = TableDefinition::new("tables");

/// A row in a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The number that the index has given to the file. No other file ever gets it.
    pub file: u32,
    pub position: u32,
}

impl From<Location> for u64 {
    fn from(location: Location) -> Self {
        u64::from(location.file) << 32 | u64::from(location.position)
    }
}

impl From<u64> for Location {
    fn from(packed: u64) -> Self {
        Self { file: (packed >> 32) as u32, position: packed as u32 }
    }
}

/// The names of one table's parts.
pub struct Section {
    name: String,
    files: String,
    keys: String,
    digests: String,
}

impl Section {
    pub fn new(name: &str) -> Self {
        let [files, keys, digests] = ["files", "keys", "digests"].map(|part| format!("{part} {name}"));
        Self { name: name.into(), files, keys, digests }
    }

    fn files(&self) -> TableDefinition<'_, &'static str, u32> {
        TableDefinition::new(&self.files)
    }

    fn keys(&self) -> TableDefinition<'_, u128, u64> {
        TableDefinition::new(&self.keys)
    }

    /// For a table without a key, which can have equal rows.
    fn digests(&self) -> TableDefinition<'_, (u128, u64), ()> {
        TableDefinition::new(&self.digests)
    }
}

pub struct Index {
    path: PathBuf,
    cache: usize,
    /// It is dropped before its database.
    open: Option<WriteTransaction>,
    database: Option<Database>,
}

impl Index {
    pub fn new(path: PathBuf, cache: usize) -> Self {
        Self { path, cache, open: None, database: None }
    }

    fn database(&self) -> Result<Database, redb::Error> {
        let create = || Database::builder().set_cache_size(self.cache).create(&self.path);
        // A read does not look at the checksums, and a damaged entry would remove the wrong row.
        create().and_then(|mut database| database.check_integrity().map(|_| database)).or_else(|error| {
            tracing::warn!("the index of keys is damaged ({error}): building it again from the tables");
            std::fs::remove_file(&self.path)?;
            Ok(create()?)
        })
    }

    fn with<T>(&mut self, work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>) -> Result<T> {
        let begin = |index: &mut Self| {
            let database = index.database.take().map_or_else(|| index.database(), Ok)?;
            Ok::<_, redb::Error>(index.database.insert(database).begin_write()?)
        };
        let open = self.open.take().map_or_else(|| begin(self), Ok);
        open.and_then(|open| work(self.open.insert(open))).map_err(|error| local_error(&self.path, &error))
    }

    pub fn commit(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |open| open.commit().map_err(|error| local_error(&self.path, &error)))
    }

    /// The files that it knows, with their numbers. It forgets all if its keys were made in another way than `signature` says, or
    /// if most digests are of rows that have gone.
    pub fn files(&mut self, section: &Section, signature: &str, rows: u64) -> Result<HashMap<String, u32>> {
        let is_usable = self.with(|open| {
            let mut tables = open.open_table(TABLES)?;
            let (is_same, next) =
                tables.get(&*section.name)?.map_or((false, 1), |it| (it.value().0 == signature, it.value().1));
            tables.insert(&*section.name, (signature, next))?;
            Ok(is_same && open.open_table(section.digests())?.len()? <= 3 * rows + 1000)
        })?;
        if !is_usable {
            self.clear(section)?;
        }
        self.with(|open| {
            let files = open.open_table(section.files())?;
            files.iter()?.map(|file| Ok(file.map(|(url, number)| (url.value().into(), number.value()))?)).collect()
        })
    }

    pub fn clear(&mut self, section: &Section) -> Result<()> {
        self.with(|open| {
            open.delete_table(section.files())?;
            open.delete_table(section.keys())?;
            Ok(open.delete_table(section.digests()).map(drop)?)
        })
    }

    /// Returns its number. Its rows must be entered before the next commit.
    pub fn add_file(&mut self, section: &Section, url: &str) -> Result<u32> {
        self.with(|open| {
            let mut tables = open.open_table(TABLES)?;
            let known = tables.get(&*section.name)?.map(|it| (it.value().0.to_owned(), it.value().1));
            let (signature, number) = known.expect("`files` has been called");
            tables.insert(&*section.name, (&*signature, number + 1))?;
            open.open_table(section.files())?.insert(url, number)?;
            Ok(number)
        })
    }

    pub fn remove_file(&mut self, section: &Section, url: &str) -> Result<()> {
        self.with(|open| Ok(open.open_table(section.files())?.remove(url).map(drop)?))
    }

    pub fn find(&mut self, section: &Section, key: u128) -> Result<Option<Location>> {
        self.with(|open| Ok(open.open_table(section.keys())?.get(key)?.map(|it| it.value().into())))
    }

    /// Sets or removes the keys, which is quickest in their order. `replaced` gets each one's old location and its new one, and
    /// returns false to have the old one back.
    pub fn update(
        &mut self,
        section: &Section,
        entries: impl Iterator<Item = (u128, Option<Location>)>,
        mut replaced: impl FnMut(Location, Option<Location>) -> bool,
    ) -> Result<()> {
        self.with(|open| {
            let mut keys = open.open_table(section.keys())?;
            for (key, new) in entries {
                let old =
                    new.map_or(Ok(None), |new| keys.insert(key, u64::from(new)).map(|old| old.map(|it| it.value())))?;
                let old = if new.is_some() { old } else { keys.remove(key)?.map(|it| it.value()) };
                if let Some(old) = old.filter(|&old| !replaced(old.into(), new)) {
                    keys.insert(key, old)?;
                }
            }
            Ok(())
        })
    }

    pub fn add_digests(
        &mut self,
        section: &Section,
        mut entries: impl Iterator<Item = (u128, Location)>,
    ) -> Result<()> {
        self.with(|open| {
            let mut digests = open.open_table(section.digests())?;
            Ok(entries.try_for_each(|(digest, location)| digests.insert((digest, location.into()), ()).map(drop))?)
        })
    }

    /// Removes and returns one of the rows that have this digest.
    pub fn take_digest(
        &mut self,
        section: &Section,
        digest: u128,
        is_alive: impl Fn(Location) -> bool,
    ) -> Result<Option<Location>> {
        self.with(|open| {
            let mut digests = open.open_table(section.digests())?;
            loop {
                let first =
                    digests.range((digest, 0)..=(digest, u64::MAX))?.next().transpose()?.map(|(it, _)| it.value());
                let Some(entry @ (_, location)) = first else { return Ok(None) };
                digests.remove(entry)?;
                if is_alive(location.into()) {
                    return Ok(Some(location.into()));
                }
            }
        })
    }
}
