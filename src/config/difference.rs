//! Where two sets of settings differ. Pure.

use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::shape::join;

/// It holds no secret. An unset value is null.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub key: String,
    pub in_force: Json,
    pub saved: Json,
}

/// Takes what `Settings::shown` gives.
pub fn differences(in_force: &Map<String, Json>, saved: &Map<String, Json>) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", in_force, saved, &mut found);
    found
}

fn compare(path: &str, in_force: &Map<String, Json>, saved: &Map<String, Json>, found: &mut Vec<Difference>) {
    for name in saved.keys().chain(in_force.keys().filter(|name| !saved.contains_key(*name))) {
        match [in_force, saved].map(|values| values.get(name).unwrap_or(&Json::Null)) {
            [Json::Object(in_force), Json::Object(saved)] => compare(&join(path, name), in_force, saved, found),
            [in_force, saved] if in_force == saved => {}
            [in_force, saved] => {
                found.push(Difference { key: join(path, name), in_force: in_force.clone(), saved: saved.clone() })
            }
        }
    }
}
