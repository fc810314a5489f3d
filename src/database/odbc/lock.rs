//! Named locks that belong to a session, on the servers that give any user such a lock.

use std::fs::{File, TryLockError};
use std::time::Duration;

use super::{Connection, Product, Server};
use crate::cancel::{Cancel, TICK};
use crate::database::lease::{Holder, LEASE, Lease, await_lock};
use crate::error::{Error, Result};

pub struct Leader {
    connection: Connection,
    /// SQLite has no server, so a file beside the database is locked.
    file: Option<File>,
}

impl Holder for Leader {
    fn hand_over(&mut self, cancel: &Cancel) {
        self.connection.cancel = cancel.clone();
    }

    fn answer(&mut self) -> Result<()> {
        let product = self.connection.dialect.product;
        match self.connection.try_rows(&format!("SELECT 1{}", product.no_table()), &[])? {
            // A refusal of the syntax is an answer too.
            Err(error) if error.is_lost || product != Product::Generic => {
                Err(Error::retry(self.connection.error(error).cause))
            }
            _ => Ok(()),
        }
    }

    fn release(&mut self) {
        self.file = None;
        self.connection.close();
    }
}

impl Server {
    /// Whether a second instance finds the first, wherever that runs.
    pub fn has_locks(&self) -> bool {
        matches!(self.dialect.product, Product::Postgres | Product::Mysql | Product::Sqlite | Product::SqlServer)
    }

    fn lock_key(&self, purpose: &str) -> u64 {
        let digest = openssl::sha::sha256(format!("{} {purpose} {}", self.application, self.database).as_bytes());
        digest.iter().take(7).fold(0, |key, &byte| key << 8 | u64::from(byte))
    }

    fn try_lock(&self, connection: &mut Connection, key: u64) -> Result<bool> {
        let sql = match self.dialect.product {
            Product::Postgres => format!("SELECT 1 WHERE pg_try_advisory_lock({key})"),
            Product::Mysql => format!("SELECT GET_LOCK('cdc {key}', 0)"),
            Product::SqlServer => {
                connection.execute(&format!("EXEC sp_getapplock 'cdc {key}', 'Exclusive', 'Session', 0"))?;
                format!("SELECT 1 WHERE APPLOCK_MODE('public', 'cdc {key}', 'Session') = 'Exclusive'")
            }
            _ => return Ok(true),
        };
        Ok(connection.text(&sql, &[])? == "1")
    }

    /// Takes the lock that lets one instance run. `answered` is called each time that the server shows that it lives.
    pub fn take_lock(
        &self,
        cancel: &Cancel,
        busy: impl FnMut(Duration) -> Result<()>,
        answered: impl Fn() + Send + 'static,
    ) -> Result<Lease<Leader>> {
        let (mut connection, key, mut file) = (self.connect(cancel)?, self.lock_key("leader"), None);
        match self.dialect.product {
            Product::Postgres => {
                _ = connection.try_execute(&format!("SET idle_session_timeout = {}", LEASE.as_millis()))?
            }
            Product::Mysql => connection.execute(&format!("SET wait_timeout = {}", LEASE.as_secs()))?,
            Product::Sqlite => {
                let path = connection.text("SELECT file FROM pragma_database_list WHERE name = 'main'", &[])?;
                let job = self.application.replace(' ', "-");
                // A reader may have no right to write there. The fence of its own job then keeps instances apart.
                file = File::create(format!("{path}-{job}.lock")).ok();
            }
            _ => {}
        }
        connection.timeout = if file.is_some() { connection.timeout } else { LEASE };
        await_lock(cancel, busy, || match &file {
            Some(file) => Ok(!matches!(file.try_lock(), Err(TryLockError::WouldBlock))),
            None => self.try_lock(&mut connection, key),
        })?;
        Ok(Lease::keep(Leader { connection, file }, cancel, move |leader| leader.answer().map(|()| answered())))
    }

    /// Ends the session that has called this last, where a user may do so. Its locks on rows then go too.
    pub fn end_last_writer(&self, connection: &mut Connection) -> Result<()> {
        let (key, product) = (self.lock_key("writer"), self.dialect.product);
        while matches!(product, Product::Postgres | Product::Mysql) && !self.try_lock(connection, key)? {
            if product == Product::Postgres {
                connection.execute(&format!(
                    "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1 \
                     AND (classid::int8 << 32 | objid::int8) = {key}"
                ))?;
            } else if let Ok(holder) =
                connection.text(&format!("SELECT IS_USED_LOCK('cdc {key}')"), &[])?.parse::<u64>()
            {
                match connection.try_execute(&format!("KILL {holder}"))? {
                    Err(error) if error.native != 1094 => return Err(connection.error(error)),
                    _ => {}
                }
            }
            connection.cancel.sleep(TICK / 4)?;
        }
        Ok(())
    }
}
