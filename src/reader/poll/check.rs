//! What `check` says of the tables that are polled.

use std::time::Duration;

use super::catalog;
use super::database::{Connection, Driver};
use super::rounds::micros;
use super::select::Sql;
use super::session::Scan;
use super::subject::{By, Subject, failed};
use super::walk::top;
use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::model::{Findings, Severity};
use crate::reader::Checked;
use crate::stats::units::{self, several};

/// Rows that are further ahead of the database's clock than this cannot be put down to a clock's drift.
const AHEAD: Duration = Duration::from_secs(60);

pub fn script(driver: &dyn Driver, settings: &Settings) -> Result<String> {
    let mut connection = driver.connect(settings, &Cancel::default())?;
    let is_table = |name: &_| settings.table(name).poll.is_none_or(|poll| poll.query.is_none());
    let tables = Vec::from_iter(catalog::list(&mut *connection, settings)?.into_iter().filter(is_table));
    let heading = "-- Polling needs only SELECT: on these tables, and on those that a query reads.".to_owned();
    Ok(Vec::from_iter([heading].into_iter().chain(connection.grants(&tables)?)).join("\n"))
}

pub fn check(driver: &dyn Driver, settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked> {
    let mut connection = findings.about("server").passed(driver.connect(settings, cancel))?;
    let connection = &mut *connection;
    let (timing, source) = (findings.passed(catalog::timing(connection, settings))?, connection.source());
    let late = match timing.has_proof {
        true => "waits for open transactions".into(),
        false => format!("leaves {} for a row to commit", units::time(timing.delay(By::Number).as_secs_f64())),
    };
    let every = units::time(settings.poll.every.as_secs_f64());
    findings.ok(format!("{}, database {}: polled every {every}; each poll {late}", source.system, source.database));

    let scan = findings.about("tables").passed(Scan::take(connection, settings))?;
    scan.errors.iter().for_each(|error| findings.add(Severity::Error, error.clone()));
    for subject in &scan.subjects {
        if let Some(warnings) = findings.passed(warnings(connection, subject, settings)) {
            warnings.into_iter().for_each(|warning| findings.add(Severity::Warning, warning));
        }
    }
    for block in settings.table_blocks.unmatched(&scan.names).into_iter().filter(|block| block.poll.is_some()) {
        findings.warning(
            format!("the [[table]] block for \"{}\" matches no table that is polled", block.pattern),
            "write schema.table as the database spells it, have reader.tables take it in, and name a view without `*`",
        );
    }
    if settings.audit.every.is_none() && settings.debezium.has_keys() {
        findings.warning("a poll sees no deletes, and no audit is scheduled to find them", "set audit.every");
    }
    findings.ok(format!("{} to poll", several(scan.subjects.len(), "table")));
    Some(Checked { tables: scan.tables(), readable: true })
}

fn warnings(connection: &mut dyn Connection, subject: &Subject, settings: &Settings) -> Result<Vec<Error>> {
    let (name, fields, mut found) = (subject.name(), &subject.relation.fields, Vec::new());
    let named = |term: &[usize]| subject.column_names(term);
    let Some(lead) = subject.cursor().into_iter().next() else {
        let fix = "give it a `poll` with `incrementing` or `timestamp`; `poll = {}` says that this is meant";
        let unchosen = Error::stop(format!("{name} has no `poll`, so each poll publishes all of its rows"), fix);
        return Ok(Vec::from_iter(subject.own.poll.is_none().then_some(unchosen)));
    };
    found.extend(subject.nullable_cursor());
    if fields[lead[0]].is_indexed.is_some_and(|is_indexed| !is_indexed || lead.len() > 1) {
        found.push(Error::stop(
            format!("the cursor {} of {name} has no index, so each poll scans the table", named(&lead)),
            match lead.len() {
                1 => format!("create an index on ({})", named(&subject.poll_order().0.concat())),
                _ => "create an index on their COALESCE, if there is none, or poll by one column".into(),
            },
        ));
    }
    if let (By::Number, Some(number)) = (subject.by(), subject.number) {
        found.extend(connection.disorder(&subject.relation, number)?);
    }
    if subject.table.key.is_empty() && !subject.time.is_empty() {
        found.push(Error::stop(
            format!("{name} has no key, so an update is published as another insert, and no delete is found"),
            "name its key in `key_columns`",
        ));
    }
    if !subject.time.is_empty() {
        let (clock, mut ahead) = (connection.clock()?, None);
        let offset = settings.poll.zone().map_or(clock.offset, |zone| zone.to_offset(clock.now));
        let limit = subject.time_text(clock.now.as_microsecond() + micros(AHEAD), offset);
        let condition = Sql { connection, subject }.bounded(">", Some(&limit));
        top(connection, subject, (&lead, &condition), &mut ahead).map_err(|error| failed(name, error))?;
        found.extend(ahead.map(|_| {
            Error::stop(
                format!("{name} has rows whose {} lies in the future, and a poll finds them only then", named(&lead)),
                "if the column holds the time of another zone than the database's, set poll.time_zone",
            )
        }));
    }
    Ok(found)
}
