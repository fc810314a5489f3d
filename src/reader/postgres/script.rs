//! The script that `check --sql` prints. It runs for a superuser, and for the tables' owner if that has CREATEROLE.

use std::collections::BTreeSet;

use super::catalog_scan::{CatalogScan, Member, ScannedTable, inserts_publication};
use super::inspect::Inspection;
use super::{event_trigger, publication};
use crate::config::{Keyless, Mode, Settings};
use crate::database::postgres::connection::Connection;
use crate::database::postgres::sql::{self, identifier, literal};
use crate::stats::units::printable;

/// Why, and the statements.
type ScriptPart = (&'static str, Vec<String>);

struct Script<'a> {
    facts: &'a Inspection,
    server: &'a Connection,
    scan: &'a CatalogScan,
    settings: &'a Settings,
    tables: Vec<&'a ScannedTable>,
    /// The publisher's, as SQL.
    role: String,
}

/// Afterwards the role can publish, even if it owns no table.
pub fn script(facts: &Inspection, server: &Connection, scan: &CatalogScan, settings: &Settings) -> String {
    let tables = scan.tables.iter().filter(|table| table.matches && table.logged).collect();
    let script = Script { facts, server, scan, settings, tables, role: identifier(&facts.role) };
    let streams = settings.reader.mode != Mode::Snapshot;
    let mut steps = script.rights();
    if streams {
        steps.extend(script.publications());
    }
    steps.retain(|(_, statements)| !statements.is_empty());
    let mut parts = vec![comment(&format!(
        "For the publisher {}, which logs in as {}. Run this in the database {}, as a superuser or as the tables' owner \
         with CREATEROLE.",
        settings.name, facts.role, facts.database
    ))];
    if !steps.is_empty() {
        parts.push("BEGIN;\nSET LOCAL lock_timeout = '5s';".into());
        parts.extend(steps.iter().map(|(why, statements)| format!("{}\n{}", comment(why), statements.join("\n"))));
        parts.push("COMMIT;".into());
    }
    if streams && !facts.logical {
        parts.push(match facts.provider {
            Some(provider) => comment(&format!("The log lacks the rows' changes: {}.", provider.enable_decoding)),
            None => {
                "-- This needs a superuser, and a restart of the server.\nALTER SYSTEM SET wal_level = logical;".into()
            }
        });
    }
    if parts.len() == 1 {
        parts.push(comment("Nothing is missing."));
    }
    parts.extend(script.offer());
    parts.join("\n\n")
}

impl Script<'_> {
    fn rights(&self) -> Vec<ScriptPart> {
        let Self { facts, role, .. } = self;
        let unreadable = || self.tables.iter().filter(|table| !table.readable).map(|table| &table.name);
        let mut reading: Vec<_> =
            unreadable().map(|name| format!("GRANT USAGE ON SCHEMA {} TO {role};", identifier(&name.schema))).collect();
        reading.dedup();
        reading.extend(unreadable().map(|name| format!("GRANT SELECT ON {} TO {role};", sql::table(name))));
        let replicating = self.settings.reader.mode != Mode::Snapshot && !facts.may_replicate;
        let hidden = self.tables.iter().any(|table| facts.hides_rows(table));
        vec![
            ("To read the log.", Vec::from_iter(replicating.then(|| if_allowed(&facts.replication_grant())))),
            ("To copy and verify the tables.", reading),
            (
                "Row-level security would hide rows from a copy.",
                Vec::from_iter(hidden.then(|| if_allowed(&facts.row_security_grant()))),
            ),
        ]
    }

    fn publications(&self) -> Vec<ScriptPart> {
        let Self { facts, scan, .. } = self;
        let (identities, adding) = self.memberships();
        let why =
            "These have no key, so their updates and deletes will log the whole old row. A primary key is cheaper.";
        let mut steps = vec![(why, identities)];
        let is_ours = scan.main.as_ref().is_none_or(|main| main.ours);
        let helps_itself = is_ours
            && !self.server.standby
            && (scan.main.is_some() || facts.may_create_publication)
            && self.tables.iter().all(|table| table.owned);
        if helps_itself || (scan.main.is_some() && adding.is_empty()) {
            return steps;
        }
        let membership = |action: &str| format!("EXECUTE format('{action}', {}, current_user);", literal(&facts.role));
        let borrow = block(&format!(
            "IF NOT pg_has_role({}, 'USAGE') THEN\n    {}\n    SET LOCAL cdc.borrowed = on;\n  END IF;",
            literal(&facts.role),
            membership("GRANT %I TO %I")
        ));
        let give_back = block(&format!(
            "IF current_setting('cdc.borrowed', true) = 'on' THEN\n    {}\n  END IF;",
            membership("REVOKE %I FROM %I")
        ));
        steps.extend([
            ("Only a member of the publisher's role may alter its publications.", Vec::from_iter(is_ours.then_some(borrow))),
            (
                "The publisher owns these, so that it can take out a table that loses its key before writes to it fail.",
                self.creation(),
            ),
            ("Only a table's owner may add it to a publication.", adding),
            ("That membership is no longer needed.", Vec::from_iter(is_ours.then_some(give_back))),
        ]);
        steps
    }

    fn names(&self) -> [String; 2] {
        [identifier(&self.settings.reader.publication), identifier(&inserts_publication(self.settings))]
    }

    fn creation(&self) -> Vec<String> {
        let Self { facts, scan, role, .. } = self;
        if scan.main.is_some() {
            return Vec::new();
        }
        // A publication can be given only to a role that could have made it.
        let database = Some(identifier(&facts.database)).filter(|_| !facts.may_create_publication);
        let mut statements =
            vec![publication::creation(self.server.version, scan, self.settings).trim_end().to_owned()];
        statements.extend(database.iter().map(|name| format!("GRANT CREATE ON DATABASE {name} TO {role};")));
        let made = self.names().into_iter().take(if scan.inserts.is_none() { 2 } else { 1 });
        statements.extend(made.map(|name| format!("ALTER PUBLICATION {name} OWNER TO {role};")));
        statements.extend(database.iter().map(|name| format!("REVOKE CREATE ON DATABASE {name} FROM {role};")));
        statements
    }

    /// The statements that give tables a replica identity, and those that put them into the publications.
    fn memberships(&self) -> (Vec<String>, Vec<String>) {
        let Self { facts, scan, settings, .. } = self;
        let [main, inserts] = &self.names();
        let (mut identities, mut adding, mut roots) = (Vec::new(), Vec::new(), false);
        for table in &self.tables {
            let mendable =
                settings.reader.keyless == Keyless::Stop && table.unfit.as_ref().is_some_and(|unfit| !unfit.generated);
            let wanted = match publication::place(table, settings) {
                Ok(member) => member,
                Err(_) if mendable => {
                    let leaves = facts.tables.get(&table.storage.id).into_iter().flat_map(|it| &it.without_identity);
                    identities.extend(leaves.map(|leaf| format!("ALTER TABLE {leaf} REPLICA IDENTITY FULL;")));
                    Member::Main
                }
                Err(_) => continue,
            };
            if wanted == Member::Inserts && scan.main.is_some() && scan.inserts.is_none() {
                continue;
            }
            roots |= table.partitioned && scan.main.as_ref().is_some_and(|main| !main.via_root);
            if table.member != Some(wanted) {
                let alter = |member, verb| {
                    let publication = if member == Member::Main { main } else { inserts };
                    format!("ALTER PUBLICATION {publication} {verb} TABLE ONLY {};", sql::table(&table.name))
                };
                if self.server.has_decoding_faults() && scan.main.is_some() {
                    adding.push(publication::lock(table, "SHARE") + ";");
                }
                adding.extend(table.member.map(|member| alter(member, "DROP")));
                adding.push(alter(wanted, "ADD"));
            }
        }
        adding.extend(roots.then(|| format!("ALTER PUBLICATION {main} SET (publish_via_partition_root = true);")));
        (identities, adding)
    }

    /// It is left to the administrator, since it also lets the publisher's role write.
    fn offer(&self) -> Option<String> {
        let foreign = self.tables.iter().filter(|table| !table.owned);
        let facts = foreign.filter_map(|table| self.facts.tables.get(&table.storage.id));
        let owners: BTreeSet<_> = facts.filter_map(|it| Some((it.owner.as_deref()?, it.owner_is_member))).collect();
        let mut lines = vec![
            comment(
                "Each new table needs this script again. To spare that, let the publisher act as the tables' owner.",
            ),
            comment("It then adds and copies new tables by itself, and its role could also change them:"),
        ];
        lines.extend(owners.iter().map(|&(owner, is_member)| match is_member {
            true => comment(&format!(
                "GRANT {} TO {};   -- and name the user {owner} in reader.url",
                self.role,
                identifier(owner)
            )),
            false => comment(&format!("GRANT {} TO {};", identifier(owner), self.role)),
        }));
        (!owners.is_empty() && self.scan.main.as_ref().is_none_or(|main| main.ours)).then(|| lines.join("\n"))
    }
}

/// It is left to the administrator, since it needs a superuser, and runs with every statement that alters a table.
pub fn trigger_offer() -> String {
    const WHY: &str = "Optional: with this event trigger, the topic of schema changes also has the statements. To make it,\n\
                       run the lines below as a superuser, without their `-- `. `DROP SCHEMA cdc_publisher CASCADE` removes it.";
    let lines: Vec<_> = format!("{WHY}\n{}", event_trigger::statements()).lines().map(comment).collect();
    format!("\n\n{}", lines.join("\n"))
}

/// A role can pass on only the attributes that it has. The rest of the script is of use all the same.
fn if_allowed(statement: &str) -> String {
    block(&format!(
        "{statement}\nEXCEPTION WHEN insufficient_privilege THEN\n  RAISE WARNING 'an administrator has yet to run: %', {};",
        literal(statement)
    ))
}

fn block(body: &str) -> String {
    let mut tag = String::new();
    while body.contains(&format!("${tag}$")) {
        tag.push('x');
    }
    format!("DO ${tag}$ BEGIN\n  {body}\nEND ${tag}$;")
}

/// A line break in a name would end the comment.
fn comment(text: &str) -> String {
    format!("-- {}", printable(text))
}
