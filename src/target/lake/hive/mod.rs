//! Keeps plain files known to a Hive metastore, as an external table and its partitions.
//!
//! The metastore holds nothing that a commit depends on, and each call here can be repeated.

mod connection;
mod table;
mod thrift;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use reqwest::Url;

use super::kerberos;
use super::store::without_values;
use crate::cancel::{Cancel, locked};
use crate::config;
use crate::database::socket::Host;
use crate::error::{Error, Kind, Result};
use connection::{Connection, Login};
pub use table::HiveTable;
use thrift::{Reply, Struct, Value};

const PARTITIONS_PER_CALL: usize = 100;

/// The fields in which replies carry the exceptions that are no failure here.
const ALREADY_EXISTS: i16 = 1;
const NO_SUCH_DATABASE: i16 = 1;
const NO_SUCH_TABLE: i16 = 2;

pub struct Metastore {
    hosts: Vec<Host>,
    login: Option<Login>,
    connection: Mutex<Option<Connection>>,
    cancel: Cancel,
}

impl Metastore {
    /// Logs in to the first server of `target.hive` that answers.
    pub fn connect(target: &config::Target, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let hosts = target.hive.as_deref().unwrap_or_default().split(',').map(host).collect::<Result<_>>()?;
        let keytab = kerberos::keytab(&target.kerberos, folder)?;
        let client = target.kerberos.principal.clone();
        let login = target.kerberos.hive_principal.clone().map(|server| Login { server, client, keytab });
        let this = Self { hosts, login, connection: Mutex::default(), cancel: cancel.clone() };
        // A connection that has no login shows nothing until it is used.
        this.send("getVersion", &Struct::default())?;
        Ok(this)
    }

    /// Makes the database and the table, or brings the table's columns up to date. True if the table is new, and so has
    /// none of the partitions that it may have had before.
    pub fn ensure_table(&self, table: &HiveTable) -> Result<bool> {
        table.check_names()?;
        let (database, name) = table.names();
        let Some(record) = self.get_table(table)? else {
            self.ensure_database(&database)?;
            let doing = format!("make table {}", table.title());
            self.call("create_table", &Struct::default().with(1, table.new_record()), &doing, Some(ALREADY_EXISTS))?;
            table.updated(&self.require_table(table)?)?;
            return Ok(true);
        };
        if let Some(record) = table.updated(&record)? {
            // Each partition has a list of columns of its own.
            let options =
                Struct::default().with(1, Value::map(&[("CASCADE", "true"), ("DO_NOT_UPDATE_STATS", "true")]));
            let arguments = Struct::default().with(1, &*database).with(2, &*name).with(3, record).with(4, options);
            let doing = format!("change the columns of {}", table.title());
            self.call("alter_table_with_environment_context", &arguments, &doing, None)?;
        }
        Ok(false)
    }

    /// Each partition is its values, as they are, and the URL of its folder. Those that the table has are left alone.
    pub fn add_partitions(&self, table: &HiveTable, partitions: &[(Vec<String>, String)]) -> Result<()> {
        if partitions.is_empty() || table.partition_keys.is_empty() {
            return Ok(());
        }
        let (record, (database, name)) = (self.require_table(table)?, table.names());
        let distinct = Vec::from_iter(partitions.iter().map(|(values, url)| (values, url)).collect::<BTreeMap<_, _>>());
        for some in distinct.chunks(PARTITIONS_PER_CALL) {
            let records = some.iter().map(|(values, url)| table.partition_record(&record, values, url));
            let records = records.collect::<Result<Vec<_>>>()?;
            let request = Struct::default().with(1, &*database).with(2, &*name).with(3, records);
            let (if_not_exists, needs_result) = (4, 5);
            let arguments = Struct::default().with(1, request.with(if_not_exists, true).with(needs_result, false));
            self.call("add_partitions_req", &arguments, &format!("add partitions to {}", table.title()), None)?;
        }
        Ok(())
    }

    /// Its folder is left to the metastore, since dropping a database removes that folder.
    fn ensure_database(&self, name: &str) -> Result<()> {
        let (named, doing) = (Struct::default().with(1, name), format!("make database {name}"));
        if self.call("get_database", &named, &doing, Some(NO_SUCH_DATABASE))?.is_none() {
            let database = named.with(4, Value::map(&[]));
            self.call("create_database", &Struct::default().with(1, database), &doing, Some(ALREADY_EXISTS))?;
        }
        Ok(())
    }

    fn require_table(&self, table: &HiveTable) -> Result<Struct> {
        self.get_table(table)?.ok_or_else(|| Error::retry(format!("{} was dropped from the metastore", table.title())))
    }

    /// Hive 4 has only the first of these methods, and Hive before 2.3 only the second.
    fn get_table(&self, table: &HiveTable) -> Result<Option<Struct>> {
        let ((database, name), doing) = (table.names(), format!("show table {}", table.title()));
        let names = Struct::default().with(1, &*database).with(2, &*name);
        match self.send("get_table_req", &Struct::default().with(1, names.clone()))? {
            Reply::UnknownMethod => self.call("get_table", &names, &doing, Some(NO_SUCH_TABLE)),
            reply => Ok(result(reply, &doing, Some(NO_SUCH_TABLE))?.and_then(|found| found.child(1).cloned())),
        }
    }

    /// None for the `expected` exception, and from a method that returns nothing.
    fn call(&self, method: &str, arguments: &Struct, doing: &str, expected: Option<i16>) -> Result<Option<Struct>> {
        result(self.send(method, arguments)?, doing, expected)
    }

    /// The connection may have been closed since the last commit, so its failure only leads to a new one.
    fn send(&self, method: &str, arguments: &Struct) -> Result<Reply> {
        let mut kept = locked(&self.connection);
        let fresh = self.hosts.iter().map(|host| Connection::open(host, self.login.as_ref(), &self.cancel));
        let mut failure = Error::cancelled();
        for connection in kept.take().map(Ok).into_iter().chain(fresh) {
            match connection.and_then(|mut connection| Ok((connection.call(method, arguments.clone())?, connection))) {
                Ok((reply, connection)) => {
                    *kept = Some(connection);
                    return Ok(reply);
                }
                Err(error) if error.kind == Kind::Retry => failure = error,
                Err(error) => return Err(error),
            }
            self.cancel.check()?;
        }
        Err(failure)
    }
}

fn host(url: &str) -> Result<Host> {
    let url = Url::parse(url.trim()).ok().filter(|url| url.scheme() == "thrift" && !url.authority().contains('@'));
    let host = url.and_then(|url| {
        let name = url.host_str()?.trim_matches(['[', ']']).into();
        Some(Host::Tcp { name, ip: None, port: url.port().unwrap_or(9083) })
    });
    host.ok_or_else(|| Error::settings("target.hive is not a metastore's URL", "write it as thrift://host:9083"))
}

fn result(reply: Reply, doing: &str, expected: Option<i16>) -> Result<Option<Struct>> {
    let message = match reply {
        Reply::Outcome(outcome) => match outcome.0.keys().find(|&&field| field != 0) {
            None => return Ok(outcome.child(0).cloned()),
            Some(&field) if Some(field) == expected => return Ok(None),
            Some(&field) => outcome.child(field).map_or("", |exception| exception.text(1)).to_owned(),
        },
        Reply::UnknownMethod => "it does not have the method".into(),
        Reply::Failed(message) => message,
    };
    // A partition's record, which some messages end with, holds values of rows.
    let message = message.split("Partition(").next().unwrap_or_default();
    let message = without_values(&message.split_whitespace().take(60).collect::<Vec<_>>().join(" "));
    // One exception stands for the failures of its own database and file system too, so only what is known to last is a stop.
    let lasting = [
        "incompatible",
        "Invalid",
        "not a valid",
        "Permission denied",
        "AccessControl",
        "not authorized",
        "not allowed",
        "No FileSystem",
        "ClassNotFound",
        "does not have the method",
    ];
    Err(match lasting.iter().any(|words| message.contains(words)) {
        true => Error::stop(
            format!("the metastore refuses to {doing}: {message}"),
            "check this user's rights, and that the metastore can reach target.url; after a change of type that it \
             does not allow, drop the table there, which leaves the files",
        ),
        false => Error::retry(format!("the metastore has failed to {doing}: {message}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<(String, String)> {
        text.split(", ").filter_map(|pair| pair.split_once(' ')).map(|(a, b)| (a.into(), b.into())).collect()
    }

    #[test]
    #[ignore = "needs a metastore, and a [target] section that names it, as JSON in STORE_UNDER_TEST"]
    fn a_metastore_follows_a_table() {
        let target: config::Target = serde_json::from_str(&std::env::var("STORE_UNDER_TEST").unwrap()).unwrap();
        let hive = Metastore::connect(&target, Path::new("/"), &Cancel::default()).unwrap();
        let mut table = HiveTable {
            database: "Shop".into(),
            name: "Orders".into(),
            location: format!("{}/Shop/Orders", target.url.expose()),
            is_avro: false,
            columns: pairs("Id int, gone string, city string, tags array<string>"),
            partition_keys: pairs("city string"),
        };
        assert_eq!((hive.ensure_table(&table), hive.ensure_table(&table)), (Ok(true), Ok(false)));
        let partition = |at| (vec![format!("../é {at}")], format!("{}/city=..%2Fé {at}", table.location));
        let partitions: Vec<_> = (0..150).chain(0..2).map(partition).collect();
        hive.add_partitions(&table, &partitions[..3]).unwrap();
        hive.add_partitions(&table, &partitions).unwrap();

        table.columns = pairs("new date, Id bigint, tags array<string>");
        assert_eq!(hive.ensure_table(&table), Ok(false));
        let record = hive.require_table(&table).unwrap();
        let columns: Vec<_> =
            record.child(7).unwrap().children(1).iter().map(|it| (it.text(1).into(), it.text(2).into())).collect();
        assert_eq!(columns, pairs("id bigint, gone string, tags array<string>, new date"));

        for (other, words) in [
            (HiveTable { columns: pairs("tags int"), ..table.clone() }, "refuses to change the columns"),
            (HiveTable { location: format!("{}2", table.location), ..table.clone() }, "not this lake's table"),
            (HiveTable { is_avro: true, ..table.clone() }, "in another format"),
            (HiveTable { partition_keys: vec![], ..table.clone() }, "other partition keys"),
            (HiveTable { columns: pairs("a int, A int"), ..table.clone() }, "only in case"),
        ] {
            let error = hive.ensure_table(&other).unwrap_err();
            assert!(error.kind == Kind::Stop && error.cause.contains(words), "{error}");
        }
    }
}
