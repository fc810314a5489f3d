//! Lets one instance write, and the others wait. It is a file in the lake, which its holder keeps changing.
//!
//! No promise rests on it or on a clock: an instance that has lost it without knowing fails at its next conditional commit.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::state::{self, numbered};
use super::store::{self, Store};
use crate::cancel::{Cancel, locked};
use crate::config::{Settings, Target};
use crate::error::{Error, Kind, Result};
use crate::target::LeaderLock;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const EXPIRY: Duration = Duration::from_secs(8);
const COMMIT_REQUEST: &str = "commit";

/// The number of the lease that this process has held last, or zero. A later one in its name is of a machine that has the same name.
static LAST_HELD: AtomicU64 = AtomicU64::new(0);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Claim {
    /// The host, and the folder whose lock the holder has there. None once it has let go.
    holder: Option<String>,
    beat: u64,
}

pub struct Lease {
    held: Arc<Held>,
    released: Cancel,
    keeper: Option<JoinHandle<()>>,
}

struct Held {
    store: Arc<dyn Store>,
    folder: String,
    number: u64,
    guarded: Mutex<Cancel>,
    is_commit_requested: AtomicBool,
}

fn folder(name: &str) -> String {
    format!("{}/lease", state::folder(name))
}

pub fn request_commit(store: &dyn Store, name: &str) -> Result<()> {
    store.put(&format!("{}/{COMMIT_REQUEST}", folder(name)), "".into())
}

fn bytes(claim: &Claim) -> bytes::Bytes {
    serde_json::to_vec(claim).expect("it has no map").into()
}

fn list(store: &dyn Store, folder: &str) -> Result<Vec<u64>> {
    Ok(state::numbers(store.list(folder)?.iter().map(|file| file.path.as_str())))
}

impl Lease {
    pub fn take(
        settings: &Settings,
        target: &Target,
        cancel: &Cancel,
        busy: &mut dyn FnMut(Duration) -> Result<()>,
        answered: Box<dyn Fn() + Send>,
    ) -> Result<Self> {
        let (store, folder) = (store::open(target, &settings.folder, cancel)?, folder(&settings.name));
        let here = std::path::absolute(settings.state_dir()).unwrap_or_default();
        let me = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), here.display());
        let (began, mut seen, mut is_alive) = (Instant::now(), None::<(u64, Claim, Instant)>, false);
        let mine = Claim { holder: Some(me), beat: 0 };
        let (number, earlier) = loop {
            let earlier = list(&*store, &folder)?;
            let last = earlier.last().copied().unwrap_or(0);
            let claim = store.read(&numbered(&folder, last))?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let claim: Claim = claim.unwrap_or_default();
            answered();
            is_alive |= seen.take_if(|(number, known, _)| (*number, &*known) != (last, &claim)).is_some();
            let (_, claim, since) = seen.get_or_insert((last, claim, Instant::now()));
            let is_dead = claim.holder == mine.holder && [0, last].contains(&LAST_HELD.load(Relaxed));
            if (claim.holder.is_none() || is_dead || since.elapsed() > EXPIRY)
                && store.create(&numbered(&folder, last + 1), bytes(&mine))?
                && list(&*store, &folder)?.last() == Some(&(last + 1))
            {
                break (last + 1, earlier);
            }
            // Nobody is told to give up for a holder that may have died.
            busy(if is_alive { began.elapsed() } else { began.elapsed().min(Duration::from_secs(1)) })?;
            cancel.sleep(LOOK_EVERY)?;
        };
        LAST_HELD.store(number, Relaxed);
        store.delete(&Vec::from_iter(earlier.iter().rev().skip(1).map(|&old| numbered(&folder, old))))?;
        // The lease outlives the attempt that has taken it.
        let (released, store) = (Cancel::default(), store::open(target, &settings.folder, &Cancel::default())?);
        let held =
            Arc::new(Held { store, folder, number, guarded: cancel.clone().into(), is_commit_requested: false.into() });
        let (kept, until) = (held.clone(), released.clone());
        Ok(Self { held, released, keeper: Some(thread::spawn(move || kept.keep(mine, &until, &*answered))) })
    }
}

impl Held {
    fn look(&self) -> Result<()> {
        let files = self.store.list(&self.folder)?;
        if state::numbers(files.iter().map(|file| file.path.as_str())).last() > Some(&self.number) {
            return Err(state::overtaken());
        }
        if let Some(request) = files.into_iter().find(|file| file.path.ends_with(COMMIT_REQUEST)) {
            self.store.delete(&[request.path])?;
            self.is_commit_requested.store(true, Relaxed);
        }
        Ok(())
    }

    fn keep(&self, mut claim: Claim, released: &Cancel, answered: &dyn Fn()) {
        let (path, mut renewed_at) = (numbered(&self.folder, self.number), Instant::now());
        // Each request to a server may be paid for.
        let pause = if self.store.root().starts_with("file:") { LOOK_EVERY / 2 } else { RENEW_EVERY / 2 };
        while released.sleep(pause).is_ok() {
            match self.look() {
                Err(error @ Error { kind: Kind::Cancelled, .. }) => return locked(&self.guarded).fail(error),
                Err(_) => {}
                Ok(()) if renewed_at.elapsed() < RENEW_EVERY => {}
                Ok(()) => {
                    (claim.beat, renewed_at) = (claim.beat + 1, Instant::now());
                    self.store.put(&path, bytes(&claim)).iter().for_each(|()| answered());
                }
            }
        }
        if self.store.exists(&path) == Ok(true) {
            let _ = self.store.put(&path, bytes(&Claim::default()));
        }
    }
}

impl LeaderLock for Lease {
    fn guard(&self, cancel: &Cancel) -> Result<()> {
        *locked(&self.held.guarded) = cancel.clone();
        self.held.look()
    }

    fn take_commit_request(&self) -> bool {
        self.held.is_commit_requested.swap(false, Relaxed)
    }
}

impl Drop for Lease {
    /// A store that does not answer holds up no exit: the lease then expires.
    fn drop(&mut self) {
        self.released.cancel();
        let (keeper, deadline) = (self.keeper.take(), Instant::now() + RENEW_EVERY);
        while keeper.as_ref().is_some_and(|keeper| !keeper.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
