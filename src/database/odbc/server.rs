//! Finds out which database an `odbc:` URL leads to, and opens sessions in which values have one form.

use std::time::Duration;

use super::address::Address;
use super::dialect::Qualifier;
use super::{Column, Connection, Dialect, Product, Query};
use crate::cancel::Cancel;
use crate::config::ConnectionSettings;
use crate::error::{Error, Result};
use crate::model::SqlType;

const UTC: &str = "SET TIME ZONE 'UTC'";

// What `SQLGetInfo` is asked for.
const DATABASE_NAME: u16 = 16;
const DBMS_NAME: u16 = 17;
const DBMS_VERSION: u16 = 18;
const QUOTE: u16 = 29;
const LONGEST_COLUMN_NAME: u16 = 30;
const TRANSACTIONS: u16 = 46;
const USER_NAME: u16 = 47;
const SCHEMA_USAGE: u16 = 91;
const CATALOG_USAGE: u16 = 92;

#[derive(Clone)]
pub struct Server {
    address: Address,
    pub dialect: Dialect,
    /// `PostgreSQL 15.8 through ODBC`.
    pub product: String,
    /// `PostgreSQL`.
    pub name: String,
    pub database: String,
    pub user: String,
    /// Empty if a table's name must have one.
    pub default_schema: String,
    pub longest_name: usize,
    pub has_transactions: bool,
    pub has_transactional_ddl: bool,
    /// The name of the job, for its locks.
    pub application: String,
    is_wide: bool,
    /// Its sessions show moments in UTC.
    pub(super) is_in_utc: bool,
}

impl Server {
    /// Only with `creates` is a missing file of SQLite's made.
    pub fn choose(given: &ConnectionSettings<'_>, creates: bool, cancel: &Cancel) -> Result<Self> {
        let mut address = Address::parse(given)?;
        if !creates && address.get("Driver").is_some_and(|driver| driver.to_lowercase().contains("sqlite")) {
            address.set("NoCreat", "1");
        }
        let asked = [
            DBMS_NAME,
            DBMS_VERSION,
            DATABASE_NAME,
            USER_NAME,
            QUOTE,
            LONGEST_COLUMN_NAME,
            TRANSACTIONS,
            SCHEMA_USAGE,
            CATALOG_USAGE,
        ];
        let [name, version, database, user, quote, longest, transactions, schemas, catalogs] =
            Connection::open(&address, Dialect::of(Product::Generic), cancel)?
                .with_driver(move |driver| Ok(asked.map(|it| driver.info(it))))?;
        let (actual, mut dialect) =
            (Product::of(&name.0), Dialect::of(address.product.unwrap_or(Product::of(&name.0))));
        actual.attributes().iter().for_each(|(key, value)| address.set(key, value));
        if dialect.product == Product::Generic {
            dialect.quote = quote.0.trim().chars().next().unwrap_or('"');
            dialect.qualifier = match (schemas.1 & 1, catalogs.1 & 1) {
                (1, _) => Qualifier::Schema,
                (_, 1) if !database.0.is_empty() && actual != Product::Sqlite => Qualifier::Catalog,
                _ => Qualifier::None,
            };
        }
        let mut server = Self {
            address,
            dialect,
            product: format!("{} {} through ODBC", name.0, version.0),
            name: name.0,
            database: database.0,
            user: user.0,
            is_in_utc: true,
            default_schema: String::new(),
            longest_name: if longest.1 == 0 || actual == Product::Sqlite { usize::MAX } else { longest.1.into() },
            has_transactions: transactions.1 != 0,
            // 2 is SQL_TC_ALL.
            has_transactional_ddl: transactions.1 == 2 && !matches!(dialect.product, Product::Mysql | Product::Oracle),
            application: given.application.clone(),
            is_wide: true,
        };
        let mut connection = server.connect(cancel)?;
        server.is_wide = choose_width(&mut connection)?;
        server.default_schema = server.find_default_schema(&mut connection)?;
        server.is_in_utc = dialect.product != Product::Generic || connection.try_execute(UTC)?.is_ok();
        Ok(server)
    }

    pub fn connect(&self, cancel: &Cancel) -> Result<Connection> {
        let (mut connection, is_wide) = (Connection::open(&self.address, self.dialect, cancel)?, self.is_wide);
        set_width(&mut connection, is_wide)?;
        self.dialect.product.session_settings().iter().try_for_each(|sql| connection.execute(sql))?;
        if self.dialect.product == Product::Generic && self.is_in_utc {
            _ = connection.try_execute(UTC)?;
        }
        connection.timeout = Duration::from_secs(3600);
        Ok(connection)
    }

    fn find_default_schema(&self, connection: &mut Connection) -> Result<String> {
        let product = self.dialect.product;
        let asked = match (product, self.dialect.qualifier) {
            (_, Qualifier::None) => return Ok("main".into()),
            (Product::Mysql, _) => "DATABASE()",
            (_, Qualifier::Catalog) => return Ok(self.database.clone()),
            (Product::Oracle, _) => "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')",
            (Product::SqlServer, _) => "SCHEMA_NAME()",
            _ => "CURRENT_SCHEMA",
        };
        match connection.try_rows(&format!("SELECT {asked}{}", product.no_table()), &[])? {
            Ok(rows) => Ok(rows.first().and_then(|row| row.get(0).text()).unwrap_or_default().trim_end().into()),
            Err(_) if product == Product::Generic => Ok(self.user.clone()),
            Err(error) => Err(connection.error(error)),
        }
    }
}

fn set_width(connection: &mut Connection, is_wide: bool) -> Result<()> {
    connection.with_driver(move |driver| {
        driver.is_wide = is_wide;
        Ok(())
    })
}

/// Whether text is to be exchanged as UTF-16. The server shows the bytes that it has got, since a wrong encoding may be
/// undone on the way back. A database that is not in Unicode is tried with less.
fn choose_width(connection: &mut Connection) -> Result<bool> {
    let (product, text) = (connection.dialect.product, SqlType::Text { length: None, is_padded: false });
    let (sent, bytes) = match product {
        Product::Postgres => ("CAST(? AS text)", "encode(convert_to(CAST(? AS text), 'UTF8'), 'hex')"),
        Product::Mysql | Product::Sqlite => ("?", "hex(?)"),
        Product::Oracle => ("TO_NCHAR(?)", "RAWTOHEX(UTL_I18N.STRING_TO_RAW(TO_NCHAR(?), 'AL32UTF8'))"),
        Product::SqlServer | Product::Db2 | Product::Generic => return Ok(true),
    };
    let name = |name| connection.dialect.identifier(name);
    let from = format!("(SELECT {sent} AS {}, {bytes} AS {}{})", name("sent"), name("bytes"), product.no_table());
    let columns = ["sent", "bytes"].map(|name| Column::new(name, "text", text.clone()));
    let mut was_altered = false;
    for sample in ["é€😀\r\n\n", "é\r\n\n", "\r\n\n"] {
        for is_wide in [product != Product::Sqlite, product == Product::Sqlite] {
            set_width(connection, is_wide)?;
            let (parameters, mut is_same) = (vec![sample.into(); 2], false);
            let query = Query { columns: &columns.each_ref(), from: &from, parameters, ..Query::default() };
            let outcome = connection.try_select(query, &mut |row| {
                let is_as_sent = row.get(1).text().is_some_and(|it| it.eq_ignore_ascii_case(&hex::encode(sample)));
                is_same = is_as_sent && row.get(0).text() == Some(sample);
                Ok(true)
            });
            match outcome {
                Ok(Ok(())) if is_same => return Ok(is_wide),
                Ok(Err(error)) if error.is_lost => return Err(connection.error(error)),
                Ok(Err(_)) => {}
                _ => was_altered = true,
            }
            connection.cancel.check()?;
        }
        if was_altered {
            break;
        }
    }
    Err(Error::stop(
        "text does not come back unchanged through the ODBC driver",
        "use the driver's Unicode version, and set its character set to UTF-8 (for Oracle, NLS_LANG=.AL32UTF8)",
    ))
}
