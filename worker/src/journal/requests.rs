//! What the journal keeps of requests other than orders: cancels and drains.

use std::ops::RangeInclusive;

use hostq_shared::{
    JobId, PublicKey,
    wire::{DrainRecord, Json},
};
use rusqlite::params;

use super::{Journal, Result, json, required, text};

/// In a cancel's `signer`, stands for anyone's tasks.
const ANYONE: &str = "";

impl Journal {
    /// Flags the unfinished tasks in `range`, and remembers it for those that have yet to arrive.
    /// Gives the rows of the running ones. With `only_of`, it touches only what that key signed or requested.
    pub(crate) fn cancel(
        &self,
        job: JobId,
        range: RangeInclusive<u32>,
        only_of: Option<PublicKey>,
        keep_until: i64,
    ) -> Result<Vec<i64>> {
        let (job, signer) = (job.to_string(), only_of.map_or(ANYONE.into(), |key| key.to_string()));
        let (first, last) = range.into_inner();
        self.execute(
            "INSERT OR IGNORE INTO cancels VALUES (?, ?, ?, ?, ?)",
            params![job, first, last, signer, keep_until],
        )?;
        self.execute(
            "UPDATE tasks SET cancelled = 1, due = 0 WHERE job = ?1 AND task BETWEEN ?2 AND ?3 AND state < 4
             AND (?4 = '' OR (SELECT ?4 IN (signer, work ->> '$.requested_by') FROM orders WHERE orders.id = order_id))",
            params![job, first, last, signer],
        )?;
        let running = "SELECT id FROM tasks WHERE job = ? AND task BETWEEN ? AND ? AND state = 3 AND cancelled";
        self.all(running, params![job, first, last], |row| row.get(0))
    }

    /// The key for which a server signed the task in `row`.
    pub(crate) fn requester(&self, row: i64) -> Result<Option<PublicKey>> {
        let sql = "SELECT work ->> '$.requested_by' FROM orders JOIN tasks ON orders.id = order_id WHERE tasks.id = ?";
        let key = self.first(sql, [row], |row| row.get::<_, Option<String>>(0))?;
        Ok(key.flatten().and_then(|key| key.parse().ok()))
    }

    /// The tasks of `job` that were cancelled ahead of an order that `owners` signed and requested.
    pub(crate) fn cancelled_before_arrival(
        &self,
        job: &str,
        owners: [Option<PublicKey>; 2],
    ) -> Result<Vec<RangeInclusive<u32>>> {
        let cancels = self.all(
            "SELECT first_task, last_task, signer FROM cancels WHERE job = ?",
            [job],
            |row| {
                let applies = text(row, 2)?.is_some_and(|only_of| {
                    only_of == ANYONE
                        || only_of.parse().is_ok_and(|key| owners.contains(&Some(key)))
                });
                Ok(applies.then_some(row.get(0)?..=row.get(1)?))
            },
        )?;
        Ok(cancels.into_iter().flatten().collect())
    }

    /// Says whether the request is new.
    pub(crate) fn use_nonce(&self, nonce: &str, keep_until: i64) -> Result<bool> {
        Ok(self
            .execute("INSERT OR IGNORE INTO nonces VALUES (?, ?)", params![nonce, keep_until])?
            > 0)
    }

    /// `None` enables the host.
    pub(crate) fn set_drain(&self, drain: Option<&DrainRecord>) -> Result<()> {
        // Two statements, since a trigger clears `drain` after the first.
        self.execute("UPDATE worker SET drained = ?", [drain.is_some()])?;
        let drain = drain.map(Json::of);
        self.execute("UPDATE worker SET drain = ?", [drain.as_ref().map(Json::as_str)]).map(drop)
    }

    /// Whether the host is drained, and who asked, which the first release did not keep.
    pub(crate) fn drain(&self) -> Result<(bool, Option<DrainRecord>)> {
        let sql = "SELECT drained, drain FROM worker";
        required(self.first(sql, [], |row| Ok((row.get(0)?, json(row, 1)?))))
    }

    /// Says whether the history has yet to be told of this journal, and notes that it now is.
    pub(crate) fn introduce(&self) -> Result<bool> {
        Ok(self.execute("UPDATE worker SET introduced = 1 WHERE NOT introduced", [])? > 0)
    }
}
