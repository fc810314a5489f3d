//! A connection through ODBC whose waits can be called off.
//!
//! Invariant: the driver is called only on the connection's own thread. A caller that gives up leaves that thread behind, and
//! it rolls back and disconnects as soon as the driver returns.

use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::address::Address;
use super::driver::{Described, Driver, Fetch, Listing, Outcome, Parameter, Run, Running};
use super::{Column, Dialect, DriverError, library, value};
use crate::cancel::{Cancel, TICK};
use crate::error::{Error, Result};
use crate::model::Row;

/// Rows come from the driver's thread in batches of about so many bytes.
const BATCH: usize = 64 << 10;
const GOODBYE: Duration = Duration::from_millis(200);

type Job = Box<dyn FnOnce(&mut Outcome<Driver>) + Send>;
/// False if no more are wanted.
type Deliver<'a> = &'a mut dyn FnMut(Vec<Row>) -> bool;
pub type Visit<'a> = &'a mut dyn FnMut(Row) -> Result<bool>;

enum Reply<T> {
    Rows(Vec<Row>),
    Done(Outcome<T>),
}

/// Columns of a table, or of a query in brackets.
#[derive(Default)]
pub struct Query<'a> {
    pub columns: &'a [&'a Column],
    pub from: &'a str,
    /// Empty for all rows.
    pub condition: &'a str,
    pub parameters: Vec<Parameter>,
    pub order: &'a [&'a Column],
    pub limit: Option<usize>,
}

pub struct Connection {
    pub dialect: Dialect,
    /// How long the driver may stay silent.
    pub timeout: Duration,
    pub cancel: Cancel,
    /// None once a wait has been given up.
    jobs: Option<Sender<Job>>,
    running: Running,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

fn read(run: &mut Run<'_>, mut columns: Vec<Fetch>, most: usize, deliver: Deliver<'_>) -> Outcome<()> {
    columns.resize(run.width()?, Fetch::Text);
    let (mut rows, mut size) = (Vec::new(), 0);
    for _ in (0..most).take_while(|_| !columns.is_empty()) {
        let Some(row) = run.next_row(&columns)? else { break };
        size += row.size();
        rows.push(row);
        if size > BATCH && !deliver(std::mem::take(&mut rows)) {
            return Ok(());
        }
        size *= usize::from(!rows.is_empty());
    }
    deliver(rows);
    Ok(())
}

impl Connection {
    pub(super) fn open(address: &Address, dialect: Dialect, cancel: &Cancel) -> Result<Self> {
        let (environment, text, running) = (library::environment()?, address.connection_string(), Running::default());
        let ((jobs, queue), shared) = (crossbeam_channel::unbounded::<Job>(), running.clone());
        std::thread::spawn(move || {
            library::use_utf8();
            let mut driver = Driver::connect(environment, &text, shared);
            queue.iter().for_each(|job| job(&mut driver));
        });
        let timeout = Duration::from_secs(60);
        let mut connection = Self { dialect, timeout, cancel: cancel.clone(), jobs: Some(jobs), running };
        match connection.call(|_, _| Ok(()), &mut |_| Ok(true))? {
            Ok(()) => Ok(connection),
            Err(error) => {
                Err(connection.error(DriverError { message: address.without_secrets(&error.message), ..error }))
            }
        }
    }

    pub fn error(&self, error: DriverError) -> Error {
        error.into_error(self.dialect.product)
    }

    /// Waits briefly for the disconnect, so that the process does not end in the middle of the driver's code.
    pub(super) fn close(&mut self) {
        let (done, is_done) = crossbeam_channel::bounded::<()>(0);
        let close: Job = Box::new(move |driver| drop((std::mem::replace(driver, Err(DriverError::default())), done)));
        if self.jobs.take().is_some_and(|jobs| jobs.send(close).is_ok())
            && is_done.recv_timeout(GOODBYE).is_err_and(|it| it.is_timeout())
        {
            self.give_up();
        }
    }

    fn give_up(&mut self) {
        let running = self.running.clone();
        self.jobs = None;
        std::thread::spawn(move || running.cancel());
    }

    fn call<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Driver, Deliver<'_>) -> Outcome<T> + Send + 'static,
        visit: Visit<'_>,
    ) -> Result<Outcome<T>> {
        let (reply, replies) = crossbeam_channel::bounded(1);
        let (stop, is_stopped) = crossbeam_channel::bounded(1);
        let job: Job = Box::new(move |driver| {
            let outcome = driver.as_mut().map_err(|error| error.clone()).and_then(|driver| {
                let outcome = work(driver, &mut |rows| reply.send(Reply::Rows(rows)).is_ok() && is_stopped.is_empty());
                outcome.map_err(|error| DriverError { is_lost: driver.is_lost(), ..error })
            });
            _ = reply.send(Reply::Done(outcome));
        });
        let silent = || Error::retry("the ODBC driver does not answer");
        self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok()).ok_or_else(silent)?;
        let (mut heard_at, mut wants_more) = (Instant::now(), true);
        loop {
            match replies.recv_timeout(TICK) {
                Ok(Reply::Done(outcome)) => return Ok(outcome),
                Ok(Reply::Rows(rows)) => {
                    for row in rows {
                        wants_more = wants_more && visit(row)?;
                    }
                    _ = (!wants_more).then(|| stop.try_send(()));
                    heard_at = Instant::now();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(silent()),
            }
            if self.cancel.is_cancelled() || heard_at.elapsed() > self.timeout {
                self.give_up();
                return Err(self.cancel.check().err().unwrap_or_else(silent));
            }
        }
    }

    pub(super) fn with_driver<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Driver) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        self.call(|driver, _| work(driver), &mut |_| Ok(true))?.map_err(|error| self.error(error))
    }

    pub fn begin(&mut self) -> Result<()> {
        self.with_driver(|driver| driver.check(driver.handle.set_autocommit(false)))
    }

    pub fn end(&mut self, commits: bool) -> Result<()> {
        self.with_driver(move |driver| {
            let ended = if commits { driver.handle.commit() } else { driver.handle.rollback() };
            driver.check(ended).map_err(|error| DriverError { had_values: true, ..error })?;
            driver.check(driver.handle.set_autocommit(true))
        })
    }

    /// Runs a statement once for each list of parameters. Returns the rows that each run has changed, where the driver tells.
    pub fn try_each(&mut self, sql: &str, runs: Vec<Vec<Parameter>>) -> Result<Outcome<Vec<Option<usize>>>> {
        let (sql, had_values) = (sql.to_owned(), runs.iter().any(|run| !run.is_empty()));
        let work = move |driver: &mut Driver, _: Deliver<'_>| {
            let (mut run, is_repeated) = (driver.statement()?, runs.len() > 1);
            is_repeated.then(|| run.prepare(&sql)).transpose()?;
            runs.into_iter().map(|parameters| run.execute((!is_repeated).then_some(&sql), parameters)).collect()
        };
        Ok(self.call(work, &mut |_| Ok(true))?.map_err(|error| DriverError { had_values, ..error }))
    }

    pub fn try_execute(&mut self, sql: &str) -> Result<Outcome<()>> {
        Ok(self.try_each(sql, vec![Vec::new()])?.map(drop))
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.try_execute(sql)?.map_err(|error| self.error(error))
    }

    fn fetch(
        &mut self,
        (sql, parameters): (String, Vec<Parameter>),
        (columns, limit): (Vec<Fetch>, Option<usize>),
        visit: Visit<'_>,
    ) -> Result<Outcome<()>> {
        let (had_values, hint) = (!parameters.is_empty(), limit.filter(|_| !self.dialect.can_limit()));
        let work = move |driver: &mut Driver, deliver: Deliver<'_>| {
            let mut run = driver.statement()?;
            hint.into_iter().for_each(|most| run.limit_rows(most));
            run.execute(Some(&sql), parameters)?;
            read(&mut run, columns, limit.unwrap_or(usize::MAX), deliver)
        };
        Ok(self.call(work, visit)?.map_err(|error| DriverError { had_values, ..error }))
    }

    /// For the catalog and the like: the values are the driver's own text.
    pub fn try_rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Outcome<Vec<Row>>> {
        let (parameters, mut rows) = (parameters.iter().map(|&text| text.into()).collect(), Vec::new());
        let keep = &mut |row| {
            rows.push(row);
            Ok(true)
        };
        Ok(self.fetch((sql.into(), parameters), (Vec::new(), None), keep)?.map(|()| rows))
    }

    pub fn rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Row>> {
        self.try_rows(sql, parameters)?.map_err(|error| self.error(error))
    }

    /// The first value of the first row, or else nothing.
    pub fn text(&mut self, sql: &str, parameters: &[&str]) -> Result<String> {
        Ok(self.rows(sql, parameters)?.first().and_then(|row| row.get(0).text()).unwrap_or_default().into())
    }

    /// Hands over rows, in the forms of `value::normal`, until `visit` returns false.
    pub fn try_select(&mut self, query: Query<'_>, visit: Visit<'_>) -> Result<Outcome<()>> {
        let Query { columns, from, condition, parameters, order, limit } = query;
        let dialect = self.dialect;
        let list: Vec<_> = columns.iter().map(|column| column.selection(dialect).0).collect();
        let order: Vec<_> = order.iter().map(|column| column.reference(dialect)).collect();
        let sql = dialect.select(&list.join(", "), from, condition, &order.join(", "), limit);
        self.try_read((sql, parameters), columns, limit, from, visit)
    }

    /// The same, for a statement that lists the `selection` of each column. Errors name `table`.
    pub fn try_read(
        &mut self,
        statement: (String, Vec<Parameter>),
        columns: &[&Column],
        limit: Option<usize>,
        table: &str,
        visit: Visit<'_>,
    ) -> Result<Outcome<()>> {
        let dialect = self.dialect;
        let fetches = columns.iter().map(|column| column.selection(dialect).1).collect();
        let outcome = self
            .fetch(statement, (fetches, limit), &mut |row| visit(value::normal_row(row, columns, table, dialect)?))?;
        // Its constants may be values of rows.
        Ok(outcome.map_err(|error| DriverError { had_values: true, ..error }))
    }

    pub fn select(&mut self, query: Query<'_>, visit: Visit<'_>) -> Result<()> {
        self.try_select(query, visit)?.map_err(|error| self.error(error))
    }

    pub fn has_rows(&mut self, from: &str, condition: &str, parameters: Vec<Parameter>) -> Result<bool> {
        let (sql, mut found) = (self.dialect.select("1", from, condition, "", Some(1)), false);
        let note = &mut |_| {
            found = true;
            Ok(true)
        };
        self.fetch((sql, parameters), (Vec::new(), Some(1)), note)?.map(|()| found).map_err(|error| self.error(error))
    }

    /// It is empty if the driver does not have that call.
    pub(super) fn list(&mut self, listing: Listing, names: [String; 3]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let work = move |driver: &mut Driver, deliver: Deliver<'_>| {
            let mut run = driver.statement()?;
            run.list(listing, &names)?;
            read(&mut run, Vec::new(), usize::MAX, deliver)
        };
        let keep = &mut |row| {
            rows.push(row);
            Ok(true)
        };
        match self.call(work, keep)? {
            Err(error) if !matches!(&*error.state, "IM001" | "HYC00") => Err(self.error(error)),
            _ => Ok(rows),
        }
    }

    pub(super) fn describe_result(&mut self, sql: String) -> Result<Outcome<Vec<Described>>> {
        let work = move |driver: &mut Driver, _: Deliver<'_>| {
            let mut run = driver.statement()?;
            run.execute(Some(&sql), Vec::new())?;
            (1..=run.width()? as u16).map(|number| run.describe(number)).collect()
        };
        self.call(work, &mut |_| Ok(true))
    }
}
