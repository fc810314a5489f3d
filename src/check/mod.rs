//! Looks at the database and Kafka as a start would, changes nothing, and goes on past each problem that it finds.

mod kafka;
pub mod migration;
mod provision;
mod registry;
mod secrets;
pub mod starter;
mod target;

use rustix::fs::{Access, access};

use crate::cancel::Cancel;
use crate::config::Settings;
use crate::error::Result;
use crate::publish::absent_columns;
use crate::reader::{self, Checked};

pub use crate::model::{Finding, Findings, Severity};
pub use provision::Provision;
pub use target::kafka_rights;

/// What the database's administrator has to run.
pub fn script(settings: &Settings) -> Result<String> {
    match settings.target {
        Some(_) => target::script(settings),
        None => reader::source(&settings.reader).setup_script(settings),
    }
}

const AREAS: [&str; 8] = ["settings", "server", "rights", "tables", "slot", "checkpoint", "kafka", "registry"];

/// `unused` are the warnings about the keys of a foreign file.
pub fn run(settings: &Settings, unused: &[String]) -> Findings {
    let (mut findings, cancel) = (Findings::default(), Cancel::default());
    let role = if settings.target.is_some() { "target" } else { "publisher" };
    findings.about("settings").ok(format!("{role} {}", settings.name));
    unused
        .iter()
        .for_each(|line| findings.warning(line, "correct or remove it; `cdcPublisher config` lists every key"));
    state_folder(settings, &mut findings);
    match settings.target {
        Some(_) => target::check(settings, &cancel, &mut findings),
        None => publisher(settings, &cancel, &mut findings),
    }
    // What is said of an area that is in order may be untrue of one that is not.
    let failed: Vec<_> = AREAS.into_iter().filter(|area| findings.has_error(area)).collect();
    findings.list.retain(|finding| finding.severity != Severity::Ok || !failed.contains(&finding.area));
    findings.list.sort_by_key(|finding| (AREAS.iter().position(|area| *area == finding.area), finding.severity));
    findings
}

fn publisher(settings: &Settings, cancel: &Cancel, findings: &mut Findings) {
    let database = reader::source(&settings.reader).check(settings, cancel, findings).unwrap_or_default();
    if !database.tables.is_empty() {
        let idle = settings.idle_blocks(database.tables.iter().map(|table| &table.name));
        let absent = absent_columns(database.tables.iter(), settings);
        idle.into_iter().chain(absent).for_each(|error| findings.about("tables").add(Severity::Warning, error));
    }
    kafka::check(settings, &database, cancel, findings);
    registry::check(settings, &database, cancel, findings);
}

/// Only a warning, since the publisher may run as another user.
fn state_folder(settings: &Settings, findings: &mut Findings) {
    let dir = settings.state_dir();
    let nearest = dir.ancestors().find(|folder| folder.exists());
    if !nearest.is_some_and(|folder| folder.is_dir() && access(folder, Access::WRITE_OK).is_ok()) {
        findings
            .warning(format!("this user cannot write to {}", dir.display()), "set checkpoint.dir, or change its owner");
    }
}
