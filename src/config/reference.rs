//! `${VAR}`, `${file:PATH}` and `${command:...}` in the file's strings.
//!
//! What they give may be a secret, and so may a command's text and its standard error: errors quote none of these.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::text_file;
use crate::error::{Error, Result};

pub const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub struct References<'a> {
    /// Where relative paths begin, and commands run.
    pub base: &'a Path,
    pub variables: &'a BTreeMap<String, OsString>,
    pub command_timeout: Duration,
}

/// What a shell command prints, within the limits of `${command:...}`.
pub fn run_command(command: &str, base: &Path) -> Result<String> {
    References { base, variables: &BTreeMap::new(), command_timeout: COMMAND_TIMEOUT }.run(command)
}

/// Text that expands to `text`.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

pub fn occurs_in(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}

/// Whether the text is one variable or file and nothing else, and so gives no secret away.
pub fn is_only_a_name(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inner.is_some_and(|inner| is_variable(inner) || inner.starts_with("file:") && !inner.contains('}'))
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

impl References<'_> {
    /// What a reference gives is not searched for further references.
    pub fn expand(&self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                text = after;
                continue;
            }
            let end = closing_brace(after).ok_or_else(malformed)?;
            expanded.extend([before, &self.read(after[..end].trim())?]);
            text = &after[end + 1..];
        }
        Ok(expanded + text)
    }

    fn read(&self, reference: &str) -> Result<String> {
        let text = match reference.split_once(':') {
            Some(("file", path)) => {
                text_file::read(&self.base.join(path.trim()), "check the path, and who may read it")?
            }
            Some(("command", command)) => self.run(command)?,
            None if is_variable(reference) => {
                let unusable = |why| {
                    Error::settings(
                        format!("the variable {reference} is {why}"),
                        format!("export {reference}, or keep the value in a file and write ${{file:PATH}}"),
                    )
                };
                let value = self.variables.get(reference).ok_or_else(|| unusable("not set"))?;
                return value.to_str().map(Into::into).ok_or_else(|| unusable("not UTF-8 text"));
            }
            _ => return Err(malformed()),
        };
        Ok(text.trim_end_matches(['\r', '\n']).into())
    }

    fn run(&self, command: &str) -> Result<String> {
        let failed = |why: String| {
            Error::settings(
                format!("its command {why}"),
                format!("run it by hand in {} to see why", self.base.display()),
            )
        };
        let deadline = Instant::now() + self.command_timeout;
        let mut child = Command::new("/bin/sh")
            .args(["-c", command])
            .current_dir(self.base)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|e| failed(format!("could not be started: {e}")))?;
        let stdout = child.stdout.take().expect("it is piped");
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut bytes = vec![];
            sender.send(stdout.take(text_file::LIMIT + 1).read_to_end(&mut bytes).map(|_| bytes)).ok()
        });
        let output = receiver.recv_timeout(self.command_timeout);
        let status = loop {
            match child.try_wait() {
                Ok(None) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                Ok(Some(status)) => break Some(status),
                _ => {
                    child.kill().and_then(|()| child.wait()).ok();
                    break None;
                }
            }
        };
        let (Ok(output), Some(status)) = (output, status) else {
            return Err(failed(format!("did not finish in {}", humantime::format_duration(self.command_timeout))));
        };
        let bytes = output.map_err(|e| failed(format!("could not be read: {e}")))?;
        let text = text_file::decode(&bytes).map_err(|why| failed(format!("gave output that {why}")))?;
        if status.success() { Ok(text) } else { Err(failed(format!("failed ({status})"))) }
    }
}

/// Braces nest, so that a command can hold `awk '{print $1}'`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}

fn malformed() -> Error {
    Error::settings(
        "a ${ begins no ${VAR}, ${file:PATH} or ${command:...}",
        "complete it, or write $${ for a literal ${",
    )
}
