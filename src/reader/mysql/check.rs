//! MySQL and MariaDB: the server, the account's rights and the tables.

use std::collections::BTreeSet;

use super::catalog::Catalog;
use super::catalog_scan::CatalogScan;
use super::continuity;
use super::low_watermark::NEEDS_PROCESS;
use super::replication::{MAY_NOT_LOOK, Replication};
use super::server::Server;
use super::stream::Log;
use crate::cancel::Cancel;
use crate::config::{Mode, Settings, SnapshotMethod};
use crate::database::mysql::connection::{Connection, Flavor};
use crate::database::mysql::provider::Retention;
use crate::database::mysql::sql::{self, identifier};
use crate::error::{Error, Result};
use crate::model::{Findings, Severity};
use crate::reader::{Checked, Inventory, InventoryTable};
use crate::stats::units::{printable, several, time};

const DAY: f64 = 86_400.0;

/// A right that the account lacks.
struct MissingRight {
    severity: Severity,
    /// Completes "the account may not".
    what: String,
    grant: String,
}

struct Checker<'a> {
    settings: &'a Settings,
    cancel: &'a Cancel,
    server: Server,
    catalog: Catalog,
    /// As SQL.
    account: String,
}

pub fn script(settings: &Settings) -> Result<String> {
    let cancel = Cancel::default();
    let mut checker = Checker::new(settings, &cancel)?;
    let scan = checker.scan().ok();
    let mut lines: Vec<_> = checker.missing_rights(scan.as_ref())?.into_iter().map(|lack| lack.grant).collect();
    let wrong = if checker.streams() { checker.catalog.connection.wrong_settings()? } else { Vec::new() };
    let remark = |error: &Error| format!("-- {}: {}", error.cause, error.fix.as_deref().unwrap_or_default());
    lines.extend(wrong.iter().map(|wrong| wrong.statement.clone().unwrap_or_else(|| remark(&wrong.error))));
    if checker.server.flavor == Flavor::Mariadb && wrong.iter().any(|wrong| wrong.statement.is_some()) {
        lines.push("-- Set the same in my.cnf, or a restart undoes it.".into());
    }
    let body = if lines.is_empty() { "-- Nothing is missing.".into() } else { lines.join("\n") };
    let account = printable(&checker.account);
    Ok(format!(
        "-- For the publisher {}, which logs in as {account}. Run this as an administrator.\n\n{body}",
        settings.name
    ))
}

pub fn check(settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked> {
    let mut checker = findings.about("server").passed(Checker::new(settings, cancel))?;
    let judged = checker.server(findings);
    findings.passed(judged)?;
    let scan = findings.about("tables").passed(checker.scan());
    for MissingRight { severity, what, grant } in
        findings.about("rights").passed(checker.missing_rights(scan.as_ref()))?
    {
        findings.add(severity, Error::stop(format!("account {} may not {what}", checker.account), grant));
    }
    findings.ok(format!("account {} has what it needs to start", checker.account));
    let readable = !findings.has_error("server") && !findings.has_error("rights");
    if readable && checker.streams() {
        let log = Log { server: &checker.server, settings, cancel };
        let replication =
            findings.about("server").passed(Replication::inspect(log, &mut checker.catalog.connection))?;
        replication.problems.into_iter().for_each(|error| findings.add(Severity::Warning, error));
    }

    let (scan, findings) = (scan?, findings.about("tables"));
    scan.table_errors(settings).into_iter().for_each(|error| findings.add(Severity::Error, error));
    if scan.tables.is_empty() && settings.reader.tables.is_empty() {
        findings.warning("the database has no table to publish yet", "check reader.url and reader.exclude");
    }
    if checker.streams() {
        let cascades = findings.passed(scan.cascades(&mut checker.catalog.connection))?;
        cascades.into_iter().for_each(|error| findings.add(Severity::Warning, error));
    }
    let tables: Vec<_> = scan.published().map(|described| described.table.clone()).collect();
    findings.ok(format!("{} to publish", several(tables.len(), "table")));
    Some(Checked { tables, readable })
}

/// Warns of a binlog that is kept for too short a time, and returns what the summary says of it.
fn retention(connection: &mut Connection, account: &str, findings: &mut Findings) -> Result<String> {
    let provider = connection.provider()?;
    let cure = provider.retention_cure(connection.flavor);
    match connection.retention(provider)? {
        Retention::Unlimited => {}
        Retention::Unknown => findings.warning(
            format!("account {account} may not see `binlog retention hours`, without which Amazon RDS keeps no binlog"),
            format!("{cure} GRANT SELECT ON mysql.rds_configuration TO {account};"),
        ),
        Retention::Seconds(0.0) => findings
            .warning("the server removes its binlog as soon as it can, and does not wait for the publisher", cure),
        Retention::Seconds(kept) => {
            if kept < DAY {
                let cause =
                    format!("the server keeps its binlog for only {}, and does not wait for the publisher", time(kept));
                findings.warning(cause, cure);
            }
            return Ok(format!("; it keeps its binlog for {}", time(kept)));
        }
    }
    Ok(String::new())
}

impl<'a> Checker<'a> {
    fn new(settings: &'a Settings, cancel: &'a Cancel) -> Result<Self> {
        let (server, mut connection) = Server::choose(settings, cancel)?;
        let account = connection.account()?;
        Ok(Self { settings, cancel, catalog: Catalog::new(&server, connection), server, account })
    }

    fn streams(&self) -> bool {
        self.settings.reader.mode != Mode::Snapshot
    }

    fn scan(&mut self) -> Result<CatalogScan> {
        CatalogScan::take(&mut self.catalog, &self.server, self.settings)
            .or_else(|_| CatalogScan::without_binlog(&mut self.catalog, &self.server, self.settings))
    }

    fn server(&mut self, findings: &mut Findings) -> Result<()> {
        let (streams, connection) = (self.streams(), &mut self.catalog.connection);
        let mut summary =
            format!("{} ({})", connection.product(), if connection.read_only { "read-only" } else { "primary" });
        if streams {
            connection.wrong_settings()?.into_iter().for_each(|wrong| findings.add(Severity::Error, wrong.error));
            for (host, other) in self.server.others(self.cancel) {
                let wrong = other.and_then(|mut other| other.wrong_settings());
                let errors =
                    wrong.map_or_else(|error| vec![error], |all| all.into_iter().map(|one| one.error).collect());
                for error in errors {
                    findings.add(Severity::Warning, error.context(format_args!("a failover to {host} would fail")));
                }
            }
            if connection.row("SELECT @@global.sync_binlog")?.text(0) != "1" {
                findings.warning(
                    "sync_binlog is not 1, so a power cut can take changes from the binlog that are published",
                    "set sync_binlog = 1",
                );
            }
            if !connection.has_gtids()? {
                findings.warning("gtid_mode is not ON, so the publisher cannot follow a failover", "turn gtid_mode ON");
            }
            summary += &retention(connection, &self.account, findings)?;
        }
        findings.ok(summary);
        Ok(())
    }

    /// Each right is tried, since roles and wildcards make a list of grants hard to judge.
    fn missing_rights(&mut self, scan: Option<&CatalogScan>) -> Result<Vec<MissingRight>> {
        let (streams, mut missing_rights) = (self.streams(), Vec::new());
        let Self { settings, ref server, cancel, ref account, .. } = *self;
        let mut lack = |severity, what: &str, rights: &str, on: &str| {
            missing_rights.push(MissingRight {
                severity,
                what: what.into(),
                grant: format!("GRANT {rights} ON {on} TO {account};"),
            });
        };
        let connection = &mut self.catalog.connection;
        let has_binlog = connection.row("SELECT @@log_bin")?.flag(0);
        let log = Log { server, settings, cancel };
        if streams && has_binlog {
            if continuity::now(log, connection).is_err() {
                lack(Severity::Error, "read the binlog", "REPLICATION SLAVE, REPLICATION CLIENT", "*.*");
            } else if let Some(right) = Replication::inspect(log, connection)?.missing_right {
                lack(Severity::Warning, MAY_NOT_LOOK, right, "*.*");
            }
        }
        // Streaming alone reads no table.
        let for_copies = if settings.reader.mode == Mode::Realtime { Severity::Warning } else { Severity::Error };
        let mut is_denied = |statement: &str| {
            Ok::<_, Error>(connection.try_query(statement)?.is_err_and(|server_error| server_error.is_denied()))
        };
        if let Some(database) = server.address.database.as_deref().map(identifier).filter(|_| scan.is_none())
            && is_denied(&format!("USE {database}"))?
        {
            lack(Severity::Error, &format!("read database {database}"), "SELECT", &format!("{database}.*"));
        }
        let mut whole = BTreeSet::new();
        for table in scan.iter().flat_map(|scan| scan.published()).map(|described| &described.table) {
            let name = sql::table(&table.name);
            if is_denied(&format!("SELECT * FROM {name} LIMIT 0"))? {
                lack(for_copies, &format!("read table {}", table.name), "SELECT", &name);
            }
            let is_whole = table.key.is_empty() || settings.snapshot.method == SnapshotMethod::Consistent;
            whole.extend(is_whole.then(|| identifier(&table.name.schema)));
        }
        if streams && server.flavor == Flavor::Mysql {
            if is_denied(NEEDS_PROCESS)? && !connection.has_gtids()? {
                lack(for_copies, "see who is committing, which a copy needs while GTIDs are off", "PROCESS", "*.*");
            }
            // This one cannot be tried without harm.
            let grants = connection.query("SHOW GRANTS")?;
            if !grants
                .iter()
                .any(|row| ["LOCK TABLES", "ALL PRIVILEGES"].iter().any(|right| row.text(0).contains(right)))
            {
                for database in whole {
                    let what = format!(
                        "lock tables of {database}, which a copy without chunks needs if a table is written without a pause"
                    );
                    lack(Severity::Warning, &what, "LOCK TABLES", &format!("{database}.*"));
                }
            }
        }
        Ok(missing_rights)
    }
}

pub fn inventory(settings: &Settings) -> Result<Inventory> {
    let (server, connection) = Server::choose(settings, &Cancel::default())?;
    let catalog = &mut Catalog::new(&server, connection);
    let scan = CatalogScan::without_binlog(catalog, &server, settings)?.require_matches(settings)?;
    let tables = scan.tables.into_iter().map(|(name, described)| InventoryTable {
        name,
        has_key: !described.order.is_empty(),
        hindrance: described.obstacle.map(|_| "system-versioned, or has a type that the binlog does not describe"),
        poll: None,
    });
    let (database, has_password) =
        (server.address.database.clone().unwrap_or("mysql".into()), server.address.password.is_some());
    Ok(Inventory { database, has_password, tables: tables.collect() })
}
