//! Results go to standard output, and questions to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;

use crate::error::{Error, Kind, Result};

/// Prints a line. If nobody reads any more, the error is one that ends the command quietly.
pub fn print(text: impl Display) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(format!("{text}\n").as_bytes()).and_then(|()| out.flush()).map_err(write_failed)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value).map_err(|error| write_failed(error.into()))?)
}

/// Prints a line that is no result.
pub fn remark(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// For a command that writes to standard output by itself.
pub fn write_failed(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::BrokenPipe => closed_pipe(),
        _ => Error::new(Kind::Stop, format!("cannot write the output: {error}")),
    }
}

pub fn closed_pipe() -> Error {
    Error::new(Kind::Cancelled, "the output was closed")
}

/// Succeeds if the user has passed `--yes`, or says yes now. `question` says what would be lost.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::settings(
            format!("there is no terminal on which to ask: {question}"),
            "pass --yes to agree",
        ));
    }
    match ask(&format!("{question} [y/N]"))?.to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(Kind::Stop, "not confirmed, so nothing was changed")),
    }
}

pub fn ask(question: &str) -> Result<String> {
    let _ = write!(io::stderr(), "{question} ");
    let mut answer = String::new();
    io::stdin()
        .read_line(&mut answer)
        .map_err(|error| Error::new(Kind::Stop, format!("cannot read the answer: {error}")))?;
    Ok(answer.trim().to_owned())
}
