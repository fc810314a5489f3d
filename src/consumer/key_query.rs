//! A row's key as a person writes it: `7`, `id=7`, or `{"id":7}`, with a word for each column. Pure.

use std::borrow::Cow;

use crate::formatter::decode::{Datum, TABLE_IN_KEY, payload};

#[derive(Clone, Debug)]
pub struct KeyQuery(pub Vec<String>);

/// Text without its quotes, and anything else as JSON.
fn plain<'d>(value: &'d Datum<'_>) -> Cow<'d, str> {
    value.text().unwrap_or_else(|| serde_json::to_string(value).unwrap_or_default().into())
}

impl KeyQuery {
    /// What it gives for each of these columns. None if it speaks of others.
    pub fn values(&self, columns: &[&str]) -> Option<Vec<Option<Datum<'_>>>> {
        let place_of = |name: &str| columns.iter().position(|column| *column == name);
        let json =
            self.0.first().filter(|_| self.0.len() == 1).and_then(|word| Datum::from_exact_json(word.as_bytes()));
        let in_json = json.as_ref().and_then(|json| payload(json).fields()).and_then(|fields| {
            let own = fields.iter().filter(|(name, _)| !TABLE_IN_KEY.contains(&&**name));
            own.map(|(name, value)| Some((place_of(name)?, value.clone()))).collect::<Option<Vec<_>>>()
        });
        let named = || {
            let pairs = self.0.iter().map(|word| word.split_once('='));
            pairs.map(|pair| Some((place_of(pair?.0)?, Datum::Text(pair?.1.into())))).collect()
        };
        let in_order = || {
            let words = self.0.iter().map(|word| Datum::Text(word.into()));
            (self.0.len() == columns.len()).then(|| words.enumerate().collect())
        };
        let mut values = vec![None; columns.len()];
        in_json.or_else(named).or_else(in_order)?.into_iter().for_each(|(place, value)| values[place] = Some(value));
        values.iter().any(Option::is_some).then_some(values)
    }

    /// It may leave some of the key's columns open.
    pub fn matches(&self, key: &Datum<'_>) -> bool {
        let Some(fields) = payload(key).fields() else {
            return !key.is_null() && matches!(&self.0[..], [word] if *word == plain(payload(key)));
        };
        let fields: Vec<_> = fields.iter().filter(|(name, _)| !TABLE_IN_KEY.contains(&&**name)).collect();
        let Some(wanted) = self.values(&Vec::from_iter(fields.iter().map(|(name, _)| &**name))) else { return false };
        wanted.iter().zip(fields).all(|(wanted, (_, value))| wanted.as_ref().is_none_or(|it| plain(it) == plain(value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_can_be_written_in_three_ways() {
        let key = Datum::from_json(br#"{"cdc.table":"s.t","a":7,"b":"x=y"}"#).unwrap();
        let matches = |words: &[&str]| KeyQuery(words.iter().map(|&word| word.into()).collect()).matches(&key);
        for words in [&["7", "x=y"][..], &["b=x=y", "a=7"], &["a=7"], &[r#"{"b":"x=y","a":7}"#], &[r#"{"a":"7"}"#]] {
            assert!(matches(words), "{words:?}");
        }
        for words in [&["7"][..], &["a=70"], &["c=7"], &["x=y", "7"], &["{}"], &[r#"{"a":7,"c":1}"#]] {
            assert!(!matches(words), "{words:?}");
        }
    }
}
