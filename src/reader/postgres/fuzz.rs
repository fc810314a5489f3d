//! Fuzz targets for what a PostgreSQL server sends.

use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::catalog::Catalog;
use super::decoder::{Decoder, Event, Listener};
use crate::cancel::Cancel;
use crate::database::postgres::address::Address;
use crate::database::postgres::connection::Connection;
use crate::database::postgres::server_error::ServerError;
use crate::database::postgres::wire::{Fields, ReadBuffer};
use crate::database::socket::Socket;
use crate::error::{Error, Result};
use crate::fuzz::{settings, socket_pair};
use crate::model::{Lsn, Op, Position};

const TIMEOUT: Duration = Duration::from_secs(60);

/// The messages are the same however the network cuts the bytes.
pub fn protocol(bytes: &[u8]) {
    let Some((&step, bytes)) = bytes.split_first() else { return };
    assert_eq!(frames(bytes, usize::from(step) + 1), frames(bytes, 4096));
}

/// The messages, and whether a malformed one came after them.
fn frames(bytes: &[u8], step: usize) -> (Vec<(u8, Vec<u8>)>, bool) {
    let (socket, mut peer) = socket_pair(|host| Socket::connect(host, TIMEOUT, &Cancel::default()));
    let (mut inbox, mut found) = (ReadBuffer::default(), Vec::new());
    for piece in bytes.chunks(step) {
        peer.write_all(piece).expect("the socket has room");
        inbox.fill(&socket, TIMEOUT).expect("the socket is open");
        loop {
            match inbox.take() {
                Ok(Some((tag, fields))) => {
                    if tag == b'E' {
                        let _ = ServerError::parse(fields).map(Error::from);
                    }
                    found.push((tag, fields.0.to_vec()));
                }
                Ok(None) => break,
                Err(_) => return (found, true),
            }
        }
    }
    (found, false)
}

/// Rows are as wide as their table, and positions rise within a transaction. The input is a series of messages, each
/// after a byte for its length and one for its place in the log. Returns how many changes were read.
pub fn pgoutput(mut bytes: &[u8]) -> usize {
    let settings = settings("postgres");
    let address = Address::parse(&settings.reader_connection()).expect("the URL is a constant");
    let (connection, peer) = socket_pair(|host| Connection::dial(&address, host, &Cancel::default()));
    std::thread::spawn(|| answer_with_nothing(peer));
    let (mut decoder, mut checker) =
        (Decoder::new(Catalog::new(connection, &settings), &settings, 0), Checker::default());
    while let [length, lsn, rest @ ..] = bytes {
        let message;
        (message, bytes) = rest.split_at(rest.len().min(usize::from(*length)));
        if decoder.decode(Lsn(u64::from(*lsn)), Fields(message), &mut checker).is_err() {
            break;
        }
    }
    checker.changes
}

/// Only the question for what is declared of columns gets rows: one of ten NULLs for each.
fn answer_with_nothing(mut peer: UnixStream) -> std::io::Result<()> {
    loop {
        let mut header = [0; 5];
        peer.read_exact(&mut header)?;
        let [_, length @ ..] = header;
        let mut query = vec![0; u32::from_be_bytes(length) as usize - 4];
        peer.read_exact(&mut query)?;
        let columns = String::from_utf8_lossy(&query).matches("::name, ").count();
        peer.write_all(&[&b"D\0\0\0\x2E\0\x0A"[..], &[0xFF; 40]].concat().repeat(columns))?;
        peer.write_all(b"Z\0\0\0\x05I")?;
    }
}

#[derive(Default)]
struct Checker {
    last: Option<Position>,
    changes: usize,
}

impl Listener for Checker {
    fn on_event(&mut self, event: Event<'_>) -> Result<ControlFlow<()>> {
        let position = match event {
            Event::Change(table, change) => {
                assert!(change.before.iter().chain(&change.after).all(|row| row.len() == table.columns.len()));
                assert_eq!(change.after.is_some(), matches!(change.op, Op::Insert | Op::Update));
                Some(change.position)
            }
            Event::Emitted { position, .. } => Some(position),
            _ => None,
        };
        assert!(position.is_none() || position > self.last);
        self.last = position;
        self.changes += usize::from(position.is_some());
        Ok(ControlFlow::Continue(()))
    }
}
