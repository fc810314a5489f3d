//! `init`: writes a first settings file.

use std::fs::{self, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Exit, terminal};
use crate::check::starter::{InitOptions, Starter};
use crate::config::{Settings, Source};
use crate::error::{Error, Result};
use crate::reader;
use crate::stats::units::{printable, several};
use crate::target::in_own_words;

const USUAL_BROKER: &str = "localhost:9092";

#[derive(clap::Args)]
pub struct Args {
    /// The database, as in postgres://cdc@db/shop
    #[arg(long)]
    url: Option<String>,

    /// Write a target's file instead: the database or the lake to write, as in postgres://etl@dw/analytics or file:///data/lake
    #[arg(long, value_name = "URL", conflicts_with_all = ["url", "tables"])]
    target: Option<String>,

    /// The topics that the target reads, with * [default: those of the cluster's one publisher]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', requires = "target")]
    topics: Vec<String>,

    /// Some of Kafka's brokers [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    brokers: Vec<String>,

    /// Names the slot and the topics [default: from the database's name]
    #[arg(long)]
    name: Option<String>,

    /// The tables to publish, as schema.table with * [default: all]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tables: Vec<String>,

    /// Poll the tables with SELECT, in place of reading the log
    #[arg(long, conflicts_with = "target")]
    poll: bool,

    /// Replace the settings file if there is one
    #[arg(long)]
    force: bool,

    /// Print the settings, and write no file
    #[arg(long, conflicts_with = "force")]
    print: bool,
}

pub fn run(source: &Source, args: Args) -> Result<Exit> {
    let path = &source.path;
    if !args.print && !args.force && path.exists() {
        return Err(Error::settings(
            format!("{} exists already", path.display()),
            "pass --force, or another --config PATH",
        ));
    }
    let (print, is_target) = (args.print, args.target.is_some());
    let options = options(source, args)?;
    let starter = if is_target {
        options.scan_for_target(&source.load_text(&options.target_draft())?).map_err(in_own_words)?
    } else {
        let draft = source.load_text(&options.draft())?;
        options.scan(&draft).map_err(|error| with_grants(error, &draft))?
    };
    if print {
        terminal::print(&starter.text)?;
        return Ok(Exit::DONE);
    }
    write(path, &starter).map_err(|error| {
        Error::stop(format!("cannot write {}: {error}", path.display()), "choose another place with --config PATH")
    })?;
    let left_out = if starter.left_out > 0 {
        format!(", and {} left out (the file says why)", starter.left_out)
    } else {
        String::new()
    };
    let (noun, verb) = if is_target { ("topic", "apply") } else { ("table", "publish") };
    terminal::print(format_args!(
        "wrote {}: {} to {verb}{left_out}",
        path.display(),
        several(starter.published, noun)
    ))?;
    if !starter.secrets.is_empty() {
        const NAMED: usize = 10;
        let more =
            starter.secrets.len().checked_sub(NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
        let names: Vec<_> = starter.secrets.iter().take(NAMED).cloned().chain(more).collect();
        terminal::print(format_args!("look secret, and would be published: {}", printable(&names.join(", "))))?;
        terminal::print("  the end of the file has the `exclude_columns` rules that hide them, as comments")?;
    }
    terminal::print("next: `cdcPublisher check`, then `cdcPublisher start`")?;
    Ok(Exit::DONE)
}

/// `check --sql` needs the file that is still to be written, so a cure that names it is given as statements.
fn with_grants(error: Error, draft: &Settings) -> Error {
    if !error.fix.as_ref().is_some_and(|fix| fix.contains("check --sql")) {
        return error;
    }
    match reader::source(&draft.reader).grants(draft) {
        Some(script) => {
            let statements = script.lines().skip(1).filter(|line| !line.is_empty());
            let statements: String = statements.map(|line| format!("\n    {line}")).collect();
            error
                .with_fix(format!("have the database's administrator run this, and then run `init` again:{statements}"))
        }
        None => error.with_fix("have the database's administrator let this account connect and read the tables"),
    }
}

fn options(
    source: &Source,
    Args { url, target, mut brokers, name, tables, topics, poll, .. }: Args,
) -> Result<InitOptions> {
    if !source.overrides.is_empty() {
        return Err(Error::settings(
            "`init` does not write --set into the file",
            "use --url, --brokers, --name and --tables",
        ));
    }
    let url = match url.or(target) {
        Some(url) => url,
        None if io::stdin().is_terminal() => {
            let url = terminal::ask("The database (postgres://user@host/database):")?;
            if brokers.is_empty() {
                brokers =
                    terminal::ask(&format!("Kafka's brokers [{USUAL_BROKER}]:"))?.split(',').map(Into::into).collect();
            }
            url
        }
        None => {
            return Err(Error::settings(
                "`init` needs a database to look at",
                "pass --url postgres://user@host/database",
            ));
        }
    };
    let tidy =
        |texts: Vec<String>| texts.iter().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).collect();
    let polls = poll || url.trim().to_lowercase().starts_with("odbc:");
    let mut options = InitOptions {
        name,
        polls,
        url: url.trim().into(),
        brokers: tidy(brokers),
        tables: tidy([tables, topics].concat()),
    };
    if options.brokers.is_empty() {
        options.brokers.push(USUAL_BROKER.into());
    }
    Ok(options)
}

/// Through a new file, so that a password never lands in an old one that others can read.
fn write(path: &Path, starter: &Starter) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mode = Permissions::from_mode(if starter.has_password { 0o600 } else { 0o666 });
    let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    writeln!(file, "{}", starter.text)?;
    file.persist(&path)?;
    Ok(())
}
