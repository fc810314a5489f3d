//! Where the log goes, and in what form.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indicatif::MultiProgress;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::{FormatFields, debug_fn};
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use crate::config::{Instance, Log, LogFormat, LogLevel};
use crate::error::{Error, Result};
use crate::stats::units::printable;

/// For the commands that do one thing and end.
pub fn for_command() {
    let log = tracing_subscriber::fmt().with_env_filter(filter(LogLevel::Info)).log_internal_errors(false);
    log.with_writer(io::stderr).with_ansi(colours()).with_target(false).without_time().fmt_fields(one_line()).init();
}

/// Logs to standard error, above the progress bars that it returns.
pub fn to_stderr(log: &Log) -> MultiProgress {
    let bars = MultiProgress::new();
    let above = AboveBars(bars.clone());
    install(log, BoxMakeWriter::new(Mutex::new(above)), colours());
    bars
}

/// Logs to rotating files. Standard error follows them, so that the last words of a crash are there too.
pub fn to_file(instance: &Instance) -> Result<()> {
    let ((path, file), log) = (open_file(instance)?, &instance.log);
    let rotating = Rotating { path, file, max_size: log.max_size, keep: log.keep };
    install(log, BoxMakeWriter::new(Mutex::new(rotating)), false);
    Ok(())
}

pub fn open_file(instance: &Instance) -> Result<(PathBuf, File)> {
    let path = file_path(instance);
    let file = fs::create_dir_all(&instance.log.dir).and_then(|()| open(&path)).map_err(|error| {
        Error::stop(format!("cannot write {}: {error}", path.display()), "set log.dir to a folder that can be written")
    })?;
    Ok((path, file))
}

pub fn file_path(instance: &Instance) -> PathBuf {
    instance.log.dir.join(instance.log.file.clone().unwrap_or_else(|| format!("{}.log", instance.name).into()))
}

fn install(log: &Log, writer: BoxMakeWriter, colours: bool) {
    let lines = tracing_subscriber::fmt().with_env_filter(filter(log.level)).log_internal_errors(false);
    let lines = lines.with_writer(writer).with_target(false);
    match log.format {
        LogFormat::Text => lines.with_ansi(colours).fmt_fields(one_line()).init(),
        LogFormat::Json => lines.json().flatten_event(true).init(),
    }
}

/// Escapes control characters, so that a name with a line break cannot forge an entry. Only a field named `lines` is
/// written as it is.
fn one_line() -> impl for<'a> FormatFields<'a> + Send + Sync + 'static {
    debug_fn(|out, field, value| match field.name() {
        "message" => out.write_str(&printable(&format!("{value:?}"))),
        "lines" => write!(out, "\n{value:?}"),
        name if name.starts_with("log.") => Ok(()),
        name => write!(out, " {name}={}", printable(&format!("{value:?}"))),
    })
}

/// Libraries log only warnings, because their debug lines can hold secrets. The warnings of an ODBC driver can quote a row.
fn filter(level: LogLevel) -> EnvFilter {
    let own = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Trace => LevelFilter::TRACE,
    };
    EnvFilter::new(format!("{},odbc_api=off,{}={own}", own.min(LevelFilter::WARN), env!("CARGO_CRATE_NAME")))
}

fn colours() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

struct AboveBars(MultiProgress);

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `shop.log` is the newest, then `shop.log.1`, and so on.
struct Rotating {
    path: PathBuf,
    file: File,
    max_size: u64,
    keep: usize,
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(path)?;
    rustix::stdio::dup2_stderr(&file)?;
    Ok(file)
}

impl Rotating {
    fn numbered(&self, number: usize) -> PathBuf {
        let mut path = self.path.clone();
        if number > 0 {
            path.as_mut_os_string().push(format!(".{number}"));
        }
        path
    }

    fn rotate(&mut self) -> io::Result<()> {
        // Some of these files do not exist yet.
        let _ = fs::remove_file(self.numbered(self.keep));
        for number in (0..self.keep).rev() {
            let _ = fs::rename(self.numbered(number), self.numbered(number + 1));
        }
        self.file = open(&self.path)?;
        Ok(())
    }
}

impl Write for Rotating {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let size = self.file.metadata()?.len();
        if size > 0 && size + line.len() as u64 > self.max_size {
            // If no new file can be made, the line is better kept in the full one than lost.
            let _ = self.rotate();
        }
        self.file.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
