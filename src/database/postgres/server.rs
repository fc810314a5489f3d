//! One server of those that a URL names, so that all connections of a run go to the same one.

use super::address::{Address, SessionAttrs};
use super::connection::{Connection, Purpose, SyncStandby};
use super::sql::list;
use super::transcoder::Transcoder;
use crate::cancel::Cancel;
use crate::config::{Charset, ConnectionSettings};
use crate::database::hosts::{self, Chosen, Suitability};
use crate::database::socket::Host;
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Server {
    pub address: Address,
    pub host: Host,
    /// The `application_name` of our sessions.
    pub application: String,
    /// What the bytes of a `SQL_ASCII` database mean.
    charset: Option<Charset>,
    sync_standby: SyncStandby,
}

impl Server {
    /// Returns the server with an SQL connection to it. Where `target_session_attrs` allows several, the first that
    /// `is_preferred` wins.
    pub fn choose(
        given: &ConnectionSettings<'_>,
        charset: Option<Charset>,
        mut is_preferred: impl FnMut(&mut Connection) -> Result<bool>,
        cancel: &Cancel,
    ) -> Result<Chosen<(Self, Connection)>> {
        let address = Address::parse(given)?;
        let connect = |host: &Host| {
            let server = Self {
                address: address.clone(),
                host: host.clone(),
                application: given.application.clone(),
                charset,
                sync_standby: SyncStandby::default(),
            };
            server.connect(Purpose::Sql, cancel).map(|connection| (server, connection))
        };
        let has_choice = address.hosts.len() > 1 && address.session_attrs != SessionAttrs::Primary;
        let judge = |(_, connection): &mut (Self, Connection)| {
            Ok(match (address.session_attrs, connection.standby) {
                (SessionAttrs::Primary, true) => Suitability::Unsuitable("is a standby"),
                (SessionAttrs::Standby, false) => Suitability::Unsuitable("is a primary"),
                _ if !has_choice || is_preferred(connection)? => Suitability::Best,
                (SessionAttrs::PreferStandby, false) => Suitability::Fallback { rank: 1 },
                _ => Suitability::Fallback { rank: 0 },
            })
        };
        hosts::choose(&address.hosts, connect, judge, "check the hosts and target_session_attrs in reader.url")
    }

    /// The same server, with secrets that may have been rotated since it was chosen.
    pub fn with_secrets(&self, given: &ConnectionSettings<'_>) -> Result<Self> {
        Ok(Self { address: Address::parse(given)?, ..self.clone() })
    }

    /// A session that finds triggers' tables and operators as the application's do, and whose commits are as durable.
    pub fn connect_as_application(&self, cancel: &Cancel) -> Result<Connection> {
        Connection::open_as_application(&self.address, &self.host, &self.application, cancel)
    }

    /// The values that the role's sessions get, for settings that ours override.
    pub fn defaults<const N: usize>(&self, names: [&str; N], cancel: &Cancel) -> Result<[String; N]> {
        let mut connection =
            Connection::open_with(&self.address, &self.host, &self.application, (Purpose::Sql, &names), cancel)?;
        let row = connection
            .row(&format!("SELECT {}", list(names.map(|it| format!("pg_catalog.current_setting('{it}')")))))?;
        Ok(std::array::from_fn(|column| row.get(column).unwrap_or_default()))
    }

    pub fn connect(&self, purpose: Purpose, cancel: &Cancel) -> Result<Connection> {
        let mut connection = Connection::open(&self.address, &self.host, &self.application, purpose, cancel)?;
        connection.sync_standby = self.sync_standby.clone();
        if purpose == Purpose::Replication {
            connection.read_sync_standby()?;
        }
        let charset = self.charset.filter(|_| connection.encoding == "SQL_ASCII");
        if let Some(transcoder) = charset.and_then(Transcoder::new) {
            connection.query("SET client_encoding = SQL_ASCII")?;
            connection.transcoder = Some(transcoder);
        }
        Ok(connection)
    }
}
