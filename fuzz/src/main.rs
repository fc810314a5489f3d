//! Feeds libFuzzer's bytes to the publisher's own parsers. `FUZZ_TARGET` chooses one.
//!
//! The parsers' files are compiled in as they stand, under the module names that they expect, so that this builds
//! without the Kafka client. `stand_in` replaces what they would do I/O with.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

mod stand_in;
mod targets;

#[path = "../../src/config/choices.rs"]
mod choices;
#[path = "../../src/reader/postgres/decoder.rs"]
mod decoder;
#[path = "../../src/formatter/encoding/mod.rs"]
mod encoding;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/kafka/jaas.rs"]
mod jaas;
#[path = "../../src/kafka/jks.rs"]
mod jks;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/reader/postgres/pgoutput.rs"]
mod pgoutput;
#[path = "../../src/checkpoint/record.rs"]
mod record;
#[path = "../../src/reader/postgres/refusal.rs"]
mod refusal;
#[path = "../../src/formatter/value/mod.rs"]
mod value;
#[path = "../../src/reader/postgres/wire.rs"]
mod wire;

mod formatter {
    pub(crate) use crate::{encoding, value};
}

mod reader {
    pub(crate) use crate::stand_in::socket;
}

use std::sync::LazyLock;

use stand_in::{catalog, config, socket};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("protocol") => targets::protocol,
    Ok("pgoutput") => targets::pgoutput,
    Ok("value") => targets::value,
    Ok("checkpoint") => targets::checkpoint,
    Ok("jaas") => targets::jaas,
    Ok("jks") => targets::jks,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
