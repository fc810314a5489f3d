//! Takes the place of the socket, the catalog and the settings.

pub mod socket {
    use std::cell::Cell;
    use std::io;
    use std::time::Duration;

    /// Gives its bytes, at most `step` a read.
    pub struct Socket {
        pub bytes: Vec<u8>,
        pub at: Cell<usize>,
        pub step: usize,
    }

    impl Socket {
        pub fn read(&self, buffer: &mut [u8], _: Duration) -> io::Result<usize> {
            let rest = &self.bytes[self.at.get()..];
            let count = rest.len().min(buffer.len()).min(self.step);
            buffer[..count].copy_from_slice(&rest[..count]);
            self.at.set(self.at.get() + count);
            Ok(count)
        }
    }
}

pub mod catalog {
    use crate::error::Result;
    use crate::model::{Column, ColumnType, SourceType, Table};
    use crate::pgoutput::Relation;

    pub struct Catalog;

    impl Catalog {
        pub fn interpret(&mut self, relation: &Relation, _: &[String]) -> Result<Table> {
            let columns = relation.columns.iter().map(|column| Column {
                name: column.name.clone(),
                kind: ColumnType::Text,
                source_type: SourceType { name: String::new(), id: column.type_id, modifier: column.modifier },
                in_identity: column.in_identity || relation.full_identity,
                declared: None,
            });
            let key = (0..relation.columns.len()).filter(|&place| relation.columns[place].in_identity);
            Ok(Table { name: relation.name.clone(), columns: columns.collect(), key: key.collect() })
        }
    }
}

pub mod config {
    pub use crate::choices::*;
    use crate::model::TableName;

    pub struct Settings {
        pub reader: Reader,
        pub outbox: Outbox,
    }

    pub struct Outbox {
        pub prefix: Option<String>,
    }

    #[derive(Clone)]
    pub struct Reader;

    impl Reader {
        pub fn matches(&self, table: &TableName) -> bool {
            table.table != "x"
        }
    }
}
