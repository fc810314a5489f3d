//! What became of each key of the foreign files. It holds no value, so no secret.

use std::fmt;

use serde::Serialize;

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Ignoring the key would change the data, so nothing starts.
    Refused,
    /// The vendor's product would not start without the key either.
    Missing,
    /// It has no effect, and its user may miss that: an unknown key, or a feature that is not here.
    Warning,
    NoEffect,
    Honoured,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub key: String,
    pub origin: String,
    pub verdict: Verdict,
    /// The settings that an honoured key became, or else the reason.
    pub note: String,
    #[serde(skip)]
    pub fix: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub product: &'static str,
    pub keys: Vec<Finding>,
}

impl Report {
    /// Names every refused key at once, so that one round of editing is enough.
    pub fn check(&self) -> Result<()> {
        let mut refused = self.keys.iter().filter(|finding| finding.verdict <= Verdict::Missing);
        let Some(last) = refused.next_back() else { return Ok(()) };
        let earlier: String = refused.map(|finding| format!("{finding}\n  fix: {}\nerror: ", finding.fix)).collect();
        Err(Error::settings(format!("{earlier}{last}"), &last.fix))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Refused => "is refused: ",
            Verdict::Missing => "is not set",
            Verdict::Warning | Verdict::NoEffect => "has no effect: ",
            Verdict::Honoured => "is honoured: ",
        };
        let line = format!("{}: {} {verdict}{}", self.origin, self.key, self.note);
        f.write_str(&line.replace(char::is_control, " "))
    }
}

/// As comments of TOML.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Translated from the settings of {}.", self.product)?;
        for group in self.keys.chunk_by(|a, b| a.verdict == b.verdict) {
            writeln!(f, "#")?;
            let mark = if group[0].verdict == Verdict::Warning { "warning: " } else { "" };
            group.iter().try_for_each(|finding| writeln!(f, "# {mark}{finding}"))?;
        }
        Ok(())
    }
}
