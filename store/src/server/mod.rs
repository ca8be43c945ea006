//! The tables of `hostq serve`, which it writes beside the collector.

mod deliveries;
mod driven;
mod schedules;
mod tokens;

use std::time::Duration;

use hostq_shared::{Namespace, wire};
use jiff::Timestamp;

pub use self::{
    deliveries::{Delivery, WebhookPlace},
    driven::{Driven, Edge, Intake, Looked, NewDriven},
    schedules::{KeptSchedule, OpenRun},
    tokens::{Role, Token},
};
use crate::{
    Location, Reader, Writer, activity,
    connection::{Access, Connection},
    database::{Db, values},
    error::{Result, StoreError, refuse},
};

const ACTIVITY_KEPT: Duration = Duration::from_secs(8 * 24 * 3600);
/// Another process may be making the same store just now.
const WAIT_FOR_MIGRATION: Duration = Duration::from_secs(5);

/// A connection that reads the whole store, and writes the server's own tables.
pub struct ServerStore {
    /// Reads on the same connection.
    pub reader: Reader,
}

impl ServerStore {
    /// It connects at its first use, and again after a failure.
    pub fn new(location: Location, namespace: Namespace) -> Self {
        Self { reader: Reader::on(Connection::new(location, namespace, Access::Write)) }
    }

    /// Makes or migrates the store, if it needs that.
    pub fn prepare(
        location: &Location,
        namespace: &Namespace,
        on_migration: impl Fn(),
    ) -> Result<()> {
        let is_ready = || Self::new(location.clone(), namespace.clone()).reader.offset().is_ok();
        for wait in [Duration::ZERO, WAIT_FOR_MIGRATION] {
            match Writer::open(location, namespace, wait, &on_migration) {
                Err(StoreError::InUse) if is_ready() => return Ok(()),
                Err(StoreError::InUse) => {}
                opened => return opened.map(drop),
            }
        }
        match is_ready() {
            true => Ok(()),
            false => refuse("an older collector is using it, so it cannot be migrated; stop that"),
        }
    }

    /// Tries to become the one server of this store that sends webhooks and drives jobs. It stays
    /// that until a call fails: from then on it does not connect again, and so cannot write.
    pub fn lead(&mut self) -> Result<bool> {
        self.reader.connection.lead()
    }

    /// Whether a request has an outcome.
    pub fn has_outcome(&mut self, id: &str) -> Result<bool> {
        self.read(|db| Ok(Intake(db).outcome_of(id)?.is_some()))
    }

    /// Notes `outcome` for a request, unless it has one. Gives the outcome that counts.
    pub fn first_outcome(&mut self, id: &str, outcome: &str, until: Timestamp) -> Result<String> {
        let upsert = "INSERT INTO requests VALUES ($1, $2, $3)
            ON CONFLICT (id) DO UPDATE SET expires_at = requests.expires_at RETURNING outcome";
        self.write(|db| db.one(upsert, values![id, outcome, until])?.text())
    }

    /// Deletes what has expired.
    pub fn tidy(&mut self) -> Result<()> {
        let now = wire::now();
        self.write(|db| {
            for table in ["sessions", "requests"] {
                db.execute(&format!("DELETE FROM {table} WHERE expires_at < $1"), values![now])?;
            }
            activity::forget_before(db, now.checked_sub(ACTIVITY_KEPT).unwrap_or_default())
        })
    }

    fn read<T>(&mut self, read: impl Fn(&mut Db) -> Result<T>) -> Result<T> {
        self.reader.connection.transaction(false, read)
    }

    fn write<T>(&mut self, write: impl Fn(&mut Db) -> Result<T>) -> Result<T> {
        self.reader.connection.transaction(true, write)
    }
}
