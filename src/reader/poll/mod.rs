//! A source that needs no log: it reads tables, views and queries again and again.
#![allow(dead_code, unused_imports)]

mod database;

pub use database::{Clock, Connection, Driver, Field, Listed, Lock, OpenTransaction, Relation, Select};
