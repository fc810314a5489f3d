//! The command line. Each command has a file, with its `Args` and its `run`.

mod acknowledge;
mod check;
mod checkpoint;
mod checkpoint_of_target;
mod config;
mod consume;
mod explain;
mod init;
mod manual;
mod migration;
mod registry;
mod restart;
mod schema;
mod sequences;
mod snapshot;
mod start;
mod stats;
mod status;
mod stop;
mod tables;
mod tail;
mod teardown;
mod verify;

mod daemon;
mod logging;
mod progress;
mod report;
mod responder;
mod shell;
mod signals;
mod stand_in;
mod terminal;

use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Source;
use crate::error::Result;

/// Publishes a database's change log to Kafka, exactly once, and writes those topics into other databases
#[derive(Parser)]
#[command(name = "cdcPublisher", version, max_term_width = 110)]
#[command(
    after_help = "Exit codes: 0 done, 1 failed, 2 wrong usage or settings. `status` and `verify` have their own."
)]
struct Cli {
    /// The settings file
    #[arg(short, long, global = true, value_name = "PATH", default_value = "conf/cdcPublisher.toml")]
    #[arg(help_heading = "Settings")]
    config: PathBuf,

    /// Override a setting, as in --set reader.mode=realtime
    #[arg(id = "set", long, global = true, value_name = "KEY=VALUE", help_heading = "Settings")]
    _set: Vec<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Look at a database, and write a first settings file
    Init(init::Args),
    /// Find every problem of the settings, the database and Kafka, and change nothing
    Check(check::Args),
    /// Print a database's changes as they happen, with no Kafka
    Tail(tail::Args),
    /// Publish, or write a target, in the foreground or as a daemon
    Start(start::Args),
    /// End the running publisher cleanly, and wait for that
    Stop(stop::Args),
    /// Put the saved settings into force in the running publisher or target
    Restart(restart::Args),
    /// Say in one line how the publisher is, with a monitoring plug-in's exit code
    Status(status::Args),
    /// Report what the running publisher has published, and how far behind it is
    Stats(stats::Args),
    /// List the warnings, or have `status` pass over some for a time
    Acknowledge(acknowledge::Args),
    /// List every table, with its topic, state, counts and last audit, or why it is left out
    Tables(tables::Args),
    /// Say where a row is: in its table, in its topic and in a target
    Explain(explain::Args),
    /// Print published messages, decoded, a JSON object a line
    Consume(consume::Args),
    /// Copy tables again while the stream goes on
    Snapshot(snapshot::Args),
    /// Compare topics, or a target, with the tables while the application writes, and repair them
    Verify(verify::Args),
    /// Move a target's sequences past the copied keys, so that it can take over from the source
    Sequences(sequences::Args),
    /// Print the Avro schemas of the published tables
    Schema(schema::Args),
    /// Serve the built-in schema registry alone
    Registry(registry::Args),
    /// Print the settings in force, and where each came from
    Config(config::Args),
    /// Show or move the restart point
    Checkpoint(checkpoint::Args),
    /// Drop the slot, the publications that the publisher made, and the checkpoint
    Teardown(teardown::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionArgs),
    /// Print the manual page
    Man(manual::ManArgs),
}

/// The process's exit code.
pub struct Exit(pub u8);

impl Exit {
    const DONE: Self = Self(0);
    const FAILED: Self = Self(1);
}

pub fn main() -> Exit {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // To a monitoring system, the usual 2 would mean that the publisher is down.
        Err(error) if error.use_stderr() && command_name().as_deref() == Some("status") => {
            let _ = error.print();
            return Exit(status::UNKNOWN);
        }
        Err(error) => error.exit(),
    };
    match run(&Source { path: cli.config, overrides: overrides() }, cli.command) {
        Ok(code) => code,
        Err(error) if error == terminal::closed_pipe() => Exit::DONE,
        Err(error) => {
            terminal::remark(format_args!("error: {error}"));
            Exit(error.exit_code())
        }
    }
}

fn command_name() -> Option<String> {
    Cli::command().ignore_errors(true).try_get_matches().ok()?.subcommand_name().map(str::to_owned)
}

/// Of a global option that stands both before and after the command's name, clap keeps only the later values.
fn overrides() -> Vec<String> {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut all = Vec::new();
    while let Some(word) = words.next().filter(|word| word != "--") {
        match word.strip_prefix("--set=") {
            Some(value) => all.push(value.to_owned()),
            None if word == "--set" => all.extend(words.next()),
            None => {}
        }
    }
    all
}

fn run(source: &Source, command: Command) -> Result<Exit> {
    if !matches!(command, Command::Start(_)) {
        logging::for_command();
    }
    match command {
        Command::Init(args) => init::run(source, args),
        Command::Check(args) => check::run(source, args),
        Command::Tail(args) => tail::run(source, args),
        Command::Start(args) => start::run(source, args),
        Command::Stop(args) => stop::run(source, args),
        Command::Restart(args) => restart::run(source, args),
        Command::Acknowledge(args) => acknowledge::run(source, args),
        Command::Tables(args) => tables::run(source, args),
        Command::Explain(args) => explain::run(source, args),
        Command::Status(args) => status::run(source, args),
        Command::Stats(args) => stats::run(source, args),
        Command::Consume(args) => consume::run(source, args),
        Command::Snapshot(args) => snapshot::run(source, args),
        Command::Verify(args) => verify::run(source, args),
        Command::Sequences(args) => sequences::run(source, args),
        Command::Schema(args) => schema::run(source, args),
        Command::Registry(args) => registry::run(source, args),
        Command::Config(args) => config::run(source, args),
        Command::Checkpoint(args) => checkpoint::run(source, args),
        Command::Teardown(args) => teardown::run(source, args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text.trim()).ok().filter(|time| !time.is_zero());
    time.ok_or("write a time above zero, with its unit: 500ms, 30s, 5m")
}
