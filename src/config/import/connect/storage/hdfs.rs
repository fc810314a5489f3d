//! The keys of the HDFS sinks: the cluster, Kerberos and Hive.

use super::super::keys::{among, judge_by};
use crate::config::import::Import;

const FORMATS: [(&str, &str); 3] = [("AvroFormat", "avro"), ("ParquetFormat", "parquet"), ("JsonFormat", "json")];

const NO_EFFECT: [(&str, &str); 4] = [
    ("logs.dir", "there is no write-ahead log: the state is in _cdc, beside the topics' folders"),
    ("hadoop.home hive.home", "nothing of Hadoop's or Hive's own programs is used"),
    ("kerberos.ticket.renew.period.ms", "a ticket is renewed when it is due"),
    ("topic.capture.groups.regex", "no name may refer to its groups"),
];

pub fn translate(import: &mut Import) {
    let (old, new) = (import.take("hdfs.url"), import.take("store.url"));
    old.iter().filter(|_| new.is_some()).for_each(|entry| import.no_effect(entry, "store.url is set too"));
    let store = new.or(old).map(|entry| (entry.clone(), entry.value.trim().to_owned()));
    import.assume("target.format", "avro");
    import.assume("target.file_names", "hdfs-sink");
    let format = super::translate(import, store, &FORMATS);
    if let Some(entry) = import.take("hadoop.conf.dir") {
        import.honour(&entry, "target.hdfs.conf_dir", entry.value.trim());
    }
    kerberos(import);
    hive(import, format.as_deref());
    judge_by(import, &[], &NO_EFFECT, &[]);
}

/// Takes the flag, and says whether it is on. If not, the keys that depend on it have no effect.
fn is_on(import: &mut Import, flag: &str, keys: &str) -> bool {
    let given = import.take_flag(flag);
    given.iter().for_each(|(entry, _)| import.honoured(entry, "it says whether its keys count"));
    let is_on = given.is_some_and(|(_, on)| on);
    for entry in import.take_where(|key| !is_on && among(keys)(key)) {
        import.no_effect(&entry, format!("{flag} is off"));
    }
    is_on
}

fn kerberos(import: &mut Import) {
    if !is_on(import, "hdfs.authentication.kerberos", "connect.hdfs. hdfs.namenode.principal") {
        return;
    }
    import.assume("target.hdfs.properties.hadoop.security.authentication", "kerberos");
    for (key, setting) in [
        ("connect.hdfs.principal", "target.kerberos.principal"),
        ("connect.hdfs.keytab", "target.kerberos.keytab"),
        ("hdfs.namenode.principal", "target.hdfs.properties.dfs.namenode.kerberos.principal"),
    ] {
        match import.take(key) {
            Some(entry) if key == "connect.hdfs.principal" && entry.value.contains("_HOST") => {
                import.refuse(&entry, "_HOST is not filled in", "write the host's name, as the keytab has it");
            }
            Some(entry) => import.honour(&entry, setting, entry.value.trim()),
            None => {}
        }
    }
}

fn hive(import: &mut Import, format: Option<&str>) {
    if !is_on(import, "hive.integration", "hive.metastore.uris hive.conf.dir hive.database hive.table.name") {
        return;
    }
    match import.take("hive.metastore.uris") {
        Some(entry) if format == Some("json") => {
            import.refuse(&entry, "JSON files get no table in Hive", "turn hive.integration off, or write AvroFormat");
        }
        Some(entry) => import.honour(&entry, "target.hive", entry.value.trim()),
        None => import.require("hive.metastore.uris", "name the metastore, as thrift://host:9083"),
    }
    if let Some(entry) = import.take("hive.conf.dir") {
        import.warn(&entry, "hive-site.xml is not read; with Kerberos, set target.kerberos.hive_principal");
    }
    if let Some(entry) = import.take("hive.database") {
        import.honour(&entry, "target.table", format!("{}.{{table}}", entry.value.trim()));
    }
    import.assume("target.hive_table", "{table}");
    if let Some(entry) = import.take("hive.table.name") {
        match entry.value.trim().replace("${topic}", "{table}") {
            name if name.contains('$') => import.refuse(&entry, "only ${topic} is filled in", "write it with that"),
            name => import.honour(&entry, "target.hive_table", name),
        }
    }
}
