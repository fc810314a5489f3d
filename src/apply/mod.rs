//! The target's job: it reads topics, and writes their changes into a database or a lake.

mod attempt;
mod binding;
mod database;
mod fitting;
mod group;
mod job;
#[cfg(feature = "lake")]
mod lake;
mod mapping;
mod notices;
mod refusal;
mod stopped;
mod tables;

pub use binding::Binding;
pub use fitting::{Fitting, Need};
pub use job::Applier;
pub use mapping::Mapping;
pub use stopped::{Stopped, advance_sequences, require_state};

use crate::cancel::Cancel;
use crate::config::{Settings, Target};
use crate::error::{Error, Result};
use crate::target::{self, Stored};

/// The `[target]` section, for a command that needs one.
pub fn section(settings: &Settings) -> Result<&Target> {
    settings.target.as_ref().ok_or_else(|| {
        Error::settings(
            "these settings describe a publisher, and this needs a target",
            "name the target's file with --config",
        )
    })
}

/// For reading, also while an instance runs.
pub fn stored(settings: &Settings, cancel: &Cancel) -> Result<Box<dyn Stored>> {
    target::stored(settings, section(settings)?, cancel, false)
}
