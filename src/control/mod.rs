//! How commands find and reach the publisher that runs in a state folder: a lock, a socket, and marks of how it ended.

mod acknowledged;
mod failure;
mod lock;
mod running;
mod socket;

use serde::{Deserialize, Serialize};

pub use acknowledged::AcknowledgedFile;
pub use failure::LastFailure;
pub use lock::{Lock, StopMark};
pub use running::{announce, find, started_from};
pub use socket::{Server, ask, other_version};

use crate::error::{Error, Kind};

/// What a command can ask of a running service. `cli::shell` answers each.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// Answered with a `stats::View`.
    Stats,
    /// Answered, once publishing has ended, with what there is to say about the slot (an `Option<String>`).
    Stop { drain: bool },
    /// Answered once the saved settings have been found fit, and the instance has begun to stop.
    Restart { force: bool },
    /// Answered with those in force, as `config --json` prints them.
    Settings,
    /// Takes the ids of warnings. Without `until` they count again.
    Acknowledge { ids: Vec<String>, until: Option<jiff::Timestamp> },
    /// One of the job's own requests.
    #[serde(rename = "wish")]
    Job(serde_json::Value),
}

impl Request {
    pub fn for_job(request: &impl Serialize) -> Self {
        Self::Job(serde_json::json!(request))
    }
}

/// An error on its way from a publisher to the command that waits for it.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    settings: bool,
    cause: String,
    fix: Option<String>,
}

impl From<Error> for Fault {
    fn from(Error { kind, cause, fix }: Error) -> Self {
        Self { settings: kind == Kind::Settings, cause, fix }
    }
}

impl From<Fault> for Error {
    fn from(Fault { settings, cause, fix }: Fault) -> Self {
        Self { kind: if settings { Kind::Settings } else { Kind::Stop }, cause, fix }
    }
}
