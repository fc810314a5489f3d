//! PostgreSQL: the server, the role's rights, the tables and the slot.

use std::sync::Arc;

use super::catalog::Catalog;
use super::catalog_scan::{CatalogScan, ScannedTable};
use super::inspect::Inspection;
use super::server::Server;
use super::slot::Slot;
use super::{continuity, event_trigger, flaws, publication, script};
use crate::cancel::Cancel;
use crate::config::{Mode, Settings};
use crate::database::postgres::connection::{Connection, Purpose};
use crate::error::Result;
use crate::model::Table;
use crate::model::{Findings, Severity};
use crate::reader::{Checked, Inventory, InventoryTable};
use crate::stats::units::{bytes, several};

const RUN_SCRIPT: &str = "have the database's administrator run the script that `cdcPublisher check --sql` prints";

pub fn script(settings: &Settings) -> Result<String> {
    let (_, mut connection) = Server::choose(settings, &Cancel::default())?;
    let scan = CatalogScan::take(&mut connection, settings)?;
    if let Some(error) = publication::unmatched(&scan, settings).into_iter().next() {
        return Err(error);
    }
    let mut text = script::script(&Inspection::take(&mut connection, &scan)?, &connection, &scan, settings);
    if settings.schema_changes.topic.is_some() && !event_trigger::is_installed(&mut connection)? {
        text += &script::trigger_offer();
    }
    Ok(text)
}

pub fn check(settings: &Settings, cancel: &Cancel, findings: &mut Findings) -> Option<Checked> {
    let (server, mut connection) = findings.about("server").passed(Server::choose(settings, cancel))?;
    let scan = findings.passed(CatalogScan::take(&mut connection, settings))?;
    let mut facts = findings.passed(Inspection::take(&mut connection, &scan))?;
    let replicates = (settings.reader.mode != Mode::Snapshot && facts.logical && facts.free_senders > 0)
        .then(|| server.connect(Purpose::Replication, cancel).and_then(|mut sender| sender.identify()));
    // A managed service may have its own way to grant that.
    facts.may_replicate |= replicates.as_ref().is_some_and(Result::is_ok);
    let slot = findings.passed(Slot::find(&mut connection, &settings.reader.slot))?;
    let checker = Checker { settings, scan: &scan, facts: &facts, slot: slot.as_ref() };

    checker.server(&mut connection, findings.about("server"));
    findings.about("rights");
    if let Some(outcome) = replicates.filter(|_| facts.may_replicate) {
        findings.passed(outcome);
    }
    checker.rights(findings);
    if checker.streams() {
        checker.slot(findings.about("slot"));
    }
    let readable =
        !findings.has_error("server") && !findings.has_error("slot") && (facts.may_replicate || !checker.streams());
    let tables = checker.tables(Catalog::new(connection, settings), findings.about("tables"));
    Some(Checked { tables, readable })
}

struct Checker<'a> {
    settings: &'a Settings,
    scan: &'a CatalogScan,
    facts: &'a Inspection,
    slot: Option<&'a Slot>,
}

impl Checker<'_> {
    fn streams(&self) -> bool {
        self.settings.reader.mode != Mode::Snapshot
    }

    fn matching(&self) -> impl Iterator<Item = &ScannedTable> {
        self.scan.tables.iter().filter(|table| table.matches)
    }

    fn server(&self, connection: &mut Connection, findings: &mut Findings) {
        let facts = self.facts;
        findings.passed(connection.require_text(self.settings));
        if self.streams() {
            findings.passed(connection.require_decoding(self.settings));
            if self.slot.is_none() && facts.free_slots < 1 {
                findings.error(
                    "the server has no free replication slot",
                    "drop a slot that nothing uses, or raise max_replication_slots and restart the server",
                );
            }
            if self.slot.is_none_or(|slot| slot.active_pid.is_none()) && facts.free_senders < 1 {
                findings.error("the server has no free WAL sender", "raise max_wal_senders and restart the server");
            }
            if facts.wal_limit.is_none() {
                let set = match facts.provider {
                    Some(provider) => format!("set it {}, if the service allows,", provider.settings_place),
                    None => "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();  ".into(),
                };
                findings.warning(
                    "max_slot_wal_keep_size is unlimited, so a stopped publisher can fill the database's disk",
                    format!(
                        "{set} with a size that the disk can spare. Past it the slot is given up, and the tables must be \
                         copied again"
                    ),
                );
            }
            if connection.has_decoding_faults() && self.scan.main.as_ref().is_some_and(|main| !main.ours) {
                findings.warning(
                    "this release of PostgreSQL loses the changes of a table that joins a publication while it is written",
                    "install the newest minor release; until then, add tables with the script that `cdcPublisher check \
                     --sql` prints, which locks them",
                );
            }
        }
        let kind = if connection.standby { "standby" } else { "primary" };
        let limit =
            facts.wal_limit.as_ref().map(|limit| format!("; a slot may hold {limit} of WAL")).unwrap_or_default();
        findings.ok(format!("PostgreSQL {} ({kind}), database {}{limit}", connection.version, facts.database));
    }

    fn rights(&self, findings: &mut Findings) {
        let (facts, role) = (self.facts, &self.facts.role);
        if self.streams() && !facts.may_replicate {
            findings.error(format!("role {role} may not read the log"), facts.replication_grant());
        }
        if self.streams() && self.scan.main.is_none() && !facts.may_create_publication {
            let publication = &self.settings.reader.publication;
            findings.error(
                format!("publication {publication} does not exist, and role {role} may not create it"),
                RUN_SCRIPT,
            );
        }
        // Streaming alone reads no table.
        let mut needed = |cause, fix: &str| match self.settings.reader.mode {
            Mode::Realtime => findings.warning(format!("{cause}, which `snapshot` and `verify` need"), fix),
            Mode::Full | Mode::Snapshot => findings.error(cause, fix),
        };
        if let Some(tables) = named(self.matching().filter(|table| !table.readable)) {
            needed(format!("role {role} may not read {tables}"), RUN_SCRIPT);
        }
        if let Some(tables) = named(self.matching().filter(|table| facts.hides_rows(table))) {
            needed(
                format!("row-level security keeps role {role} from reading all of {tables}"),
                &facts.row_security_grant(),
            );
        }
        findings.ok(format!("role {role} has what it needs to start"));
    }

    fn slot(&self, findings: &mut Findings) {
        let name = &self.settings.reader.slot;
        let Some(slot) = self.slot else {
            return findings.ok(format!("{name} does not exist; a first start makes it"));
        };
        findings.passed(
            continuity::require_ours(name, slot, &self.facts.database)
                .and_then(|()| continuity::slot_start(name, Some(slot))),
        );
        let (held, used) = (slot.view().wal_held, if slot.active_pid.is_some() { "in use" } else { "not in use" });
        let state = format!("{name} is {used}, and holds {} of WAL", bytes(held));
        if held > self.settings.status.warn_wal || slot.view().margin.is_some_and(|margin| margin < held) {
            findings.warning(state, "let the publisher catch up, or release the slot with `cdcPublisher teardown`");
        } else {
            findings.ok(state);
        }
    }

    fn tables(&self, mut catalog: Catalog, findings: &mut Findings) -> Vec<Arc<Table>> {
        let (scan, settings) = (self.scan, self.settings);
        // Only a first start refuses these. Later ones go on with the other tables.
        let refused = if self.streams() {
            publication::table_errors(scan, settings)
        } else {
            publication::unmatched(scan, settings)
        };
        publication::idle_exclusions(scan).for_each(|idle| findings.add(Severity::Warning, idle));
        flaws::flaws(scan, settings).into_iter().for_each(|flaw| findings.add(Severity::Warning, flaw));
        for error in &refused {
            findings.add(if self.slot.is_none() { Severity::Error } else { Severity::Warning }, error.clone());
        }
        let mut published = Vec::new();
        for table in self.matching() {
            match publication::obstacle(table, scan, settings).filter(|_| self.streams()) {
                Some(error) if !refused.contains(&error) => findings.add(Severity::Warning, error),
                Some(_) => {}
                None => published.push(&table.name),
            }
        }
        self.foreign_publication(findings);
        for (table, parent) in &scan.loose_partitions {
            findings.ok(format!("{table} is not published, since it is named like a partition of {parent}"));
        }
        if self.matching().next().is_none() && refused.is_empty() {
            findings.warning("the database has no table to publish yet", "check reader.url and reader.exclude");
        }
        let described = findings.passed(catalog.describe(&published)).unwrap_or_default();
        for one in &described {
            let all = self.facts.tables.get(&one.id).into_iter().flat_map(|facts| &facts.columns);
            let missing: Vec<_> =
                all.filter(|name| one.table.columns.iter().all(|sent| sent.name != **name)).cloned().collect();
            if !missing.is_empty() {
                findings.warning(
                    format!(
                        "no message of {} will have {}, which the log does not carry",
                        one.table.name,
                        missing.join(", ")
                    ),
                    "compute a generated column downstream; add any other to the publication's column list",
                );
            }
        }
        findings.ok(format!("{} to publish", several(published.len(), "table")));
        described.into_iter().map(|one| one.table).collect()
    }

    fn foreign_publication(&self, findings: &mut Findings) {
        let Some(main) = self.scan.main.as_ref().filter(|main| self.streams() && !main.left_out.is_empty()) else {
            return;
        };
        findings.warning(
            format!(
                "publication {} leaves out {}, so topics will differ from tables",
                main.name,
                main.left_out.join(" and ")
            ),
            "have its owner set publish = 'insert, update, delete, truncate'",
        );
    }
}

/// `public.a, public.b and 7 more`.
fn named<'a>(tables: impl Iterator<Item = &'a ScannedTable>) -> Option<String> {
    const NAMED: usize = 5;
    let names: Vec<_> = tables.map(|table| table.name.to_string()).collect();
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    (!names.is_empty()).then(|| names[..names.len().min(NAMED)].join(", ") + &more)
}

pub fn inventory(settings: &Settings) -> Result<Inventory> {
    let (server, mut connection) = Server::choose(settings, &Cancel::default())?;
    let scan = CatalogScan::take(&mut connection, settings)?;
    if let Some(error) = publication::unmatched(&scan, settings).into_iter().next() {
        return Err(error);
    }
    let matching = scan.tables.iter().filter(|table| table.matches);
    let tables = matching.map(|table| InventoryTable {
        name: table.name.clone(),
        has_key: !table.key.is_empty(),
        hindrance: hindrance(table),
        poll: None,
    });
    Ok(Inventory {
        database: server.address.database.clone(),
        has_password: server.address.password.is_some(),
        tables: tables.collect(),
    })
}

fn hindrance(table: &ScannedTable) -> Option<&'static str> {
    match &table.unfit {
        _ if !table.logged => Some("unlogged, so the log does not hold its changes"),
        Some(unfit) if unfit.generated => Some("its replica identity has a generated column"),
        Some(_) => Some("needs a primary key, or REPLICA IDENTITY FULL"),
        None => None,
    }
}
