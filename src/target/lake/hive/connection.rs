//! One connection to a metastore: plain, or after a Kerberos login by SASL (RFC 4752), in Thrift's frames.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read};
use std::time::Duration;

use super::thrift::{self, Reply, Struct};
use crate::cancel::Cancel;
use crate::database::socket::{Host, Socket};
use crate::error::{Error, Result};
use crate::target::lake::gssapi::Context;
use crate::target::lake::kerberos;

/// A change of columns rewrites each partition's record before it is answered.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The states of a message of the login.
const START: u8 = 1;
const OK: u8 = 2;
const BAD: u8 = 3;
const ERROR: u8 = 4;
const COMPLETE: u8 = 5;

/// What protects the calls after the login.
const NOTHING: u8 = 1;
const INTEGRITY: u8 = 2;
const PRIVACY: u8 = 4;

pub struct Login {
    /// `_HOST` in it stands for the metastore's host.
    pub server: String,
    pub client: Option<String>,
    pub keytab: Option<String>,
}

pub struct Connection {
    pub host: Host,
    socket: Socket,
    input: BufReader<Incoming>,
    security: Option<(Context, u8)>,
    /// The rest of the last frame.
    unread: VecDeque<u8>,
}

struct Incoming(Socket);

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer, ANSWER_TIMEOUT) {
            Ok(0) => Err(ErrorKind::TimedOut.into()),
            // `read_exact` would try that again for ever.
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(io::Error::other(error)),
            other => other,
        }
    }
}

impl Connection {
    pub fn open(host: &Host, login: Option<&Login>, cancel: &Cancel) -> Result<Self> {
        let socket = Socket::connect(host, CONNECT_TIMEOUT, cancel).map_err(|error| {
            Error::retry(format!("cannot reach the metastore at {host}: {error}"))
                .with_fix("check that it runs, and the host and port in target.hive")
        })?;
        let input = BufReader::new(Incoming(socket.clone()));
        let mut this = Self { host: host.clone(), socket, input, security: None, unread: VecDeque::new() };
        if let (Some(login), Host::Tcp { name, .. }) = (login, host) {
            this.log_in(login, name)?;
        }
        Ok(this)
    }

    pub fn call(&mut self, method: &str, arguments: Struct) -> Result<Reply> {
        let request = thrift::request(method, arguments);
        let request = match &mut self.security {
            None => request,
            Some((_, NOTHING)) => sized(&request),
            Some((context, layer)) => sized(&context.wrap(&request, *layer == PRIVACY).map_err(Error::retry)?),
        };
        self.socket.write(&request, ANSWER_TIMEOUT).map_err(|error| self.lost(&error))?;
        thrift::read_reply(method, self).map_err(|error| self.lost(&error))
    }

    fn log_in(&mut self, login: &Login, host: &str) -> Result<()> {
        let failed = |message: String| kerberos::explain(&message);
        let server = login.server.replace("_HOST", &host.to_lowercase());
        let mut context = Context::new(&server, login.client.as_deref(), login.keytab.as_deref()).map_err(failed)?;
        let (mut challenge, mut is_established) = (vec![], false);
        self.send(START, b"GSSAPI")?;
        while !is_established {
            let token;
            (token, is_established) = context.step(&challenge).map_err(failed)?;
            self.send(OK, &token)?;
            challenge = self.receive(OK)?;
        }
        let offered = context.unwrap(&challenge, false).map_err(failed)?.first().copied().unwrap_or_default();
        let layer = [PRIVACY, INTEGRITY, NOTHING].into_iter().find(|layer| offered & layer != 0);
        let layer = layer.ok_or_else(|| self.refused("it offers no protection that is known"))?;
        let largest = if layer == NOTHING { 0 } else { u8::MAX };
        self.send(COMPLETE, &context.wrap(&[layer, largest, largest, largest], false).map_err(failed)?)?;
        self.receive(COMPLETE)?;
        self.security = Some((context, layer));
        Ok(())
    }

    fn send(&self, state: u8, payload: &[u8]) -> Result<()> {
        self.socket.write(&[&[state], &sized(payload)[..]].concat(), ANSWER_TIMEOUT).map_err(|error| self.lost(&error))
    }

    fn receive(&mut self, expected: u8) -> Result<Vec<u8>> {
        let message =
            thrift::read_array(&mut self.input).and_then(|[state]| Ok((state, thrift::read_sized(&mut self.input)?)));
        match message.map_err(|error| self.lost(&error))? {
            (state, payload) if state == expected => Ok(payload),
            (BAD | ERROR, why) => Err(self.refused(&String::from_utf8_lossy(&why))),
            _ => Err(self.lost(&thrift::not_thrift())),
        }
    }

    fn refused(&self, why: &str) -> Error {
        Error::stop(
            format!("the metastore refuses the login: {why} ({})", self.host),
            "set target.kerberos.hive_principal to the metastore's hive.metastore.kerberos.principal",
        )
    }

    fn lost(&self, error: &io::Error) -> Error {
        Error::retry(format!("lost the connection to the metastore at {}: {error}", self.host)).with_fix(
            "if this lasts, check that target.hive names its Thrift port, \
             and that target.kerberos.hive_principal is set if, and only if, it uses Kerberos",
        )
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((context, layer)) = &mut self.security else { return self.input.read(buffer) };
        while self.unread.is_empty() {
            let frame = thrift::read_sized(&mut self.input)?;
            let frame = if *layer == NOTHING { Ok(frame) } else { context.unwrap(&frame, *layer == PRIVACY) };
            self.unread = frame.map_err(io::Error::other)?.into();
        }
        self.unread.read(buffer)
    }
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
