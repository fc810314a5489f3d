//! The settings of Debezium's connectors for PostgreSQL, MySQL and MariaDB.

mod columns;
mod connector;
mod database;
mod idle;
mod lists;
mod mysql;
mod snapshot;

use super::{keys, source};
use crate::config::import::{Entry, Import};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Postgres,
    Mysql,
    Mariadb,
}

pub fn postgres(import: &mut Import) {
    translate(import, Class::Postgres);
}

pub fn mysql(import: &mut Import) {
    translate(import, Class::Mysql);
}

pub fn mariadb(import: &mut Import) {
    translate(import, Class::Mariadb);
}

fn translate(import: &mut Import, class: Class) {
    database::translate(import, class);
    let prefix = connector::translate(import, class);
    let name = keys::name(import, &prefix);
    offsets(import, name.as_ref());
    source::translate(import, Vec::new());
    if class != Class::Postgres {
        mysql::translate(import, class, &prefix);
    }
    idle::judge(import);
}

fn offsets(import: &mut Import, name: Option<&Entry>) {
    let topics = [import.take("offset.storage.topic"), import.take("offsets.storage.topic")];
    let mismatch = import.take("offset.mismatch.strategy");
    let Some(name) = name else {
        let unused = topics.iter().chain([&mismatch]).flatten();
        return unused
            .for_each(|entry| import.no_effect(entry, "a connector is taken over by its name, which is not set"));
    };
    import.honour(name, "debezium.take_over.connector", &*name.value);
    for entry in topics.iter().flatten() {
        import.honour(entry, "debezium.take_over.offsets_topic", &*entry.value);
    }
    let strategies =
        [("no_validation", false), ("trust_offset", false), ("trust_slot", true), ("trust_greater_lsn", true)];
    if let Some((trust, entry)) = mismatch.and_then(|entry| Some((import.word(&entry, &strategies)?, entry))) {
        import.honour(&entry, "debezium.take_over.trust_slot", trust);
    }
}
