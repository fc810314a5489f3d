//! What `check` wants to know of a server beyond what publishing looks at, and the script that supplies what is missing.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::catalog::{KEY_INDEX, LEAVES};
use super::connection::Connection;
use super::publication;
use super::sql::{self, identifier, list};
use super::survey::{Found, Member, Survey, inserts_publication};
use crate::config::{Keyless, Mode, Settings};
use crate::error::Result;
use crate::stats::units::printable;

#[derive(Debug)]
pub struct Inspection {
    pub role: String,
    pub database: String,
    pub may_replicate: bool,
    /// On Amazon RDS, membership of this role stands in for the REPLICATION attribute.
    pub has_rds_role: bool,
    pub may_create_publication: bool,
    pub logical: bool,
    /// None if a slot may hold any amount.
    pub wal_limit: Option<String>,
    pub free_slots: i64,
    pub free_senders: i64,
    /// By `Storage::id`, for each table of the survey.
    pub tables: BTreeMap<u32, TableFacts>,
}

#[derive(Debug, Default, Deserialize)]
pub struct TableFacts {
    /// Row-level security applies to our role.
    pub hides_rows: bool,
    pub columns: Vec<String>,
    /// The table itself or its partitions, as SQL, where they have no replica identity.
    pub without_identity: Vec<String>,
}

impl Inspection {
    pub fn take(connection: &mut Connection, survey: &Survey) -> Result<Self> {
        let ids = list(survey.tables.iter().map(|table| table.storage.id.to_string()));
        let row = connection.row(&format!(
            "SELECT current_user, current_database(),
                rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false),
                to_regrole('rds_replication') IS NOT NULL, has_database_privilege(current_database(), 'CREATE'),
                current_setting('wal_level') = 'logical', nullif(current_setting('max_slot_wal_keep_size'), '-1'),
                current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
                current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication),
                (SELECT json_object_agg(c.oid, json_build_object(
                    'hides_rows', row_security_active(c.oid),
                    'columns', ARRAY(SELECT attname FROM pg_attribute
                                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
                    'without_identity', ARRAY(
                        SELECT c.oid::regclass::text FROM ({LEAVES}) leaf JOIN pg_class c USING (oid)
                        WHERE c.relreplident = 'n' OR (c.relreplident <> 'f' AND NOT EXISTS ({KEY_INDEX})) ORDER BY 1)))
                 FROM pg_class c WHERE c.oid = ANY ('{{{ids}}}'::oid[]))
             FROM pg_roles WHERE rolname = current_user"
        ))?;
        Ok(Self {
            role: row.get(0)?,
            database: row.get(1)?,
            may_replicate: row.flag(2),
            has_rds_role: row.flag(3),
            may_create_publication: row.flag(4),
            logical: row.flag(5),
            wal_limit: row.optional(6)?,
            free_slots: row.get(7)?,
            free_senders: row.get(8)?,
            tables: row.json(9)?,
        })
    }

    pub fn replication_grant(&self) -> String {
        let role = identifier(&self.role);
        if self.has_rds_role {
            format!("GRANT rds_replication TO {role};")
        } else {
            format!("ALTER ROLE {role} REPLICATION;")
        }
    }

    pub fn row_security_grant(&self) -> String {
        format!("ALTER ROLE {} BYPASSRLS;", identifier(&self.role))
    }

    pub fn hides_rows(&self, table: &Found) -> bool {
        self.tables.get(&table.storage.id).is_some_and(|facts| facts.hides_rows)
    }

    /// For a superuser to run. Afterwards the role can publish, even if it owns no table.
    pub fn script(&self, version: u32, survey: &Survey, settings: &Settings) -> String {
        let tables: Vec<_> = survey.tables.iter().filter(|table| table.matches && table.logged).collect();
        let mut steps = self.rights(&tables, settings);
        if settings.reader.mode != Mode::Snapshot {
            steps.extend(self.publications(version, &tables, survey, settings));
        }
        let mut parts = vec![comment(&format!(
            "For the publisher {}, which logs in as {}. Run this as a superuser, in the database {}.",
            settings.name, self.role, self.database
        ))];
        let steps: Vec<_> = steps.into_iter().filter(|(_, statements)| !statements.is_empty()).collect();
        if !steps.is_empty() {
            parts.push("BEGIN;\nSET LOCAL lock_timeout = '5s';".into());
            parts.extend(steps.iter().map(|(why, statements)| format!("{}\n{}", comment(why), statements.join("\n"))));
            parts.push("COMMIT;".into());
        }
        if !self.logical && settings.reader.mode != Mode::Snapshot {
            parts.push(
                "-- This takes effect when the server is restarted.\nALTER SYSTEM SET wal_level = logical;".into(),
            );
        }
        if parts.len() == 1 {
            parts.push(comment("Nothing is missing."));
        }
        parts.join("\n\n")
    }

    fn rights(&self, tables: &[&Found], settings: &Settings) -> Vec<Step> {
        let role = identifier(&self.role);
        let unreadable = || tables.iter().filter(|table| !table.readable).map(|table| &table.name);
        let mut reading: Vec<_> =
            unreadable().map(|name| format!("GRANT USAGE ON SCHEMA {} TO {role};", identifier(&name.schema))).collect();
        reading.dedup();
        reading.extend(unreadable().map(|name| format!("GRANT SELECT ON {} TO {role};", sql::table(name))));
        let streams = settings.reader.mode != Mode::Snapshot;
        let hidden = tables.iter().any(|table| self.hides_rows(table));
        vec![
            ("To read the log.", Vec::from_iter((streams && !self.may_replicate).then(|| self.replication_grant()))),
            ("To copy and verify the tables.", reading),
            (
                "Row-level security would hide rows from a copy.",
                Vec::from_iter(hidden.then(|| self.row_security_grant())),
            ),
        ]
    }

    fn publications(&self, version: u32, tables: &[&Found], survey: &Survey, settings: &Settings) -> Vec<Step> {
        let names = [identifier(&settings.reader.publication), identifier(&inserts_publication(settings))];
        let [main, inserts] = &names;
        let mut creating = Vec::new();
        if survey.main.is_none() {
            creating.push(publication::creation(version, survey, settings).trim_end().to_owned());
            let made = &names[..if survey.inserts.is_none() { 2 } else { 1 }];
            creating.extend(
                made.iter().map(|name| format!("ALTER PUBLICATION {name} OWNER TO {};", identifier(&self.role))),
            );
        }
        let (mut identities, mut adding, mut roots) = (Vec::new(), Vec::new(), false);
        for table in tables {
            let mendable =
                settings.reader.keyless == Keyless::Stop && table.unfit.as_ref().is_some_and(|unfit| !unfit.generated);
            let wanted = match publication::place(table, settings) {
                Ok(member) => member,
                Err(_) if mendable => {
                    let leaves =
                        self.tables.get(&table.storage.id).into_iter().flat_map(|facts| &facts.without_identity);
                    identities.extend(leaves.map(|leaf| format!("ALTER TABLE {leaf} REPLICA IDENTITY FULL;")));
                    Member::Main
                }
                Err(_) => continue,
            };
            if wanted == Member::Inserts && survey.main.is_some() && survey.inserts.is_none() {
                continue;
            }
            roots |= table.partitioned && survey.main.as_ref().is_some_and(|main| !main.via_root);
            if table.member != Some(wanted) {
                let alter = |member, verb| {
                    let publication = if member == Member::Main { main } else { inserts };
                    format!("ALTER PUBLICATION {publication} {verb} TABLE ONLY {};", sql::table(&table.name))
                };
                adding.extend(table.member.map(|member| alter(member, "DROP")));
                adding.push(alter(wanted, "ADD"));
            }
        }
        adding.extend(roots.then(|| format!("ALTER PUBLICATION {main} SET (publish_via_partition_root = true);")));
        vec![
            (
                "These have no key, so their updates and deletes will log the whole old row. A primary key is cheaper.",
                identities,
            ),
            (
                "The publisher owns these, so that it can take out a table that loses its key before writes to it fail.",
                creating,
            ),
            ("Only a table's owner may add it to a publication.", adding),
        ]
    }
}

/// Why, and the statements.
type Step = (&'static str, Vec<String>);

/// A line break in a name would end the comment.
fn comment(text: &str) -> String {
    format!("-- {}", printable(text))
}
