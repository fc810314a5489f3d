//! The order in which a table's chunks are read, and the bookmark between two of them.
//!
//! Invariant: ORDER BY and the comparison with the bookmark agree, or a chunk would end beyond rows that the next does
//! not ask for. A server orders text in three ways (by an index, by sorting, and by `>`), and under many collations they
//! differ. So text goes by its collation only through an index that is known to agree with `>`, and else by its bytes,
//! which costs a scan of the table for each chunk.

use super::catalog::TableDescription;
use super::types::{Field, Form, Size};
use super::value;
use crate::database::mysql::connection::{Connection, Flavor, Row};
use crate::database::mysql::sql::{self, identifier};
use crate::database::mysql::wire::{Fields, lossy, malformed};
use crate::error::Result;
use crate::model::Bookmark;

pub struct KeyOrder<'a> {
    described: &'a TableDescription,
    strings: Strings,
}

/// How the key's text and bytes are ordered.
#[derive(PartialEq, Eq)]
enum Strings {
    None,
    ByIndex(String),
    ByBytes,
}

impl<'a> KeyOrder<'a> {
    /// To be called while the table is held.
    pub fn of(described: &'a TableDescription, connection: &mut Connection) -> Result<Self> {
        let strings = match keys(described).any(|key| matches!(key.form, Form::String { .. })) {
            true => agreeing_index(described, connection)?.map_or(Strings::ByBytes, Strings::ByIndex),
            false => Strings::None,
        };
        Ok(Self { described, strings })
    }

    /// What follows the table's name in the SELECT of a chunk.
    pub fn clauses(&self, bookmark: Option<&Bookmark>, filter: Option<&str>) -> String {
        let index = match &self.strings {
            Strings::ByIndex(name) => format!("FORCE INDEX ({}) ", identifier(name)),
            Strings::None | Strings::ByBytes => String::new(),
        };
        let bookmark = bookmark.filter(|bookmark| bookmark.order == self.name());
        let after = bookmark.map_or("true".into(), |bookmark| self.after(&bookmark.key));
        let columns = Vec::from_iter(keys(self.described).map(|key| self.sorted(key)));
        format!("{index}WHERE ({}\n) AND ({after}) ORDER BY {}", filter.unwrap_or("true"), columns.join(", "))
    }

    /// Its key is SQL constants, in the order of the index. Text is given as its bytes, since some stand for no character.
    pub fn bookmark(&self, mut row: Fields<'_>) -> Result<Bookmark> {
        let TableDescription { fields, order, .. } = self.described;
        let sent = fields.iter().map(|_| row.nullable()).collect::<Result<Vec<_>>>()?;
        let mut key = Vec::new();
        for &(place, _) in order {
            let (form, sent) = (&fields[place].form, sent[place].ok_or_else(malformed)?);
            key.push(match form {
                Form::Choice(_) => lossy(row.counted()?),
                Form::String { .. } if self.strings == Strings::ByBytes => format!("x'{}'", hex::encode(sent)),
                Form::String { charset, .. } => format!("_{} x'{}'", charset.name, hex::encode(sent)),
                _ => {
                    let mut text = Vec::new();
                    value::from_select(form, sent, &mut text)?;
                    value::constant(form, &lossy(&text))
                }
            });
        }
        Ok(Bookmark { order: self.name(), key })
    }

    /// A bookmark means nothing in an order of another name.
    fn name(&self) -> String {
        let key = |(key, (_, collation)): (&Field, &(usize, String))| {
            format!("{} {} {collation}", key.name, key.form.declared())
        };
        let columns = Vec::from_iter(keys(self.described).zip(&self.described.order).map(key));
        columns.join(", ") + if self.strings == Strings::ByBytes { " by bytes" } else { "" }
    }

    fn sorted(&self, key: &Field) -> String {
        match key.form {
            Form::String { .. } if self.strings == Strings::ByBytes => {
                format!("CAST({} AS BINARY)", identifier(&key.name))
            }
            _ => identifier(&key.name),
        }
    }

    /// Spelt out, since the server uses no index for `(a, b) > (1, 2)`.
    fn after(&self, constants: &[String]) -> String {
        let (mut equal, mut cases) = (String::new(), Vec::new());
        for (key, constant) in keys(self.described).zip(constants) {
            let key = number(key).unwrap_or_else(|| self.sorted(key));
            cases.push(format!("{equal}{key} > {constant}"));
            equal += &format!("{key} = {constant} AND ");
        }
        cases.join(" OR ")
    }
}

pub fn keys(described: &TableDescription) -> impl Iterator<Item = &Field> {
    described.order.iter().map(|(place, _)| &described.fields[*place])
}

/// An ENUM or a SET sorts by its number, and compares by its labels.
pub fn number(key: &Field) -> Option<String> {
    matches!(key.form, Form::Choice(_)).then(|| format!("CAST({} AS UNSIGNED)", identifier(&key.name)))
}

/// The key's index, if it is a tree of whole columns in one direction, and orders them as `>` does.
pub fn agreeing_index(described: &TableDescription, connection: &mut Connection) -> Result<Option<String>> {
    const NON_UNIQUE: usize = 1;
    const NAME: usize = 2;
    const COLUMN: usize = 4;
    const DIRECTION: usize = 5;
    const PREFIX: usize = 7;
    const KIND: usize = 10;
    let parts = connection.query(&format!("SHOW INDEX FROM {}", sql::table(&described.table.name)))?;
    let agrees = |index: &&[Row]| {
        let is_plain = |part: &Row| {
            (part.text(KIND), part.text(PREFIX), part.text(DIRECTION)) == ("BTREE", "", index[0].text(DIRECTION))
        };
        !index[0].flag(NON_UNIQUE)
            && index.iter().map(|part| part.text(COLUMN)).eq(keys(described).map(|key| &key.name))
            && index.iter().all(is_plain)
    };
    let Some(index) = parts.chunk_by(|one, next| one.text(NAME) == next.text(NAME)).find(agrees) else {
        return Ok(None);
    };
    Ok((!has_padded_index(described, connection)?).then(|| index[0].text(NAME).into()))
}

/// An index holds a CHAR with the spaces that fill it, and `>` sees it without. That matters under a collation in which
/// spaces at the end count. Only MySQL's InnoDB is known to take them off.
fn has_padded_index(described: &TableDescription, connection: &mut Connection) -> Result<bool> {
    for (key, (_, collation)) in keys(described).zip(&described.order) {
        let Form::String { size: Size::Fixed(_), charset, .. } = &key.form else { continue };
        if charset.is_binary() {
            continue;
        }
        let text =
            |text| format!("CONVERT('{text}' USING {}) COLLATE {}", identifier(&charset.name), identifier(collation));
        if connection.row(&format!("SELECT {} <> {}", text("a"), text("a ")))?.flag(0) {
            return Ok(connection.flavor == Flavor::Mariadb || !is_innodb(described, connection)?);
        }
    }
    Ok(false)
}

fn is_innodb(described: &TableDescription, connection: &mut Connection) -> Result<bool> {
    let name = &described.table.name;
    let engines = connection.query(&format!(
        "SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
        sql::literal(&name.schema),
        sql::literal(&name.table)
    ))?;
    Ok(engines.iter().all(|engine| engine.text(0) == "InnoDB"))
}
