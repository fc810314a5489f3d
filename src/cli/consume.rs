//! `consume`: prints published messages, decoded.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Exit, signals, terminal};
use crate::checkpoint::Store;
use crate::config::{Pattern, Source};
use crate::consumer::{self, Decoder, Filter, KeyQuery, ReadEvent, Selection};
use crate::error::{Error, Kind, Result};
use crate::formatter;
use crate::kafka::{Cluster, Place};
use crate::publish::choose;
use crate::registry::Registry;

#[derive(clap::Args)]
pub struct Args {
    /// Topics, in which * stands for any text [default: what this publisher wrote]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,

    /// earliest, latest (which implies --follow), a time such as 2025-03-01T12:00Z, or an age such as 10m
    #[arg(long, value_name = "WHEN", default_value = "earliest")]
    from: Place,

    /// Stop before the first message of this time or age
    #[arg(long, value_name = "WHEN", conflicts_with = "follow")]
    until: Option<Place>,

    /// Only this row's messages: 7, id=7 or '{"id":7}'; once for each column of the key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Vec<String>,

    /// Only this table's messages, as schema.table, in which * stands for any text
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<Pattern>,

    /// Wait for new messages and new topics
    #[arg(short, long)]
    follow: bool,

    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "COUNT")]
    max: Option<u64>,

    /// Changes nothing: the output is always JSON
    #[arg(long, hide = true)]
    json: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let settings = source.load()?;
    let cluster = Cluster::new(settings.for_kafka(), signals::cancel_on_signal()?)?;
    let mut decoder = Decoder::new(Registry::open(&settings.registry, &settings.retry, &cluster)?);
    let saved =
        (!args.tables.is_empty() && settings.target.is_none()).then(|| Store::peek(settings.for_store(), &cluster));
    let (states, forgotten) = saved.transpose()?.flatten().map(|it| (it.tables, it.forgotten)).unwrap_or_default();
    let follow = args.follow || (args.from == Place::Latest && args.until.is_none());
    let may_mean_forgotten = |pattern: &&Pattern| match pattern.as_name().filter(|_| pattern.is_one_table()) {
        Some(name) => forgotten.may_contain(&name),
        None => !forgotten.is_empty(),
    };
    let remembered: Vec<_> = args.tables.iter().filter(|it| !may_mean_forgotten(it)).cloned().collect();
    let knows_topics = !follow && remembered.len() == args.tables.len();
    if !states.is_empty() && !follow {
        choose(&remembered, states.keys().cloned().collect())?;
    }
    let mut filter = Filter::new((!args.key.is_empty()).then_some(KeyQuery(args.key)), args.tables, &states);
    let is_shared = |name| formatter::is_shared_topic(&settings.table(name).topic, &settings.for_formatter());
    let sharing = states.iter().filter(|(name, _)| !forgotten.is_empty() && is_shared(name));
    filter.share_topics(sharing.flat_map(|(_, state)| &state.placement).flat_map(|it| it.topics.keys()));
    let selection = if args.topics.is_empty() && settings.target.is_some() {
        return Err(Error::settings("a target publishes nothing", "name the topics to print"));
    } else if args.topics.is_empty() && knows_topics && !filter.topics().is_empty() {
        Selection::matching(filter.topics())
    } else if args.topics.is_empty() {
        Selection::published_by(settings.for_formatter(), &settings.outbox)
    } else {
        Selection::matching(args.topics)
    };
    let range = (args.from, (!follow).then(|| args.until.unwrap_or(Place::Latest)));
    let mut left = args.max.unwrap_or(u64::MAX);
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let outcome = consumer::walk(&cluster, &selection, range, |step| {
        match step {
            ReadEvent::Started { topics } if follow => {
                terminal::remark(format_args!("following {topics} topic(s), and new ones"))
            }
            ReadEvent::Started { topics: 0 } => terminal::remark(format_args!("{} has no topics yet", settings.name)),
            ReadEvent::Started { .. } => {}
            ReadEvent::Record(record) if !filter.takes(record, &mut decoder)? => {}
            ReadEvent::Record(record) => {
                let written = serde_json::to_writer(&mut out, &decoder.decode(record)?).map_err(io::Error::from);
                written.and_then(|()| out.write_all(b"\n")).map_err(terminal::write_failed)?;
                left -= 1;
            }
            ReadEvent::Pause if output_is_closed() => return Err(terminal::closed_pipe()),
            ReadEvent::Pause => out.flush().map_err(terminal::write_failed)?,
        }
        Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    out.flush().map_err(terminal::write_failed)?;
    if filter.key.is_some() && outcome.is_ok() && left == args.max.unwrap_or(u64::MAX) {
        terminal::remark(
            "no message has this key, as `consume` prints keys; `explain` also finds rows in messages without one",
        );
    }
    match outcome {
        // A signal is the way to end following, but it cuts a bounded read short.
        Err(error) if !(follow && error.kind == Kind::Cancelled) => Err(error),
        _ => Ok(Exit::DONE),
    }
}

/// Without this, `consume --follow | head -1` would last until the next message.
fn output_is_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
