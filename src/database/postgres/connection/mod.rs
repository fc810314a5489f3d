//! One session with PostgreSQL, for SQL or for replication. Both kinds render values in the same text forms.

mod session_settings;
mod sync_standby;

use std::io;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
pub use session_settings::CONNECT_DIRECTLY;
use session_settings::{KEEPALIVES, RELIED_ON, assignments};
pub use sync_standby::SyncStandby;

use super::address::Address;
use super::login::Login;
use super::server_error::ServerError;
use super::tls::{CLIENT_CERTIFICATE_FIX, Encryption, Mode};
use super::transcoder::Transcoder;
use super::wire::{Fields, Filled, ReadBuffer, malformed};
use crate::cancel::Cancel;
use crate::database::lease::Holder;
pub use crate::database::rotation::Purpose;
use crate::database::socket::{Host, Socket};
use crate::error::{Error, Kind, Result};
use crate::tls_failure::TlsFailure;

/// How long the server may stay silent in an ordinary statement.
const TIMEOUT: Duration = Duration::from_secs(30);

/// For each major version, the release that mended two faults of logical decoding. Before it, a table that joined a
/// publication under writes stayed unpublished, and advancing a slot could let vacuum remove catalog rows that decoding
/// still needed.
const FIRST_SOUND: [(u32, u32); 4] = [(14, 18), (15, 13), (16, 9), (17, 5)];

pub struct Connection {
    pub socket: Socket,
    pub buffer: ReadBuffer,
    pub host: Host,
    /// How long the server may stay silent before the connection counts as dead.
    pub timeout: Duration,
    /// The major version.
    pub version: u32,
    minor: u32,
    pub standby: bool,
    pub encoding: String,
    /// Set where the server sends and takes text that is not UTF-8.
    pub transcoder: Option<Transcoder>,
    /// The digits after the point in this database's `money`.
    pub money_scale: u8,
    /// The server's process.
    pub pid: u32,
    pub sync_standby: SyncStandby,
}

impl Connection {
    pub fn open(address: &Address, host: &Host, name: &str, purpose: Purpose, cancel: &Cancel) -> Result<Self> {
        Self::open_with(address, host, name, (purpose, &[]), cancel)
    }

    /// See `Server::connect_as_application`.
    pub fn open_as_application(address: &Address, host: &Host, name: &str, cancel: &Cancel) -> Result<Self> {
        Self::open_with(address, host, name, (Purpose::Sql, &["search_path", "synchronous_commit"]), cancel)
    }

    /// The settings `left` keep the values that the database and the role give them.
    pub(super) fn open_with(
        address: &Address,
        host: &Host,
        name: &str,
        (purpose, left): (Purpose, &[&str]),
        cancel: &Cancel,
    ) -> Result<Self> {
        let relied_on: Vec<_> = RELIED_ON.into_iter().filter(|(name, _)| !left.contains(name)).collect();
        let wanted = [&relied_on[..], &[("application_name", name)]].concat();
        let mut parameters =
            vec![("user", &*address.user), ("database", &address.database), ("application_name", name)];
        parameters.extend(address.options.as_deref().map(|options| ("options", options)));
        parameters.extend((purpose == Purpose::Replication).then_some(("replication", "database")));
        parameters.extend(relied_on.into_iter().chain(KEEPALIVES));
        let mut this = address.logins.record(purpose, Self::establish(address, host, &parameters, cancel))?;
        if this.version < 14 {
            return Err(Error::stop(format!("PostgreSQL {} is too old", this.version), "use version 14 or later"));
        }
        if !this.differing_settings(&wanted)?.is_empty() {
            if purpose == Purpose::Sql && !address.keeps_sessions.load(Relaxed) {
                this.require_own_process(Self::establish(address, host, &parameters, cancel)?)?;
                address.keeps_sessions.store(true, Relaxed);
            }
            this.apply_settings(&wanted)?;
        }
        // `lc_monetary` is set only once its own scale has been read.
        let more = [("lc_monetary", "C"), ("idle_session_timeout", "0")].into_iter();
        let more = assignments(more.chain((this.version >= 17).then_some(("transaction_timeout", "0"))));
        let row = this.row(&format!(
            "SELECT scale(0::money::numeric), current_setting('server_version_num')::int % 10000, {more}"
        ))?;
        (this.money_scale, this.minor, this.timeout) = (row.get(0)?, row.get(1)?, TIMEOUT);
        Ok(this)
    }

    /// Whether this release is older than `FIRST_SOUND`.
    pub fn has_decoding_faults(&self) -> bool {
        FIRST_SOUND.iter().any(|&(major, first)| major == self.version && self.minor < first)
    }

    /// With `allow` and `prefer`, a refusal is followed by a try the other way, as in libpq.
    fn establish(address: &Address, host: &Host, parameters: &[(&str, &str)], cancel: &Cancel) -> Result<Self> {
        let mode = if matches!(host, Host::Unix(_)) { Mode::Disable } else { address.tls.mode };
        let attempt = |asks_for_tls: bool| {
            let mut this = Self::dial(address, host, cancel).map_err(|error| (error, false))?;
            let encryption = match host {
                Host::Tcp { name, .. } if asks_for_tls => address
                    .tls
                    .start(&mut this.socket, name, this.timeout)
                    .unwrap_or_else(|error| Err(this.broken(&error))),
                _ => Ok(Encryption::Off),
            };
            let as_asked = matches!(encryption, Ok(Encryption::Off)) != asks_for_tls;
            let entered = encryption.and_then(|encryption| this.log_in(address, parameters, encryption));
            entered.map(|()| this).map_err(|error| (error, as_asked))
        };
        let (first, as_asked) = match attempt(mode >= Mode::Prefer) {
            Ok(this) => return Ok(this),
            Err(failure) => failure,
        };
        if !(as_asked && first.kind == Kind::Stop && matches!(mode, Mode::Allow | Mode::Prefer)) {
            return Err(first);
        }
        attempt(mode == Mode::Allow).map_err(|(second, _)| match second.kind {
            Kind::Stop if second.cause != first.cause => {
                let (with, without) = if mode == Mode::Prefer { (first, second) } else { (second, first) };
                Error { cause: format!("{}; and without TLS: {}", with.cause, without.cause), ..with }
            }
            _ => second,
        })
    }

    /// Connects, and does not log in yet.
    pub fn dial(address: &Address, host: &Host, cancel: &Cancel) -> Result<Self> {
        let socket = Socket::dial("PostgreSQL", host, address.connect_timeout, cancel)?;
        Ok(Self {
            socket,
            buffer: ReadBuffer::default(),
            host: host.clone(),
            timeout: address.connect_timeout,
            version: 0,
            minor: 0,
            standby: false,
            encoding: String::new(),
            transcoder: None,
            money_scale: 2,
            pid: 0,
            sync_standby: SyncStandby::default(),
        })
    }

    fn log_in(&mut self, address: &Address, parameters: &[(&str, &str)], tls: Encryption) -> Result<()> {
        match self.send(|out| frontend::startup_message(parameters.iter().copied(), out)) {
            // A server that has hung up over our certificate has said so, and reading finds that.
            Err(error) if error.kind != Kind::Retry => return Err(error),
            _ => {}
        }
        let host = self.host.clone();
        let mut login = Login::new(address, &host, if let Encryption::On(hash) = tls { hash } else { None });
        loop {
            let (tag, body) = self.receive()?;
            let body = body.0.to_vec();
            let mut body = Fields(&body);
            match tag {
                b'R' => self.socket.write(&login.answer(body)?, self.timeout).map_err(|error| self.broken(&error))?,
                b'S' => match (body.text()?, body.text().unwrap_or("")) {
                    ("server_version", text) => {
                        let major = text.split(|c: char| !c.is_ascii_digit()).next().unwrap_or("");
                        self.version = major.parse().map_err(|_| malformed())?;
                    }
                    ("server_encoding", text) => self.encoding = text.into(),
                    ("in_hot_standby", text) => self.standby = text == "on",
                    _ => {}
                },
                b'E' => return Err(login_refused(ServerError::parse(body)?)),
                b'Z' if login.is_done() => return Ok(()),
                b'K' | b'N' | b'v' => {}
                _ => return Err(malformed()),
            }
        }
    }

    pub fn send(&self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        encode(&mut out).map_err(|error| {
            Error::settings(format!("cannot send this text to PostgreSQL: {error}"), "take the NUL character out")
        })?;
        self.socket.write(&out, self.timeout).map_err(|error| self.broken(&error))
    }

    pub fn send_query(&self, sql: &str) -> Result<()> {
        let Some(transcoder) = &self.transcoder else { return self.send(|out| frontend::query(sql, out)) };
        self.socket.write(&transcoder.query(sql)?, self.timeout).map_err(|error| self.broken(&error))
    }

    pub fn receive(&mut self) -> Result<(u8, Fields<'_>)> {
        while !self.buffer.has_message()? {
            if self.fill(self.timeout)? == Filled::Nothing {
                return Err(self.lost(format!("no answer for {} s", self.timeout.as_secs())));
            }
        }
        self.buffer.take()?.ok_or_else(malformed)
    }

    pub fn fill(&mut self, timeout: Duration) -> Result<Filled> {
        self.buffer.fill(&self.socket, timeout).map_err(|error| self.broken(&error))
    }

    pub fn lost(&self, why: impl std::fmt::Display) -> Error {
        if self.socket.is_cancelled() {
            return Error::cancelled();
        }
        Error::retry(format!("lost the connection to PostgreSQL at {}: {why}", self.host))
    }

    fn broken(&self, error: &io::Error) -> Error {
        match self.lost(error) {
            Error { kind: Kind::Retry, cause, .. } if TlsFailure::of(error) == Some(TlsFailure::ClientRefused) => {
                Error::stop(cause, CLIENT_CERTIFICATE_FIX)
            }
            lost => lost,
        }
    }

    /// Runs statements and hands over each row as it arrives. If `each` fails, the connection is of no more use.
    pub fn scan(
        &mut self,
        sql: &str,
        mut each: impl FnMut(Fields<'_>) -> Result<()>,
    ) -> Result<Result<(), ServerError>> {
        self.send_query(sql)?;
        let (mut server_error, mut transcoder) = (None, self.transcoder.clone());
        loop {
            match self.receive() {
                Ok((b'D', row)) => each(transcoder.as_mut().map_or(Ok(row), |transcoder| transcoder.row(row))?)?,
                Ok((b'E', fields)) => server_error = Some(ServerError::parse(fields)?),
                Ok((b'Z', _)) => return Ok(server_error.map_or(Ok(()), Err)),
                Ok(_) => {}
                // A server that ends the session says why first.
                Err(error) => return Err(server_error.map_or(error, Error::from)),
            }
        }
    }

    /// As `query`, for callers that expect some of the server's refusals.
    pub fn try_query(&mut self, sql: &str) -> Result<Result<Vec<Row>, ServerError>> {
        let mut rows = Vec::new();
        let outcome = self.scan(sql, |fields| Row::parse(fields).map(|row| rows.push(row)))?;
        Ok(outcome.map(|()| rows))
    }

    /// The rows of all the statements in `sql`, which run as one transaction.
    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.try_query(sql)??)
    }

    pub fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.into_iter().next().ok_or_else(malformed)
    }

    pub fn terminate(&self) {
        // The message only spares the server's log a line.
        let _ = self.socket.write(b"X\0\0\0\x04", Duration::ZERO);
        self.socket.close();
    }
}

/// PostgreSQL itself finds no breach of its protocol in our login. PgBouncer gives that code to all that it refuses.
fn login_refused(server_error: ServerError) -> Error {
    match server_error.code.as_str() {
        "08P01" => {
            Error::stop(format!("a pooler refuses the publisher's login: {}", server_error.message), CONNECT_DIRECTLY)
        }
        _ => server_error.into(),
    }
}

impl Holder for Connection {
    fn hand_over(&mut self, cancel: &Cancel) {
        self.socket.cancel_with(cancel);
    }

    fn answer(&mut self) -> Result<()> {
        self.query("").map(drop)
    }

    fn release(&mut self) {
        self.terminate();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.terminate();
    }
}

#[derive(Clone, Debug)]
pub struct Row(Vec<Option<String>>);

impl Row {
    pub fn parse(mut fields: Fields<'_>) -> Result<Self> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        (0..fields.u16()?).map(|_| Ok(fields.counted()?.map(text))).collect::<Result<_>>().map(Self)
    }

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
