//! cdcPublisher tails a database's change log and publishes it to Kafka, exactly once.
//!
//! This library exists for the program, its benchmarks and its fuzzer. It is no API, and any release may change all of it.
//!
//! A module imports only from the groups below its own: see `docs/architecture.md`.
#![doc(hidden)]

pub mod bench;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod control;
mod web;

mod inspect;

mod check;
mod verify;

mod apply;
mod publish;

mod service;

mod connector;
mod consumer;
mod formatter;
mod reader;
mod target;
mod transform;

mod checkpoint;
mod registry;

mod database;
mod kafka;

mod stats;

mod config;

mod budget;
mod crash;
mod rate;
mod tls_failure;

mod cancel;
mod model;

mod error;
mod shell;

/// Runs the command line, and returns the exit code.
pub fn run() -> u8 {
    cli::main().0
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0xCDC);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
