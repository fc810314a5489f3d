//! Decides which parts of the settings may be shown.
//!
//! Only what is known to be harmless is shown, so a secret under a mistyped name, or with characters that should have
//! been escaped, stays hidden too.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::DatabaseKind;
use super::secret::HIDDEN;

/// The connection parameters that hold no secret.
const HARMLESS_PARAMETERS: &str = "host|hostaddr|port|dbname|user|passfile|service|application_name|connect_timeout|\
    sslmode|sslrootcert|sslcert|sslkey|sslcrl|sslsni|channel_binding|target_session_attrs|keepalives\\w*";

/// The last words of the Kafka client settings that hold no secret.
const HARMLESS_PROPERTIES: &str = "acks algorithm bytes codec connection debug enable family id idempotence kbytes keytab \
    level location mechanism mechanisms memory messages method ms name principal protocol protocols rack retries scope \
    size type username verification";

/// Whether an error may quote this value of a key.
pub fn may_quote(key: &str, text: &str) -> bool {
    let secret = ["url", "password", "token", "token_command", "mask_key", "headers", "oauth", "secret"]
        .iter()
        .any(|name| key.ends_with(name));
    !secret && text.len() <= 80 && !text.contains(['@', '=', '$'])
}

pub fn is_harmless_property(key: &str) -> bool {
    HARMLESS_PROPERTIES.split(' ').any(|word| key.rsplit('.').next() == Some(word))
}

/// A URL, or libpq's `key=value` form, without its secrets.
pub fn url(text: &str) -> String {
    if DatabaseKind::of(text) == DatabaseKind::Odbc {
        return connection_string(text);
    }
    static SCHEME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)^[\w+:]+://").unwrap());
    let (login, parameters) = match SCHEME.find(text).map(|scheme| scheme.end()) {
        Some(start) => {
            let colon = text[start..].find(':').map(|colon| start + colon + 1);
            let login = colon.zip(text.rfind('@')).map(|(from, to)| from..to).filter(|range| !range.is_empty());
            let query = text[start..].find(['?', '&', ';', ' ']).map(|mark| start + mark + 1);
            (login, query.and_then(|query| doubtful_parameters(text, query)))
        }
        None => (None, doubtful_parameters(text, 0)),
    };
    let hidden = match (login, parameters) {
        (Some(a), Some(b)) if b.start <= a.end => [Some(a.start.min(b.start)..a.end.max(b.end)), None],
        (login, parameters) => [parameters, login],
    };
    let mut text = text.to_owned();
    hidden.into_iter().flatten().for_each(|range| text.replace_range(range, HIDDEN));
    text
}

/// ODBC's form, up to the first attribute that is not plainly harmless.
fn connection_string(text: &str) -> String {
    static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
        let keys = "dsn|driver|server|servername|host|hostname|port|database|uid|user|cdcdialect";
        Regex::new(&format!(r"(?i)^odbc:(?:\s*(?:{keys})\s*=(?:\{{[\w ./-]*\}}|[\w .,:/\\-]*)(?:;|$))*")).unwrap()
    });
    let (shown, rest) = text.split_at(HARMLESS.find(text).map_or(0, |found| found.end()));
    format!("{shown}{}", if rest.is_empty() { "" } else { HIDDEN })
}

/// From the value of the first parameter that is not plainly harmless to the end of the last such.
fn doubtful_parameters(text: &str, start: usize) -> Option<Range<usize>> {
    static PARAMETERS: LazyLock<Regex> = LazyLock::new(|| {
        let harmless = format!(r"(?:{HARMLESS_PARAMETERS})=[\w.,:/~-]+");
        Regex::new(&format!(r"(?s)^(?:{harmless}(?:[\s&]+|$))*(?:\w+\s*=\s*)?(.*?)(?:[\s&]+{harmless})*$")).unwrap()
    });
    let found = PARAMETERS.captures(&text[start..])?.get(1)?;
    (!found.is_empty()).then(|| start + found.start()..start + found.end())
}
