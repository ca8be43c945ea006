//! Deleting old jobs.

use std::time::Duration;

use hostq_shared::listing::JobSummary;
use jiff::Timestamp;
use uuid::Uuid;

use crate::{
    database::{Db, values},
    error::Result,
    position::Position,
};

const JOBS_AT_ONCE: u32 = 256;
const TABLES_BY_JOB: [&str; 11] = [
    "tasks",
    "messages",
    "spans",
    "parts",
    "early",
    "heard",
    "terms",
    "waits",
    "unique_keys",
    "summaries",
    "jobs",
];

/// Which jobs to delete.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// A job is deleted once it has not changed for this long.
    pub keep: Duration,
    /// An unfinished job stays this much longer, since its results may still arrive.
    pub grace: Duration,
    /// A job stays while it has a result after this cursor, which is still to be printed.
    pub printed: Option<u64>,
}

/// Deletes some of the jobs that are due, and gives their number. A job that the server holds is
/// never due, and nor are those that it waits for.
pub(crate) fn prune(
    db: &mut Db,
    now: Timestamp,
    Retention { keep, grace, printed }: Retention,
) -> Result<usize> {
    let ago = |age| now.checked_sub(age).unwrap_or_default().max(Timestamp::UNIX_EPOCH);
    // An ID begins with its time, which spares a look at every job that is too young.
    let youngest = Uuid::from_u128((ago(keep).as_millisecond() as u128 + 1) << 80).to_string();
    let old = db.query(
        "SELECT jobs.job, updated_at, last_cursor, summaries.summary
         FROM jobs JOIN summaries ON summaries.job = jobs.job
         WHERE jobs.job < $1 AND updated_at < CASE WHEN finished = 1 THEN $2 ELSE $3 END
         AND last_cursor <= $4 AND (SELECT 1 FROM driven WHERE driven.job = jobs.job) IS NULL
         AND (SELECT 1 FROM waits WHERE parent = jobs.job
             AND (SELECT 1 FROM driven WHERE driven.job = waits.job) = 1 LIMIT 1) IS NULL
         LIMIT $5",
        values![
            youngest,
            ago(keep),
            ago(keep.saturating_add(grace)),
            printed.unwrap_or(u64::MAX),
            JOBS_AT_ONCE
        ],
    )?;
    if old.is_empty() {
        return Ok(0);
    }
    let (mut position, mut jobs, mut counts) = (Position::load(db)?, Vec::new(), Vec::new());
    for mut row in old {
        jobs.push(values![row.text()?]);
        position.keeps_since = position.keeps_since.max(row.parsed()?);
        position.pruned_cursor = position.pruned_cursor.max(row.number()?);
        let of_job = row.json::<JobSummary>()?.counts.into_iter();
        counts.extend(of_job.map(|(state, tasks)| values![state.as_str(), tasks]));
    }
    db.each("UPDATE tally SET tasks = tasks - $2 WHERE state = $1", counts)?;
    for table in TABLES_BY_JOB {
        db.each(&format!("DELETE FROM {table} WHERE job = $1"), jobs.clone())?;
    }
    // The feed loses its whole beginning, so that what is left of it has no holes.
    db.execute("DELETE FROM feed WHERE cursor <= $1", values![position.pruned_cursor])?;
    position.save(db).map(|()| jobs.len())
}
