//! The outbox's rows.

use hostq_shared::JobId;
use rusqlite::params;

use super::{Journal, Result, parsed, required};

pub(crate) struct OutboxRow {
    pub(crate) position: i64,
    /// The job and its size, if the body is events.
    pub(crate) job: Option<(JobId, Option<u32>)>,
    pub(crate) body: String,
}

impl Journal {
    pub(crate) fn outbox_start(&self) -> Result<i64> {
        let sql = "SELECT position - octet_length(body) FROM outbox ORDER BY position LIMIT 1";
        self.first(sql, [], |row| row.get(0)).map(Option::unwrap_or_default)
    }

    pub(crate) fn outbox_end(&self) -> Result<i64> {
        required(self.first("SELECT coalesce(max(position), 0) FROM outbox", [], |row| row.get(0)))
    }

    pub(crate) fn add_to_outbox(&self, row: &OutboxRow) -> Result<()> {
        let (job, size) =
            (row.job.map(|(job, _)| job.to_string()), row.job.and_then(|(_, size)| size));
        self.execute(
            "INSERT INTO outbox VALUES (?, ?, ?, ?)",
            params![row.position, job, size, row.body],
        )
        .map(drop)
    }

    /// The rows after `position`: at least one if there is any, and about `bytes` in all.
    pub(crate) fn outbox_after(&self, position: i64, bytes: i64) -> Result<Vec<OutboxRow>> {
        let sql = "SELECT position, job, job_size, body FROM outbox WHERE position > ?1
                   AND position <= (SELECT min(position) FROM outbox WHERE position > ?1) + ?2 ORDER BY position";
        self.all(sql, [position, bytes], |row| {
            let size = row.get(2)?;
            Ok(OutboxRow {
                position: row.get(0)?,
                job: parsed(row, 1)?.map(|job| (job, size)),
                body: row.get(3)?,
            })
        })
    }

    pub(crate) fn clear_outbox_through(&self, position: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE position <= ?", [position]).map(drop)
    }
}
