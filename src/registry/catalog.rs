//! What the built-in registry's topic says, as a pure function of its records.
//!
//! Invariant: an id belongs to the text of the first claim to it, for good. A later claim with another text is void, so
//! all who read the same records agree on every id and version, however many wrote at once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use apache_avro::Schema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

const FORMAT: u64 = 1;
/// Java's clients hold an id in a signed 32-bit integer.
const MAX_ID: u32 = i32::MAX as u32;

/// A record's value.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    format: u64,
    pub id: u32,
    subject: String,
    schema: String,
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// It may hold ids that this version cannot see.
    Newer(u64),
    /// No version reads it, so all can pass over it.
    Foreign,
}

impl Claim {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers serialize")
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Unreadable> {
        let json: Json = serde_json::from_slice(bytes).map_err(|_| Unreadable::Foreign)?;
        match json["format"].as_u64() {
            Some(FORMAT) => {
                let claim = Self::deserialize(json).ok();
                claim.filter(|claim| (1..=MAX_ID).contains(&claim.id)).ok_or(Unreadable::Foreign)
            }
            Some(format) if format > FORMAT => Err(Unreadable::Newer(format)),
            _ => Err(Unreadable::Foreign),
        }
    }
}

/// One version of a subject, in the form of Confluent's API.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Version {
    pub subject: String,
    pub version: usize,
    pub id: u32,
    pub schema: Arc<str>,
}

type Digest = [u8; 12];

#[derive(Debug, Default, PartialEq)]
pub struct Catalog {
    /// The digest of each id's text, and the ids that each subject has, by its digest. Registering needs no more.
    owners: HashMap<u32, Digest>,
    claimed: HashSet<(Digest, u32)>,
    /// If so, the fields below stay empty.
    is_for_registering: bool,
    schemas: HashMap<u32, Arc<str>>,
    /// Each subject's ids, oldest first.
    subjects: BTreeMap<String, Vec<u32>>,
}

impl Catalog {
    /// One that keeps no texts, of which the topic has one for each table that there has ever been.
    pub(super) fn for_registering() -> Self {
        Self { is_for_registering: true, ..Self::default() }
    }

    pub(super) fn keeps_texts(&self) -> bool {
        !self.is_for_registering
    }

    pub(super) fn clear(&mut self) {
        *self = Self { is_for_registering: self.is_for_registering, ..Self::default() };
    }

    pub(super) fn apply(&mut self, Claim { id, subject, schema, .. }: Claim) {
        let text = digest(&schema);
        let is_new = *self.owners.entry(id).or_insert(text) == text && self.claimed.insert((digest(&subject), id));
        if is_new && self.keeps_texts() {
            self.schemas.entry(id).or_insert_with(|| schema.into());
            self.subjects.entry(subject).or_default().push(id);
        }
    }

    /// The id of a text that the subject has, or else the claim to make for it.
    pub(super) fn id_or_claim(&self, subject: &str, text: &str) -> Result<u32, Claim> {
        let (mut id, own) = (first_choice(text), digest(text));
        while self.owners.get(&id).is_some_and(|owner| *owner != own) {
            id = id % MAX_ID + 1;
        }
        if self.claimed.contains(&(digest(subject), id)) {
            Ok(id)
        } else {
            Err(Claim { format: FORMAT, id, subject: subject.into(), schema: text.into() })
        }
    }

    pub fn schema(&self, id: u32) -> Option<&Arc<str>> {
        self.schemas.get(&id)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &str> {
        self.subjects.keys().map(String::as_str)
    }

    /// Oldest first, and none for an unknown subject.
    pub fn versions(&self, subject: &str) -> Vec<Version> {
        let ids = self.subjects.get(subject).into_iter().flatten();
        let version =
            |(version, &id)| Version { subject: subject.into(), version, id, schema: self.schemas[&id].clone() };
        (1..).zip(ids).map(version).collect()
    }

    /// The subject's version with this schema. Clients parse a schema and print it in their own way before they ask.
    pub fn look_up(&self, subject: &str, text: &str) -> Option<Version> {
        let as_json = |text: &str| serde_json::from_str::<Json>(text).ok();
        let as_avro = |text: &str| serde_json::to_value(Schema::parse_str(text).ok()?).ok();
        let versions = self.versions(subject);
        let equal = |form: &dyn Fn(&str) -> Option<Json>| {
            let wanted = form(text)?;
            versions.iter().rfind(|version| form(&version.schema).as_ref() == Some(&wanted))
        };
        equal(&as_json).or_else(|| equal(&as_avro)).cloned()
    }
}

fn digest(text: &str) -> Digest {
    *openssl::sha::sha256(text.as_bytes()).last_chunk().expect("it has 32 bytes")
}

/// Made from the whole text, because Avro's canonical form drops a decimal's scale.
fn first_choice(text: &str) -> u32 {
    let [a, b, c, d, ..] = openssl::sha::sha256(text.as_bytes());
    (u32::from_be_bytes([a, b, c, d]) & MAX_ID).max(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn register(catalog: &mut Catalog, subject: &str, text: &str) -> u32 {
        if let Err(claim) = catalog.id_or_claim(subject, text) {
            catalog.apply(claim);
        }
        catalog.id_or_claim(subject, text).unwrap()
    }

    /// Two texts that want the same id.
    fn colliding() -> &'static [String; 2] {
        static PAIR: std::sync::LazyLock<[String; 2]> = std::sync::LazyLock::new(|| {
            let mut seen = HashMap::new();
            let mut texts = (0..).map(|n: u32| n.to_string());
            texts.find_map(|text| Some([seen.insert(first_choice(&text), text.clone())?, text])).unwrap()
        });
        &PAIR
    }

    #[test]
    fn a_stored_claim_keeps_its_form() {
        let claim = Catalog::default().id_or_claim("t-value", "abc").unwrap_err();
        let stored = br#"{"format":1,"id":980948671,"subject":"t-value","schema":"abc"}"#;
        assert_eq!(claim.to_bytes(), stored);
        assert_eq!(Claim::from_bytes(stored), Ok(claim));
        assert_eq!(Claim::from_bytes(br#"{"format":2}"#), Err(Unreadable::Newer(2)));
        for foreign in ["", "[1]", r#"{"format":1,"id":0,"subject":"t","schema":"abc"}"#] {
            assert_eq!(Claim::from_bytes(foreign.as_bytes()), Err(Unreadable::Foreign));
        }
    }

    #[test]
    fn a_look_up_ignores_spelling_but_not_a_decimals_scale() {
        let schema = |name: &str, scale: u8| {
            let price = format!(r#"{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}"#);
            format!(r#"{{"type":"record",{name},"fields":[{{"name":"price","type":{price}}}]}}"#)
        };
        let mut catalog = Catalog::default();
        for scale in [2, 3] {
            register(&mut catalog, "t", &schema(r#""name":"a.Row""#, scale));
        }
        let found = [2, 3, 4].map(|scale| catalog.look_up("t", &schema(r#""namespace": "a", "name": "Row""#, scale)));
        assert_eq!(found.map(|version| version.map(|version| version.version)), [Some(1), Some(2), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        /// Each step has one writer claim on what it has read so far, or read on.
        #[test]
        fn racing_writers_never_get_an_id_that_means_another_text(
            steps in prop::collection::vec((0..4_usize, any::<bool>()), 0..24),
        ) {
            let mut log: Vec<Vec<u8>> = Vec::new();
            let replay = |log: &[Vec<u8>]| {
                let mut catalog = Catalog::default();
                log.iter().for_each(|record| catalog.apply(Claim::from_bytes(record).unwrap()));
                catalog
            };
            let (mut read, mut given) = ([0; 4], Vec::new());
            let finish = (0..4).flat_map(|writer| [(writer, true), (writer, false), (writer, true), (writer, false)]);
            for (writer, reads) in steps.into_iter().chain(finish) {
                if reads {
                    read[writer] = log.len();
                    continue;
                }
                let text = &colliding()[writer % 2];
                match replay(&log[..read[writer]]).id_or_claim(&format!("s{writer}"), text) {
                    Ok(id) => given.push((writer, id, text)),
                    Err(claim) => log.push(claim.to_bytes()),
                }
            }
            let catalog = replay(&log);
            prop_assert!((0..4).all(|writer| given.iter().any(|(to, ..)| *to == writer)));
            for (writer, id, text) in given {
                prop_assert_eq!(&**catalog.schema(id).unwrap(), text);
                prop_assert_eq!(catalog.versions(&format!("s{writer}")).len(), 1);
            }
        }
    }
}
