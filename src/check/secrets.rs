//! Guesses from its name that a column holds a secret. Pure.

use crate::model::{Column, ColumnType};

/// Each may be written as one word or as several.
const SECRETS: &str = "password passwd pwd passphrase passcode secret token salt apikey accesskey secretkey privatekey \
                       encryptionkey signingkey credential credentials otp totp pin ssn socialsecurity cvv cvc \
                       cardnumber creditcard ccnumber iban passhash passwordhash pwhash recoverycode recoverycodes backupcodes";
/// A name that ends so tells something about a secret.
const ABOUT: &str =
    "id at on date time count type length expires expiry expiration changed updated required enabled policy";

pub fn looks_secret(column: &Column) -> bool {
    use ColumnType::*;
    let words = words(&column.name);
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let mut phrases = words.iter().cloned().chain(words.windows(2).map(|pair| pair.concat()));
    !matches!(column.kind, Bool | Date | Time | Timestamp | TimestampTz | Interval | Float | Double)
        && !words.last().is_some_and(|last| is_among(ABOUT, last))
        && phrases.any(|phrase| is_among(SECRETS, &phrase) || phrase.ends_with("password"))
}

/// In lower case, of `api_key`, `apiKey` and `APIKey` alike.
fn words(name: &str) -> Vec<String> {
    let (letters, mut words): (Vec<_>, _) = (name.chars().collect(), vec![String::new()]);
    for (place, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(|other| other.is_lowercase());
        if !letter.is_alphabetic()
            || (letter.is_uppercase() && (is_lower(place.wrapping_sub(1)) || is_lower(place + 1)))
        {
            words.push(String::new());
        }
        words
            .last_mut()
            .into_iter()
            .filter(|_| letter.is_alphabetic())
            .for_each(|word| word.extend(letter.to_lowercase()));
    }
    words.retain(|word| !word.is_empty());
    words
}
