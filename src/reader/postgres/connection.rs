//! One session with PostgreSQL, for SQL or for replication. Both kinds render values in the same text forms.

use std::io;
use std::str::FromStr;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;
use secrecy::ExposeSecret;

use super::address::{Address, Host};
use super::refusal::Refusal;
use super::socket::Socket;
use super::wire::{Fields, Filled, Inbox, malformed};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// How long the server may stay silent in an ordinary statement.
const PATIENCE: Duration = Duration::from_secs(30);

/// Settings that override the database's and the role's: the text of values must not depend on those, and their
/// time-outs are meant for applications. `lc_monetary` is pinned later, once its own scale has been read.
const SESSION: [(&str, &str); 15] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "iso_8601"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("jit", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Sql,
    Replication,
}

pub struct Connection {
    pub(super) socket: Socket,
    pub(super) inbox: Inbox,
    pub(super) host: Host,
    /// How long the server may stay silent before the connection counts as dead.
    pub patience: Duration,
    /// The major version.
    pub version: u32,
    pub standby: bool,
    pub encoding: String,
    /// The digits after the point in this database's `money`.
    pub money_scale: u8,
    /// The server's process.
    pub pid: u32,
}

impl Connection {
    pub fn open(address: &Address, host: &Host, name: &str, purpose: Purpose, cancel: &Cancel) -> Result<Self> {
        let socket = Socket::connect(host, address.connect_timeout, cancel).map_err(|error| {
            cancel.check().err().unwrap_or_else(|| {
                Error::retry(format!("cannot reach PostgreSQL at {host}: {error}"))
                    .with_fix("check that the server runs, and the host and port in reader.url")
            })
        })?;
        let mut this = Self {
            socket,
            inbox: Inbox::default(),
            host: host.clone(),
            patience: address.connect_timeout,
            version: 0,
            standby: false,
            encoding: String::new(),
            money_scale: 2,
            pid: 0,
        };
        let mut parameters =
            vec![("user", &*address.user), ("database", &address.database), ("application_name", name)];
        parameters.extend(address.options.as_deref().map(|options| ("options", options)));
        parameters.extend((purpose == Purpose::Replication).then_some(("replication", "database")));
        parameters.extend(SESSION);
        this.send(|out| frontend::startup_message(parameters, out))?;
        this.log_in(address)?;
        if this.version < 14 {
            return Err(Error::stop(format!("PostgreSQL {} is too old", this.version), "use version 14 or later"));
        }
        let more = if this.version >= 17 { "SET transaction_timeout = 0;" } else { "" };
        this.money_scale = this
            .row(&format!(
                "SELECT scale(0::money::numeric); SET lc_monetary = 'C'; SET idle_session_timeout = 0; {more}"
            ))?
            .get(0)?;
        this.patience = PATIENCE;
        Ok(this)
    }

    fn log_in(&mut self, address: &Address) -> Result<()> {
        let password = || {
            address.password.as_ref().map(|password| password.expose_secret().as_bytes()).ok_or_else(|| {
                Error::stop(
                    format!("PostgreSQL wants a password for user {}", address.user),
                    "put it in reader.url (postgres://user:${DB_PASSWORD}@host/database) or in PGPASSWORD",
                )
            })
        };
        let unproven = |error: io::Error| {
            Error::stop(format!("the server's SCRAM proof is wrong: {error}"), "check the host in reader.url")
        };
        let mut scram = None;
        loop {
            let (tag, body) = self.receive()?;
            let body = body.0.to_vec();
            let mut body = Fields(&body);
            match tag {
                b'R' => match (body.u32()?, &mut scram) {
                    (0, None) => {}
                    (3, None) => {
                        let password = password()?;
                        self.send(|out| frontend::password_message(password, out))?;
                    }
                    (5, None) => {
                        let hash = md5_hash(address.user.as_bytes(), password()?, body.u32()?.to_be_bytes());
                        self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                    }
                    (10, None) => {
                        let exchange = sasl::ScramSha256::new(password()?, sasl::ChannelBinding::unsupported());
                        self.send(|out| frontend::sasl_initial_response(sasl::SCRAM_SHA_256, exchange.message(), out))?;
                        scram = Some(exchange);
                    }
                    (11, Some(exchange)) => {
                        exchange.update(body.0).map_err(unproven)?;
                        self.send(|out| frontend::sasl_response(exchange.message(), out))?;
                    }
                    (12, Some(exchange)) => {
                        exchange.finish(body.0).map_err(unproven)?;
                        scram = None;
                    }
                    (_, Some(_)) => return Err(malformed()),
                    (method, None) => {
                        return Err(Error::stop(
                            format!("PostgreSQL asks for a kind of login that the publisher lacks (code {method})"),
                            "give this user scram-sha-256 in pg_hba.conf",
                        ));
                    }
                },
                b'S' => match (body.text()?, body.text().unwrap_or("")) {
                    ("server_version", text) => {
                        let major = text.split(|c: char| !c.is_ascii_digit()).next().unwrap_or("");
                        self.version = major.parse().map_err(|_| malformed())?;
                    }
                    ("server_encoding", text) => self.encoding = text.into(),
                    ("in_hot_standby", text) => self.standby = text == "on",
                    _ => {}
                },
                b'K' => self.pid = body.u32()?,
                b'E' => return Err(Refusal::parse(body)?.into()),
                b'Z' if scram.is_none() => return Ok(()),
                b'N' | b'v' => {}
                _ => return Err(malformed()),
            }
        }
    }

    pub(super) fn send(&self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        encode(&mut out).map_err(|error| {
            Error::settings(format!("cannot send this text to PostgreSQL: {error}"), "take the NUL character out")
        })?;
        self.socket.write(&out, self.patience).map_err(|error| self.lost(error))
    }

    pub(super) fn receive(&mut self) -> Result<(u8, Fields<'_>)> {
        while !self.inbox.has_message()? {
            if self.fill(self.patience)? == Filled::Nothing {
                return Err(self.lost(format!("no answer for {} s", self.patience.as_secs())));
            }
        }
        self.inbox.take()?.ok_or_else(malformed)
    }

    pub(super) fn fill(&mut self, patience: Duration) -> Result<Filled> {
        self.inbox.fill(&self.socket, patience).map_err(|error| self.lost(error))
    }

    pub(super) fn lost(&self, why: impl std::fmt::Display) -> Error {
        if self.socket.is_cancelled() {
            return Error::cancelled();
        }
        Error::retry(format!("lost the connection to PostgreSQL at {}: {why}", self.host))
    }

    /// Runs statements and hands over each row as it arrives. If `each` fails, the connection is of no more use.
    pub fn scan(&mut self, sql: &str, mut each: impl FnMut(Fields<'_>) -> Result<()>) -> Result<Result<(), Refusal>> {
        self.send(|out| frontend::query(sql, out))?;
        let mut refusal = None;
        loop {
            match self.receive() {
                Ok((b'D', row)) => each(row)?,
                Ok((b'E', fields)) => refusal = Some(Refusal::parse(fields)?),
                Ok((b'Z', _)) => return Ok(refusal.map_or(Ok(()), Err)),
                Ok(_) => {}
                // A server that ends the session says why first.
                Err(error) => return Err(refusal.map_or(error, Error::from)),
            }
        }
    }

    /// As `query`, for callers that expect some of the server's refusals.
    pub fn try_query(&mut self, sql: &str) -> Result<Result<Vec<Row>, Refusal>> {
        let mut rows = Vec::new();
        let outcome = self.scan(sql, |mut fields| {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let values = (0..fields.u16()?).map(|_| Ok(fields.counted()?.map(text)));
            rows.push(Row(values.collect::<Result<_>>()?));
            Ok(())
        })?;
        Ok(outcome.map(|()| rows))
    }

    /// The rows of all the statements in `sql`, which run as one transaction.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.try_query(sql)??)
    }

    pub fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.into_iter().next().ok_or_else(malformed)
    }

    pub(super) fn say_goodbye(&self) {
        // The message only spares the server's log a line.
        let _ = self.socket.write(b"X\0\0\0\x04", Duration::ZERO);
        self.socket.close();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.say_goodbye();
    }
}

#[derive(Clone, Debug)]
pub struct Row(Vec<Option<String>>);

impl Row {
    pub fn optional<T: FromStr>(&self, column: usize) -> Result<Option<T>> {
        let text = self.0.get(column).ok_or_else(malformed)?;
        text.as_deref().map(|text| text.parse().map_err(|_| malformed())).transpose()
    }

    pub fn get<T: FromStr>(&self, column: usize) -> Result<T> {
        self.optional(column)?.ok_or_else(malformed)
    }

    /// False for NULL.
    pub fn flag(&self, column: usize) -> bool {
        self.0.get(column).is_some_and(|text| text.as_deref() == Some("t"))
    }

    /// NULL reads as the type's default.
    pub fn json<T: serde::de::DeserializeOwned + Default>(&self, column: usize) -> Result<T> {
        let text = self.optional::<String>(column)?;
        text.map_or(Ok(T::default()), |text| serde_json::from_str(&text).map_err(|_| malformed()))
    }
}
