//! The first SIGTERM or Ctrl-C asks for a clean end, and the second ends the process at once.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cancel::Cancel;
use crate::error::{Error, Kind, Result};

pub fn on_signal(end: impl FnOnce() + Send + 'static) -> Result<()> {
    on_any_of(&[SIGINT, SIGTERM], end)
}

fn on_any_of(numbers: &[i32], end: impl FnOnce() + Send + 'static) -> Result<()> {
    let mut signals =
        Signals::new(numbers).map_err(|error| Error::new(Kind::Stop, format!("cannot handle signals: {error}")))?;
    std::thread::spawn(move || {
        let mut received = signals.forever();
        received.next();
        end();
        if let Some(signal) = received.next() {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

pub fn cancel_on_signal() -> Result<Cancel> {
    cancel_on_any_of(&[SIGINT, SIGTERM])
}

/// This overrides `nohup`, so it is only for commands that someone watches.
pub fn cancel_on_signal_or_hangup() -> Result<Cancel> {
    cancel_on_any_of(&[SIGHUP, SIGINT, SIGTERM])
}

fn cancel_on_any_of(numbers: &[i32]) -> Result<Cancel> {
    let cancel = Cancel::default();
    let raised = cancel.clone();
    on_any_of(numbers, move || raised.cancel())?;
    Ok(cancel)
}
