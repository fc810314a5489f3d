//! What a source needs beside the cursor to go on. Only the source that wrote a token can read it.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::LogOffset;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ResumeToken(serde_json::Value);

impl ResumeToken {
    pub fn new(contents: &impl Serialize) -> Self {
        Self(serde_json::to_value(contents).expect("a token's maps have keys that JSON takes"))
    }

    /// None if the token has another form.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        T::deserialize(&self.0).ok()
    }
}

/// How far a server's log is published.
pub struct LogPlace {
    /// The one server whose offsets compare with `offset`. None if those of all the source's servers do.
    pub server: Option<String>,
    pub offset: LogOffset,
    /// For people.
    pub text: String,
}

/// What a source tells others of its tokens. The defaults are those of a source that has none.
pub trait TokenFormat: Sync {
    fn place(&self, _: &ResumeToken) -> Option<LogPlace> {
        None
    }

    /// For people: the place of a checkpoint that has no token.
    fn name(&self, offset: LogOffset) -> String {
        offset.to_string()
    }

    /// A form of bounded size, for a message header that has no room for the whole token.
    fn shorten(&self, token: &ResumeToken) -> Option<ResumeToken> {
        Some(token.clone())
    }
}

/// The format of a source whose cursor is all that it needs.
pub struct NoToken;

impl TokenFormat for NoToken {}
