//! The SQLite file.

mod batch;
mod bookmark;
mod file;
mod job;
mod message;
mod pages;
mod task;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use hostq_shared::{Entry, Namespace, State, wire::STATES};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, TransactionBehavior};

use self::batch::Batch;
use crate::error::Fault;

pub(crate) use bookmark::{Bookmark, Cause, Gap};
pub(crate) use pages::Pages;

const PRUNE_JOBS: i64 = 256;
const PRINT_BYTES: usize = 256 * 1024;
const TABLES_BY_JOB: [&str; 7] = ["tasks", "messages", "spans", "parts", "early", "heard", "jobs"];

pub(crate) struct Store {
    db: Connection,
    path: PathBuf,
    /// Declared after `db`, since closing it sooner would also release SQLite's own locks.
    _claim: File,
}

impl Store {
    pub(crate) fn open(path: &Path, namespace: &Namespace) -> Result<Self, Fault> {
        let claim = file::claim(path)?;
        // SQLite gives meanings of its own to names such as ":memory:".
        let path = path.canonicalize()?;
        let mut db = file::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        file::prepare(&mut db, namespace)?;
        Ok(Self { db, path, _claim: claim })
    }

    /// A reader that never waits for this writer.
    pub(crate) fn pages(&self) -> Result<Pages, Fault> {
        file::connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY).map(Pages::new)
    }

    pub(crate) fn bookmark(&self) -> Result<Option<Bookmark>, Fault> {
        Bookmark::load(&self.db)
    }

    /// Stores all of it or none, and gives the number of new results.
    pub(crate) fn write(
        &mut self,
        entries: &[Entry],
        gap: Option<&Gap>,
        with_lines: bool,
    ) -> Result<u64, Fault> {
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut batch = Batch::new(&db, with_lines)?;
        entries.iter().try_for_each(|entry| batch.read(entry))?;
        let results = batch.finish()?;
        gap.map_or(Ok(()), |gap| gap.save(&db))?;
        entries.last().map_or(Ok(()), |last| Bookmark::of(last).save(&db))?;
        db.commit()?;
        Ok(results)
    }

    /// The number of tasks in each state.
    pub(crate) fn tally(&self) -> Result<Vec<(State, i64)>, Fault> {
        let mut select = self.db.prepare_cached("SELECT tasks FROM tally WHERE state = ?")?;
        let count = |state: State| {
            let tasks = select.query_row([state.as_str()], |row| row.get(0)).optional()?;
            Ok((state, tasks.unwrap_or(0)))
        };
        STATES.into_iter().map(count).collect()
    }

    /// Deletes some jobs that have had no news for `keep`, and gives their number. One that is not
    /// finished gets `patience` on top, since its news may be yet to come.
    pub(crate) fn prune(
        &mut self,
        now: Timestamp,
        keep: Duration,
        patience: Duration,
    ) -> Result<usize, Fault> {
        let ago = |age| time_text(now.checked_sub(age).unwrap_or(Timestamp::MIN));
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // An ID begins with its time, which spares a look at every job that is too young.
        let millisecond = u64::try_from(now.as_millisecond()).unwrap_or(0);
        let millisecond = u128::from(millisecond).saturating_sub(keep.as_millis());
        let youngest = uuid::Uuid::from_u128((millisecond + 1) << 80).to_string();
        let old: Vec<String> = all(
            &db,
            "SELECT job FROM jobs WHERE job < ? AND updated_at < iif(finished, ?, ?) LIMIT ?",
            (youngest, ago(keep), ago(keep.saturating_add(patience)), PRUNE_JOBS),
            |row| row.get(0),
        )?;
        for job in &old {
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
    pub(crate) fn unprinted(&self) -> Result<Option<(Vec<String>, i64)>, Fault> {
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

    pub(crate) fn printed(&self, last: i64) -> Result<(), Fault> {
        execute(&self.db, "DELETE FROM unprinted WHERE id <= ?", [last]).map(drop)
    }
}

/// Gives the number of rows changed.
fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize, Fault> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

fn all<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>, Fault> {
    Ok(db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
}

/// Always three decimals, so that times sort as text.
fn time_text(time: Timestamp) -> String {
    format!("{time:.3}")
}
