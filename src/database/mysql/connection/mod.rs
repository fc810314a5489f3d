//! One session with the server. It sends values as they are stored, each in its column's character set.

mod login;
mod session_variables;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::str::FromStr;
use std::time::Duration;

pub use login::log_in;

use super::address::Address;
use super::server_error::ServerError;
use super::wire::{FULL_FRAME, Fields, ReadBuffer, lossy, malformed};
use crate::cancel::Cancel;
use crate::database::lease::Holder;
use crate::database::rotation::Purpose;
use crate::database::socket::{Host, Socket};
use crate::error::{Error, Kind, Result};
use crate::tls_failure::TlsFailure;

/// How long the server may stay silent in an ordinary statement.
const TIMEOUT: Duration = Duration::from_secs(30);
/// For a session that holds nothing while it is idle: the longest `wait_timeout` that every server takes.
pub const MAY_IDLE: &str = "SET wait_timeout = 2147483";
/// For one that holds a table: a publisher that freezes must not keep DDL waiting, and with it all that queues behind DDL.
pub const MAY_NOT_IDLE: &str = "SET wait_timeout = 10";

const QUIT: u8 = 1;
const QUERY: u8 = 3;
const SET_OPTION: u8 = 27;
const MORE_RESULTS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Mysql,
    Mariadb,
}

impl Flavor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mysql => "MySQL",
            Self::Mariadb => "MariaDB",
        }
    }
}

pub struct Connection {
    pub socket: Socket,
    pub buffer: ReadBuffer,
    pub host: Host,
    /// How long the server may stay silent before the connection counts as dead.
    pub timeout: Duration,
    pub flavor: Flavor,
    /// Major and minor.
    pub version: (u32, u32),
    /// The server's UUID, or on MariaDB its id.
    pub server: String,
    pub read_only: bool,
    /// The server takes the names of tables in any letter case, and logs them in lower case.
    pub folds_names: bool,
}

pub struct Row(Vec<Option<String>>);

impl Row {
    fn read(mut fields: Fields<'_>) -> Result<Self> {
        let mut values = Vec::new();
        while !fields.0.is_empty() {
            values.push(fields.nullable()?.map(lossy));
        }
        Ok(Self(values))
    }

    /// Empty for NULL.
    pub fn text(&self, place: usize) -> &str {
        self.0.get(place).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn get<T: FromStr>(&self, place: usize) -> Result<T> {
        self.text(place).parse().map_err(|_| malformed())
    }

    pub fn flag(&self, place: usize) -> bool {
        !matches!(self.text(place), "" | "0" | "OFF" | "NO")
    }
}

/// A row by the names of its columns.
pub type Record = BTreeMap<String, String>;

impl Connection {
    /// One that has not logged in yet.
    pub fn new(socket: Socket, host: &Host, timeout: Duration) -> Self {
        Self {
            socket,
            buffer: ReadBuffer::default(),
            host: host.clone(),
            timeout,
            flavor: Flavor::Mysql,
            version: (0, 0),
            server: String::new(),
            read_only: false,
            folds_names: false,
        }
    }

    pub fn open(address: &Address, host: &Host, name: &str, cancel: &Cancel) -> Result<Self> {
        let socket = Socket::dial("the database", host, address.connect_timeout, cancel)?;
        let mut this = Self::new(socket, host, address.connect_timeout);
        let version = address.logins.record(Purpose::Sql, log_in(&mut this, address, name))?;
        this.set_up(&version)?;
        this.timeout = TIMEOUT;
        Ok(this)
    }

    fn set_up(&mut self, version: &str) -> Result<()> {
        let (oldest, id);
        (self.flavor, oldest, id) = match version.contains("MariaDB") {
            true => (Flavor::Mariadb, (10, 6), "server_id"),
            false => (Flavor::Mysql, (8, 0), "server_uuid"),
        };
        let [major, minor, _] = release(version);
        self.version = (major, minor);
        if self.version < oldest {
            return Err(Error::stop(
                format!("{} is too old", self.product()),
                "use MySQL 8.0 or MariaDB 10.6, or later",
            ));
        }
        self.set_variables()?;
        let row = self.row(&format!("SELECT @@{id}, @@read_only, @@lower_case_table_names"))?;
        (self.server, self.read_only, self.folds_names) = (row.get(0)?, row.flag(1), row.flag(2));
        Ok(())
    }

    /// `MariaDB 10.11`.
    pub fn product(&self) -> String {
        format!("{} {}.{}", self.flavor.name(), self.version.0, self.version.1)
    }

    pub fn query(&mut self, statement: &str) -> Result<Vec<Row>> {
        Ok(self.try_query(statement)??)
    }

    pub fn row(&mut self, statement: &str) -> Result<Row> {
        self.query(statement)?.into_iter().next().ok_or_else(malformed)
    }

    /// After the inner error the session can go on.
    pub fn try_query(&mut self, statement: &str) -> Result<Result<Vec<Row>, ServerError>> {
        let mut rows = Vec::new();
        let outcome = self.each_row(statement, |row| rows.push(row))?;
        Ok(outcome.map(|()| rows))
    }

    /// For an answer that may be too long to keep.
    pub fn each_row(&mut self, statement: &str, mut visit: impl FnMut(Row)) -> Result<Result<(), ServerError>> {
        self.scan(statement, |fields| Row::read(fields).map(&mut visit))
    }

    /// For an answer whose columns differ from one version to the next.
    pub fn records(&mut self, statement: &str) -> Result<Result<Vec<Record>, ServerError>> {
        let (mut names, mut rows) = (Vec::new(), Vec::new());
        let column = |mut definition: Fields<'_>| {
            // The catalog, the database and two names of the table come first.
            (0..4).try_for_each(|_| definition.counted().map(drop))?;
            definition.counted().map(|name| names.push(lossy(name)))
        };
        let outcome = self.answer_to(statement, column, |fields| Row::read(fields).map(|row| rows.push(row)))?;
        let record = |row: Row| names.iter().cloned().zip(row.0.into_iter().map(Option::unwrap_or_default)).collect();
        Ok(outcome.map(|()| rows.into_iter().map(record).collect()))
    }

    /// Hands over each row as it comes. After an error of `visit` the session is of no more use.
    pub fn scan(
        &mut self,
        statement: &str,
        visit: impl FnMut(Fields<'_>) -> Result<()>,
    ) -> Result<Result<(), ServerError>> {
        self.answer_to(statement, |_| Ok(()), visit)
    }

    /// As `scan`, and first hands over the definition of each column.
    pub fn answer_to(
        &mut self,
        statement: &str,
        mut column: impl FnMut(Fields<'_>) -> Result<()>,
        mut visit: impl FnMut(Fields<'_>) -> Result<()>,
    ) -> Result<Result<(), ServerError>> {
        self.command(QUERY, statement.as_bytes())?;
        let (mut first, mut in_rows) = (true, false);
        loop {
            match self.receive()? {
                Err(server_error) => return Ok(Err(server_error)),
                Ok([0, ..]) if first => return Ok(Ok(())),
                Ok(packet) if is_end(packet) && in_rows => return Ok(Ok(())),
                Ok(packet) if is_end(packet) => in_rows = true,
                Ok(packet) if in_rows => visit(Fields(packet))?,
                Ok(_) if first => first = false,
                Ok(packet) => column(Fields(packet))?,
            }
        }
    }

    pub fn allow_several_statements(&mut self) -> Result<()> {
        self.command(SET_OPTION, &[0, 0])?;
        Ok(self.receive()?.map(drop)?)
    }

    /// Runs statements that give no rows, up to the first that fails. Adds to `found` how many rows each has found.
    pub fn execute(&mut self, statements: &str, found: &mut Vec<u64>) -> Result<Result<(), ServerError>> {
        self.command(QUERY, statements.as_bytes())?;
        loop {
            let mut fields = match self.receive()? {
                Ok([0, rest @ ..]) => Fields(rest),
                Ok(_) => return Err(malformed()),
                Err(server_error) => return Ok(Err(server_error)),
            };
            let (rows, _last_id, status) = (fields.packed()?, fields.packed()?, fields.number(2)?);
            found.push(rows);
            if status & MORE_RESULTS == 0 {
                return Ok(Ok(()));
            }
        }
    }

    pub fn command(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        self.buffer.sequence = u8::MAX;
        self.reply(&[&[kind], body].concat())
    }

    pub fn reply(&mut self, packet: &[u8]) -> Result<()> {
        let mut frames = Vec::with_capacity(packet.len() + 4);
        for frame in packet.chunks(FULL_FRAME).chain(packet.len().is_multiple_of(FULL_FRAME).then_some(&[][..])) {
            self.buffer.sequence = self.buffer.sequence.wrapping_add(1);
            frames.extend((frame.len() as u32 | u32::from(self.buffer.sequence) << 24).to_le_bytes());
            frames.extend_from_slice(frame);
        }
        self.socket.write(&frames, self.timeout).map_err(|error| self.broken(&error))
    }

    pub fn receive(&mut self) -> Result<Result<&[u8], ServerError>> {
        while !self.buffer.advance()? {
            self.await_more()?;
        }
        let packet = self.buffer.packet();
        Ok(ServerError::parse(packet).map_or(Ok(packet), Err))
    }

    pub fn await_more(&mut self) -> Result<()> {
        match self.fill(self.timeout)? {
            (0, _) => Err(self.lost(format_args!("no answer for {} s", self.timeout.as_secs()))),
            _ => Ok(()),
        }
    }

    /// See `ReadBuffer::fill`.
    pub fn fill(&mut self, timeout: Duration) -> Result<(usize, bool)> {
        self.buffer.fill(&self.socket, timeout).map_err(|error| self.broken(&error))
    }

    pub fn lost(&self, why: impl Display) -> Error {
        if self.socket.is_cancelled() {
            return Error::cancelled();
        }
        Error::retry(format!("lost the connection to the database at {}: {why}", self.host))
    }

    pub fn broken(&self, error: &io::Error) -> Error {
        match self.lost(error) {
            Error { kind: Kind::Retry, cause, .. } if TlsFailure::of(error) == Some(TlsFailure::ClientRefused) => {
                Error::stop(cause, "set ssl-cert and ssl-key in reader.url to a certificate that the server trusts")
            }
            lost => lost,
        }
    }

    /// Ends the session, and with it its locks.
    pub fn terminate(&self) {
        // The server counts a session that ends without a word as aborted, and that is all.
        let _ = self.socket.write(&[1, 0, 0, 0, QUIT], Duration::ZERO);
        self.socket.close();
    }
}

impl Holder for Connection {
    fn hand_over(&mut self, cancel: &Cancel) {
        self.socket.cancel_with(cancel);
    }

    fn answer(&mut self) -> Result<()> {
        self.query("DO 0").map(drop)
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

/// The three numbers of a version such as `8.0.21-log`.
pub fn release(version: &str) -> [u32; 3] {
    let mut numbers = version.trim_start_matches("5.5.5-").split(|c: char| !c.is_ascii_digit());
    [(); 3].map(|()| numbers.next().and_then(|digits| digits.parse().ok()).unwrap_or(0))
}

/// A row can begin with the same byte, but is then far longer.
pub fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&0xFE) && packet.len() < 9
}
