//! Reads rows again as soon as they are written, since a driver or a server may have altered a value without a word.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Odbc;
use super::sql::{Halt, Sql, refused};
use crate::database::odbc::{Product, Query, value};
use crate::model::{Row, SqlType};
use crate::target::step::{Action, StepRow};
use crate::target::{json, number};

/// A text that is the same for what was written and what is read, only if they are the same value.
fn canonical<'t>(text: &'t str, kind: &SqlType, product: Product) -> Cow<'t, str> {
    let same = match kind {
        SqlType::Text { is_padded: true, .. } => Some(text.trim_end_matches(' ').into()),
        SqlType::Integer { .. } | SqlType::Year | SqlType::Decimal(_) => {
            number::decimal(text).map(|it| it.normalized().to_string().into())
        }
        SqlType::Float { .. } => value::normal(text, kind).map(|it| if it == "-0" { "0".into() } else { it }),
        SqlType::Json { is_verbatim: false } if product != Product::Postgres => {
            json::meaning(text, true).ok().map(Into::into)
        }
        // The server has parsed the very text, and shows the value in a form of its own.
        SqlType::Json { is_verbatim: false } | SqlType::Interval | SqlType::Array(_) | SqlType::Other
            if product == Product::Postgres =>
        {
            Some("".into())
        }
        SqlType::TimestampTz(_) => value::normal(text, kind).or_else(|| Some(text.replace("+00", "").into())),
        _ => value::normal(text, kind),
    };
    same.unwrap_or(text.into())
}

/// Refuses the rows unless the table has each as it was written. A trigger may change a row, and one without a key cannot be
/// found but by reading the whole table, so those are passed over.
pub fn compare(sql: &Sql<'_>, session: &mut Odbc, rows: &[&StepRow<'_>]) -> Result<(), Halt> {
    let (to, product, places) = (sql.step.to, sql.dialect.product, sql.step.inserted());
    let (mut conditions, mut parameters) = (Vec::new(), Vec::new());
    match (&to.key[..], product, sql.step.action) {
        _ if rows.is_empty() || places.is_empty() || to.table.has_triggers => return Ok(()),
        ([], Product::Sqlite, Action::Insert) if to.table.primary_key().is_empty() => {
            conditions.push("_rowid_ = last_insert_rowid()".into())
        }
        ([], ..) => return Ok(()),
        (key, ..) => {
            for row in rows {
                let (condition, values) = sql.condition(&row.set, key)?;
                conditions.push(format!("({condition})"));
                parameters.extend(values);
            }
        }
    }
    let columns: Vec<_> = places.iter().map(|&place| &sql.columns[place]).collect();
    let values = |row: &Row, places: &mut dyn Iterator<Item = usize>| -> Vec<Option<String>> {
        places
            .zip(&columns)
            .map(|(place, column)| Some(canonical(row.get(place).text()?, &column.kind, product).into()))
            .collect()
    };
    let (condition, mut stored) = (conditions.join(" OR "), HashSet::new());
    let query = Query { columns: &columns, from: &sql.table, condition: &condition, parameters, ..Query::default() };
    session.connection.try_select(query, &mut |row| {
        stored.insert(values(&row, &mut (0..places.len())));
        Ok(true)
    })??;
    let mut written = rows.iter().map(|row| values(&row.set, &mut places.iter().copied()));
    let Some(altered) = written.find(|row| !stored.contains(row)) else { return Ok(()) };
    // A refused batch is tried again row by row, and then the column is known.
    let found = stored.iter().next().filter(|_| rows.len() == 1);
    Err(refused(match found.and_then(|found| found.iter().zip(&altered).position(|(one, other)| one != other)) {
        Some(at) => format!(
            "column {:?} ({}) has stored another value than it was given",
            columns[at].name, columns[at].sql_type
        ),
        None => "its key has been stored as another value than it was given".into(),
    }))
}
