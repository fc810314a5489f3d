//! The settings of a Kafka Connect connector, as JSON for Connect's REST interface or as a properties file.
//!
//! A connector's reader takes its own keys, and calls `source::translate` or `sink::translate` for those of Connect.

mod converters;
mod debezium;
mod file;
mod jdbc;
mod keys;
mod registries;
mod sink;
mod source;
mod storage;
mod transforms;
mod worker;

use std::path::Path;

use super::{Entry, Import};
use crate::error::Result;

struct Connector {
    class: &'static str,
    product: &'static str,
    translate: fn(&mut Import),
}

const CONNECTORS: &[Connector] = &[
    Connector {
        class: "io.confluent.connect.jdbc.JdbcSourceConnector",
        product: "Confluent's JDBC source",
        translate: jdbc::source,
    },
    Connector {
        class: "io.confluent.connect.jdbc.JdbcSinkConnector",
        product: "Confluent's JDBC sink",
        translate: jdbc::confluent_sink,
    },
    Connector {
        class: "io.debezium.connector.jdbc.JdbcSinkConnector",
        product: "Debezium's JDBC sink",
        translate: jdbc::debezium_sink,
    },
    Connector {
        class: "io.debezium.connector.postgresql.PostgresConnector",
        product: "Debezium",
        translate: debezium::postgres,
    },
    Connector { class: "io.debezium.connector.mysql.MySqlConnector", product: "Debezium", translate: debezium::mysql },
    Connector {
        class: "io.debezium.connector.mariadb.MariaDbConnector",
        product: "Debezium",
        translate: debezium::mariadb,
    },
    Connector {
        class: "io.confluent.connect.hdfs.HdfsSinkConnector",
        product: "the HDFS sink",
        translate: storage::hdfs,
    },
    Connector {
        class: "io.confluent.connect.hdfs3.Hdfs3SinkConnector",
        product: "the HDFS sink",
        translate: storage::hdfs,
    },
    Connector { class: "io.confluent.connect.s3.S3SinkConnector", product: "the S3 sink", translate: storage::s3 },
];

pub fn read(path: &Path) -> Result<Import> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut import = Import::new("Kafka Connect", folder)?;
    for entry in file::entries(path)? {
        match file::resolve(&entry.value, &import.base) {
            Ok(value) => import.add([Entry { value, ..entry }]),
            Err(why) => import.refuse(
                &entry,
                why,
                "write ${env:NAME}, ${file:PATH:KEY} or ${dir:PATH:FILE}, and let the publisher read it",
            ),
        }
    }
    match connector(&mut import) {
        Some(connector) => {
            import.report.product = connector.product;
            (connector.translate)(&mut import);
            worker::judge(&mut import);
        }
        None => {
            keys::name(&mut import, "connector");
            import.take_where(|_| true).iter().for_each(|entry| import.no_effect(entry, "its connector is not known"));
        }
    }
    Ok(import)
}

fn connector(import: &mut Import) -> Option<&'static Connector> {
    let classes: Vec<_> = CONNECTORS.iter().map(|connector| connector.class).collect();
    let fix = format!("write one of {}", classes.join(", "));
    let Some(entry) = import.take("connector.class") else {
        import.require("connector.class", format!("check that this is a connector's file, and {fix}"));
        return None;
    };
    let found = CONNECTORS.iter().find(|connector| keys::is_class(&entry, connector.class));
    match found {
        Some(_) => import.honoured(&entry, "it says how the other keys are read"),
        None => import.refuse(&entry, "the settings of this connector are not read", fix),
    }
    found
}
