//! `stop`: asks the running publisher to end, and waits until it has.

use std::time::{Duration, Instant};

use super::{Exit, terminal};
use crate::cancel::TICK;
use crate::config::Source;
use crate::control::{self, Lock, Request, StopMark};
use crate::error::Result;

const USUAL_TIMEOUT: Duration = Duration::from_secs(90);
/// From its last answer to its exit, a publisher only closes its sockets.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// First publish all that the database has committed by now
    #[arg(long)]
    drain: bool,

    /// Fail if it has not ended by then; it still goes on stopping [default: 90s, or no limit with --drain]
    #[arg(long, value_name = "TIME", value_parser = super::duration)]
    timeout: Option<Duration>,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let instance = control::find(source)?;
    let (name, dir) = (&instance.name, &instance.state_dir);
    // A full disk must not keep anyone from stopping the publisher.
    let marked = StopMark::of(dir).set();
    let holder = Lock::holder(dir)?;
    let timeout = args.timeout.or((!args.drain).then_some(USUAL_TIMEOUT));
    match control::ask::<Option<String>>(dir, &Request::Stop { drain: args.drain }, timeout)? {
        None if args.drain => {
            let cause = format!("{name} is not running, so nothing was drained");
            return Err(crate::error::Error::stop(cause, "run `cdcPublisher start --until-caught-up`"));
        }
        None => terminal::print(format_args!("{name} is not running"))?,
        Some(farewell) => {
            let answered = Instant::now();
            while holder.is_some() && Lock::holder(dir)? == holder && answered.elapsed() < EXIT_TIMEOUT {
                std::thread::sleep(TICK / 10);
            }
            terminal::print(format_args!("{name} has stopped"))?;
            farewell.map_or(Ok(()), terminal::print)?;
        }
    }
    marked.map_err(|error| error.context("`start --ensure` would start it again"))?;
    Ok(Exit::DONE)
}
