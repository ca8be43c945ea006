//! The little that differs between the two databases. All other SQL in this crate runs on both.

mod address;
mod postgres;
mod sqlite;
mod tls;
mod value;

pub(crate) use address::Address;
pub(crate) use postgres::Postgres;
pub(crate) use sqlite::Sqlite;
pub(crate) use value::{Row, Value, values};

use crate::error::Result;

/// One connection. Parameters are written `$1`, `$2` and so on.
pub(crate) trait Database: Send {
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    /// Runs a statement once for each list of parameters, and gives all the rows in that order.
    fn each(&mut self, sql: &str, parameters: Vec<Vec<Value>>) -> Result<Vec<Row>>;
    /// Inserts rows. `on_conflict` is an `ON CONFLICT` clause, or empty.
    fn insert(&mut self, into: Columns, on_conflict: &str, rows: Vec<Vec<Value>>) -> Result<()>;
    /// Replaces rows of `tasks`, each of which begins with its job and task.
    fn replace_tasks(&mut self, into: Columns, rows: Vec<Vec<Value>>) -> Result<()>;
    /// Begins a transaction. One that only reads sees one snapshot, and waits for no writer.
    fn begin(&mut self, writes: bool) -> Result<()>;
    /// Takes the lock of the server that leads, if it is free, for as long as the connection lasts.
    fn try_to_lead(&mut self) -> Result<bool>;
    /// The store's format; 0 if there is no store yet.
    fn format(&mut self) -> Result<i64>;
    /// Runs the schema of `format`, which is written for SQLite, and notes that format.
    fn migrate(&mut self, format: i64, schema: &str) -> Result<()>;
}

pub(crate) type Db = dyn Database;

/// A table, and some of its columns with commas between them.
#[derive(Clone, Copy)]
pub(crate) struct Columns(pub(crate) &'static str, pub(crate) &'static str);

impl Columns {
    fn names(self) -> impl Iterator<Item = &'static str> {
        self.1.split(',').map(str::trim)
    }
}

impl Db {
    pub(crate) fn query(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Vec<Row>> {
        self.each(sql, vec![parameters])
    }

    pub(crate) fn execute(&mut self, sql: &str, parameters: Vec<Value>) -> Result<()> {
        self.query(sql, parameters).map(drop)
    }

    /// The first row. If there is none, reading a column from it fails.
    pub(crate) fn one(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Row> {
        Ok(self.query(sql, parameters)?.into_iter().next().unwrap_or_default())
    }

    /// Inserts rows, or updates these columns of the rows that exist. The first `key` columns are
    /// the primary key.
    pub(crate) fn upsert(
        &mut self,
        into: Columns,
        key: usize,
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> = into.names().take(key).collect();
        let sets = into.names().skip(key).map(|name| format!("{name} = excluded.{name}"));
        let sets: Vec<_> = sets.collect();
        let clause = format!("ON CONFLICT ({}) DO UPDATE SET {}", keys.join(", "), sets.join(", "));
        self.insert(into, &clause, rows)
    }

    pub(crate) fn transaction<T>(
        &mut self,
        writes: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.begin(writes)?;
        let outcome = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        if outcome.is_err() {
            // The first try may only bring the failure of a write that was still under way. The
            // second fails only where the transaction has ended by itself.
            let _ = self.script("ROLLBACK").or_else(|_| self.script("ROLLBACK"));
        }
        outcome
    }
}
