//! Keeping the journal small, and rid of secrets.

use rusqlite::params;

use super::{Journal, Result, required};

const ORDERS_PER_ROUND: i64 = 2000;
const TASKS_PER_ROUND: usize = 20_000;
const OUTCOMES_PER_ROUND: i64 = 2000;

impl Journal {
    /// Looks at some orders after the row `after`, and removes the finished ones whose deadline is
    /// before `cutoff`. Gives the row to go on from, unless it came to the end.
    pub(crate) fn prune_orders(&self, after: i64, cutoff: i64) -> Result<Option<i64>> {
        let sql = "SELECT id, unfinished = 0 AND deadline < ?2 FROM orders WHERE id > ?1 ORDER BY id LIMIT ?3";
        let orders =
            self.all(sql, [after, cutoff, ORDERS_PER_ROUND], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut removed = 0;
        for &(order, is_old) in &orders {
            if is_old {
                removed += self.execute(
                    "DELETE FROM tasks WHERE id IN (SELECT tasks.id FROM orders JOIN tasks ON tasks.job = orders.job
                     AND task BETWEEN first_task AND last_task AND order_id = orders.id WHERE orders.id = ?)",
                    [order],
                )?;
                self.execute("DELETE FROM orders WHERE id = ?", [order])?;
            }
            if removed > TASKS_PER_ROUND {
                return Ok(Some(order));
            }
        }
        Ok(orders
            .last()
            .map(|(order, _)| *order)
            .filter(|_| orders.len() as i64 == ORDERS_PER_ROUND))
    }

    pub(crate) fn prune_requests(&self, now: i64) -> Result<()> {
        for table in ["cancels", "nonces", "parts"] {
            self.execute(&format!("DELETE FROM {table} WHERE keep_until < ?"), [now])?;
        }
        Ok(())
    }

    pub(crate) fn bytes_used(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        required(self.first(sql, [], |row| row.get(0))).map(i64::unsigned_abs)
    }

    /// Drops some stored results after the row `after`. Their rows stay, so nothing runs again.
    /// One that promises a retry stays too, or the pool's next attempt would pass for a duplicate.
    /// Gives the row to go on from, unless it came to the end.
    pub(crate) fn drop_outcomes(&self, after: i64) -> Result<Option<i64>> {
        let last = "SELECT max(id) FROM (SELECT id FROM tasks WHERE id > ? ORDER BY id LIMIT ?)";
        let last: Option<i64> =
            required(self.first(last, [after, OUTCOMES_PER_ROUND], |row| row.get(0)))?;
        let sql = "UPDATE tasks SET outcome = NULL WHERE id > ? AND id <= ? AND state = 4
                   AND outcome IS NOT NULL AND outcome ->> 'retry_at' IS NULL";
        self.execute(sql, params![after, last]).map(|_| last)
    }

    /// Empties the write-ahead log, whose old pages hold what has since been deleted.
    pub(crate) fn scrub(&self) -> Result<()> {
        self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }
}
