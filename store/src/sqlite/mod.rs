//! The store in a SQLite file.

mod file;
mod pages;
mod position;
mod sql;
mod tables;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use hostq_shared::{Entry, Namespace, State, wire::STATES};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, OptionalExtension, TransactionBehavior};

pub use self::pages::Pages;
use self::{
    sql::{all, execute, time_text},
    tables::SqliteTables,
};
use crate::{
    batch::{self, Written},
    bookmark::{Bookmark, Gap},
    error::Result,
};

const PRUNE_JOBS: i64 = 256;
const PRINT_BYTES: usize = 256 * 1024;
const TABLES_BY_JOB: [&str; 7] = ["tasks", "messages", "spans", "parts", "early", "heard", "jobs"];

/// The one writer of a store.
pub struct Store {
    db: Connection,
    path: PathBuf,
    /// Declared after `db`, since closing it sooner would also release SQLite's own locks.
    _lock: File,
}

impl Store {
    /// Opens the store, or makes it. A file that is refused is left as it is.
    pub fn open(path: &Path, namespace: &Namespace) -> Result<Self> {
        let lock = file::lock(path)?;
        // SQLite gives meanings of its own to names such as ":memory:".
        let path = path.canonicalize()?;
        let mut db = file::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        file::prepare(&mut db, namespace)?;
        Ok(Self { db, path, _lock: lock })
    }

    /// A reader that never waits for this writer.
    pub fn pages(&self) -> Result<Pages> {
        file::connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY).map(Pages::new)
    }

    /// The last message stored.
    pub fn bookmark(&self) -> Result<Option<Bookmark>> {
        position::load_bookmark(&self.db)
    }

    /// Stores a batch, the gap before it and the new bookmark in one transaction. `with_lines` also
    /// queues a JSON line for each new result.
    pub fn write(
        &mut self,
        entries: &[Entry],
        gap: Option<&Gap>,
        with_lines: bool,
    ) -> Result<Written> {
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let written = batch::write(SqliteTables::new(&db)?, entries, with_lines)?;
        gap.map_or(Ok(()), |gap| position::save_gap(&db, gap))?;
        entries.last().map_or(Ok(()), |last| position::save_bookmark(&db, &Bookmark::of(last)))?;
        db.commit()?;
        Ok(written)
    }

    /// The number of tasks in each state.
    pub fn tally(&self) -> Result<Vec<(State, i64)>> {
        let mut select = self.db.prepare_cached("SELECT tasks FROM tally WHERE state = ?")?;
        let count = |state: State| {
            let tasks = select.query_row([state.as_str()], |row| row.get(0)).optional()?;
            Ok((state, tasks.unwrap_or(0)))
        };
        STATES.into_iter().map(count).collect()
    }

    /// Deletes some jobs that have not changed for `keep`, and gives their number. An unfinished
    /// job stays for `grace` longer, since its results may still arrive.
    pub fn prune(&mut self, now: Timestamp, keep: Duration, grace: Duration) -> Result<usize> {
        let ago = |age| time_text(now.checked_sub(age).unwrap_or(Timestamp::MIN));
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // An ID begins with its time, which spares a look at every job that is too young.
        let millisecond = u64::try_from(now.as_millisecond()).unwrap_or(0);
        let millisecond = u128::from(millisecond).saturating_sub(keep.as_millis());
        let youngest = uuid::Uuid::from_u128((millisecond + 1) << 80).to_string();
        let old: Vec<(String,)> = all(
            &db,
            "SELECT job FROM jobs WHERE job < ? AND updated_at < iif(finished, ?, ?) LIMIT ?",
            (youngest, ago(keep), ago(keep.saturating_add(grace)), PRUNE_JOBS),
        )?;
        for (job,) in &old {
            let uncount = "UPDATE tally SET tasks = tally.tasks - gone.tasks
                FROM (SELECT state, count(*) AS tasks FROM tasks WHERE job = ? GROUP BY state) gone
                WHERE tally.state = gone.state";
            execute(&db, uncount, [job])?;
            for table in TABLES_BY_JOB {
                execute(&db, &format!("DELETE FROM {table} WHERE job = ?"), [job])?;
            }
        }
        db.commit()?;
        Ok(old.len())
    }

    /// The oldest lines that wait to be printed, and the ID of the last of them.
    pub fn unprinted(&self) -> Result<Option<(Vec<String>, i64)>> {
        let mut select = self.db.prepare_cached("SELECT id, line FROM unprinted ORDER BY id")?;
        let (mut rows, mut lines, mut bytes, mut last) = (select.query([])?, Vec::new(), 0, None);
        while bytes < PRINT_BYTES
            && let Some(row) = rows.next()?
        {
            let line: String = row.get(1)?;
            (bytes, last) = (bytes + line.len(), Some(row.get(0)?));
            lines.push(line);
        }
        Ok(last.map(|last| (lines, last)))
    }

    /// Deletes the lines up to the ID `last`.
    pub fn printed(&self, last: i64) -> Result<()> {
        execute(&self.db, "DELETE FROM unprinted WHERE id <= ?", [last]).map(drop)
    }
}
