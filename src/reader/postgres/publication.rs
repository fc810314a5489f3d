//! Keeps our publications to the tables that match the settings and can be published safely.
//!
//! Invariant: the main publication lists no table whose updates and deletes the server would refuse. Both publications
//! are committed before the slot is made and are never made again under it, because the server looks them up as they
//! were at each change, and cannot pass a change from a time without them.

use super::catalog_scan::{CatalogScan, Member, ScannedTable, inserts_publication, mark};
use crate::config::{Keyless, Settings};
use crate::database::postgres::connection::Connection;
use crate::database::postgres::sql::{self, identifier, list, literal};
use crate::error::{Error, Result};

/// Altering a publication waits behind a table's other locks, and what needs a stronger one then waits behind us.
/// The wait must outlast `deadlock_timeout`, which is when the server has autovacuum give way.
const LOCK_TIMEOUT: &str = "SELECT set_config('lock_timeout', (least(setting::int, 5000) + 500)::text, true) \
    FROM pg_settings WHERE name = 'deadlock_timeout'";

/// Waiting for a table's writers holds up the next ones, so it is given up soon, and tried again at the next catalog scan.
const WRITERS_TIMEOUT: &str = "SET LOCAL lock_timeout = '200ms'";

/// Which publication a table belongs in, or why it is in none.
pub fn place(table: &ScannedTable, settings: &Settings) -> Result<Member> {
    let (name, written) = (&table.name, sql::readable(&table.name));
    let exclude = format!("or add {:?} to reader.exclude", name.to_string());
    if !table.logged {
        let cause = format!("table {name} is unlogged, so the log does not hold its changes");
        return Err(Error::stop(cause, format!("ALTER TABLE {written} SET LOGGED;   {exclude}")));
    }
    let Some(unfit) = &table.unfit else { return Ok(Member::Main) };
    if settings.reader.keyless == Keyless::InsertsOnly {
        return Ok(Member::Inserts);
    }
    let whose =
        if table.partitioned { format!("partition {} of table {name}", unfit.table) } else { format!("table {name}") };
    let others = format!("{exclude}, or set reader.keyless to \"skip\" or \"inserts-only\"");
    Err(if unfit.generated {
        Error::stop(
            format!("the replica identity of {whose} takes in a generated column that the log does not carry"),
            format!("give it another replica identity (ALTER TABLE {} REPLICA IDENTITY …);   {others}", unfit.table),
        )
    } else {
        Error::stop(
            format!(
                "{whose} has no primary key or replica identity, so publishing it would make its UPDATEs and DELETEs fail"
            ),
            format!("add a primary key, or ALTER TABLE {} REPLICA IDENTITY FULL;   {others}", unfit.table),
        )
    })
}

/// Why a matching table's changes do not reach us, or will not once our publications are made.
pub fn obstacle(table: &ScannedTable, scan: &CatalogScan, settings: &Settings) -> Option<Error> {
    let (name, written) = (&table.name, sql::readable(&table.name));
    let publication = identifier(&settings.reader.publication);
    let Some(foreign) = scan.main.as_ref().filter(|main| !main.ours) else {
        return match place(table, settings) {
            Err(error) => Some(error),
            Ok(wanted) if table.member == Some(wanted) || table.owned => None,
            Ok(_) => Some(Error::stop(
                format!("only the owner of table {name} may add it to a publication"),
                "have the database's administrator run the script that `cdcPublisher check --sql` prints",
            )),
        };
    };
    if table.partitioned && (table.member.is_some() || table.listed_partitions) && !is_followed(table, scan, settings) {
        let add =
            table.member.map_or(format!("ALTER PUBLICATION {publication} ADD TABLE {written}; "), |_| String::new());
        return Some(Error::stop(
            format!("publication {} sends the changes of table {name} under its partitions' names", foreign.name),
            format!("{add}ALTER PUBLICATION {publication} SET (publish_via_partition_root = true);"),
        ));
    }
    (!is_followed(table, scan, settings)).then(|| {
        place(table, settings).err().unwrap_or_else(|| {
            Error::stop(
                format!("table {name} is not in publication {}, which someone else keeps", foreign.name),
                format!(
                    "have its owner run the script that `cdcPublisher check --sql` prints, or add {:?} to reader.exclude",
                    name.to_string()
                ),
            )
        })
    })
}

/// Whether the stream carries the table's changes under its own name.
pub fn is_followed(table: &ScannedTable, scan: &CatalogScan, settings: &Settings) -> bool {
    let publication = match table.member {
        Some(Member::Main) => scan.main.as_ref(),
        Some(Member::Inserts) => scan.inserts.as_ref().filter(|_| reads_inserts(scan, settings)),
        None => None,
    };
    table.matches && publication.is_some_and(|publication| publication.via_root || !table.partitioned)
}

fn reads_inserts(scan: &CatalogScan, settings: &Settings) -> bool {
    scan.inserts.as_ref().is_some_and(|inserts| inserts.ours || settings.reader.keyless == Keyless::InsertsOnly)
}

/// The publications to stream.
pub fn names(scan: &CatalogScan, settings: &Settings) -> Vec<String> {
    let inserts = reads_inserts(scan, settings).then(|| inserts_publication(settings));
    [settings.reader.publication.clone()].into_iter().chain(inserts).collect()
}

/// The patterns of `reader.tables` that match nothing, and the rules that miss a partitioned table.
pub fn unmatched(scan: &CatalogScan, settings: &Settings) -> Vec<Error> {
    let unmatched = settings.reader.tables.unmatched(scan.tables.iter().map(|table| &table.name)).into_iter();
    let error = |pattern| {
        Error::settings(
            format!("the pattern \"{pattern}\" in reader.tables matches no table"),
            "write schema.table as the database spells it, letter case included; name a partitioned table and not \
             its partitions, and check that reader.exclude does not take it out",
        )
    };
    scan.missed_rules.iter().map(|(_, error)| error.clone()).chain(unmatched.map(error)).collect()
}

/// An exclusion may be meant for a table that is yet to come, so this is only a warning.
pub fn idle_exclusions(scan: &CatalogScan) -> impl Iterator<Item = Error> {
    scan.idle_exclusions.iter().filter(|pattern| !pattern.is_negated()).map(|pattern| {
        Error::settings(
            format!("the pattern \"{pattern}\" in reader.exclude matches no table, so it holds nothing back"),
            "write the table's name as the database spells it, and a partitioned table's in place of its partitions'",
        )
    })
}

/// What a first start refuses. Later, such things are only reported, so that a new table cannot stop the others.
pub fn table_errors(scan: &CatalogScan, settings: &Settings) -> Vec<Error> {
    let foreign = scan.main.as_ref().is_some_and(|main| !main.ours);
    let refused = |table: &&ScannedTable| match (foreign, &table.unfit) {
        (true, _) => table.partitioned && (table.member.is_some() || table.listed_partitions),
        (false, Some(_)) => table.logged && settings.reader.keyless != Keyless::Skip,
        (false, None) => table.logged,
    };
    let tables = scan.tables.iter().filter(|table| table.matches).filter(refused);
    unmatched(scan, settings).into_iter().chain(tables.filter_map(|table| obstacle(table, scan, settings))).collect()
}

/// Makes both publications, empty. The second is always made, so that `inserts-only` can be turned on later.
pub fn create(connection: &mut Connection, scan: &CatalogScan, settings: &Settings) -> Result<()> {
    if scan.main.is_some() {
        return Ok(());
    }
    if connection.standby {
        return Err(Error::stop(
            format!("publication {} does not exist, and a standby cannot make it", settings.reader.publication),
            "run the script that `cdcPublisher check --sql` prints on the primary",
        ));
    }
    connection.query(&creation(connection.version, scan, settings)).map(drop)
}

/// The statements of `create`.
pub fn creation(version: u32, scan: &CatalogScan, settings: &Settings) -> String {
    let generated = if version >= 18 { ", publish_generated_columns = stored" } else { "" };
    let create = |name: &str, publish: &str| {
        format!(
            "CREATE PUBLICATION {0} WITH (publish = '{publish}', publish_via_partition_root = true{generated});\n\
             COMMENT ON PUBLICATION {0} IS {1};\n",
            identifier(name),
            literal(&mark(settings))
        )
    };
    let mut statements = create(&settings.reader.publication, "insert, update, delete, truncate");
    if scan.inserts.is_none() {
        statements += &create(&inserts_publication(settings), "insert, truncate");
    }
    statements
}

/// Moves tables into and out of our publications, and returns whether it tried to. A table that is locked or gone is
/// left for the next time.
pub fn adjust(connection: &mut Connection, scan: &CatalogScan, settings: &Settings) -> Result<bool> {
    let ours = |member| {
        let publication = if member == Member::Main { &scan.main } else { &scan.inserts };
        publication.as_ref().filter(|publication| publication.ours).map(|publication| identifier(&publication.name))
    };
    let (mut moves, mut guarded) = (Vec::new(), Vec::new());
    let is_decoded = format!(
        "SELECT FROM pg_replication_slots WHERE slot_name IN ({}, {})",
        literal(&settings.reader.slot),
        literal(&settings.reader.publication)
    );
    let needs_guard = connection.has_decoding_faults() && !connection.query(&is_decoded)?.is_empty();
    for table in scan.tables.iter().filter(|_| !connection.standby) {
        let held_back = table.member.is_none() && scan.missed_rules.iter().any(|(root, _)| *root == table.name);
        let wanted = place(table, settings).ok().filter(|_| table.matches && !held_back);
        let alter = |member: Option<Member>, verb| {
            Some(format!("ALTER PUBLICATION {} {verb} TABLE ONLY {}", ours(member?)?, sql::table(&table.name)))
        };
        if wanted != table.member {
            let (leaving, mut joining) = (alter(table.member, "DROP"), alter(wanted.filter(|_| table.owned), "ADD"));
            if let Some(joining) = joining.take_if(|_| needs_guard) {
                let [first, second] = ["SHARE UPDATE EXCLUSIVE", "SHARE"].map(|mode| lock(table, mode));
                guarded.push(format!("{first}; {WRITERS_TIMEOUT}; {second}; {joining}"));
            }
            let statements: Vec<_> = leaving.into_iter().chain(joining).collect();
            moves.extend((!statements.is_empty()).then(|| (table.member != Some(Member::Main), statements.join("; "))));
        }
    }
    // A table that has become a partition is no longer scanned, so nothing would take it out if it lost its key.
    for publication in [&scan.main, &scan.inserts]
        .into_iter()
        .flatten()
        .filter(|it| it.ours && !connection.standby)
        .collect::<Vec<_>>()
    {
        if publication.omits_generated {
            // Without this the server refuses updates of a table whose replica identity has a generated column.
            let name = identifier(&publication.name);
            moves.push((false, format!("ALTER PUBLICATION {name} SET (publish_generated_columns = stored)")));
        }
        let partitions = connection.query(&format!(
            "SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', p.pubname, c.oid::regclass)
             FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid
             WHERE c.relispartition AND p.pubname = {}",
            literal(&publication.name)
        ))?;
        for row in partitions {
            moves.push((false, row.get(0)?));
        }
    }
    // Taking a table out is urgent, because the application's writes to it may be failing.
    moves.sort_by_key(|&(can_wait, _)| can_wait);
    for group in moves.chunks(50) {
        let all: Vec<_> = group.iter().map(|(_, statements)| statements.as_str()).collect();
        if !attempt(connection, &all.join("; "))? && all.len() > 1 {
            for statements in all {
                attempt(connection, statements)?;
            }
        }
    }
    for statements in &guarded {
        attempt(connection, statements)?;
    }
    Ok(!moves.is_empty() || !guarded.is_empty())
}

/// A server with decoding faults never sends the changes of a table that was added to a publication while a transaction
/// was writing it. A lock in `SHARE` mode rules that out.
pub fn lock(table: &ScannedTable, mode: &str) -> String {
    let only = if table.partitioned { "" } else { "ONLY " };
    format!("LOCK TABLE {only}{} IN {mode} MODE", sql::table(&table.name))
}

fn attempt(connection: &mut Connection, statements: &str) -> Result<bool> {
    match connection.try_query(&format!("{LOCK_TIMEOUT}; {statements}"))? {
        Ok(_) => Ok(true),
        // The last two: the table is no longer in the publication, or is in it already.
        Err(server_error)
            if server_error.is_lock_timeout()
                || server_error.is_missing_table()
                || matches!(&*server_error.code, "42704" | "42710") =>
        {
            Ok(false)
        }
        Err(server_error) => Err(server_error.into()),
    }
}

/// Drops the publications that this publisher made, and returns their names.
pub fn drop_ours(connection: &mut Connection, scan: &CatalogScan) -> Result<Vec<String>> {
    let ours = [&scan.main, &scan.inserts].into_iter().flatten().filter(|publication| publication.ours);
    let names: Vec<_> = ours.map(|publication| publication.name.clone()).collect();
    if !names.is_empty() {
        connection.query(&format!("DROP PUBLICATION {}", list(names.iter().map(|name| identifier(name)))))?;
    }
    Ok(names)
}
