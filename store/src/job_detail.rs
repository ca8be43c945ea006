//! One job as its page shows it, at a cost that does not grow with the job.

use hostq_shared::{
    HostName, JobId, State,
    fold::{JobHeader, Report, TaskFacts},
    listing::JobSummary,
    wire::Json,
};

use crate::{
    database::{Db, Row, values},
    error::Result,
};

/// Larger work, such as a long script, is left to the job's summary.
const LARGEST_WORK: usize = 256 << 10;

/// What is known of a job as a whole.
#[derive(Debug)]
pub struct JobDetail {
    /// Its row in a list.
    pub summary: JobSummary,
    /// What the fold keeps of its record.
    pub header: JobHeader,
    /// Whether its record shows its work. That of a play or of a confidential job does not.
    pub has_work: bool,
    /// Its work, unless that is large.
    pub work: Option<Json>,
}

/// A task without its output.
#[derive(Debug)]
pub struct BriefTask {
    /// Its number.
    pub task: u32,
    /// Its host.
    pub host: Option<HostName>,
    /// The start of its item.
    pub item: Option<String>,
    /// Its state.
    pub state: State,
    /// Whether it was skipped or cancelled before a rollout had released it.
    pub was_passed_over: bool,
}

pub(crate) fn read(db: &mut Db, job: JobId) -> Result<Option<JobDetail>> {
    let select = "SELECT summaries.summary, fold, work_bytes,
        CASE WHEN work_bytes <= $2 THEN work END
        FROM summaries, jobs WHERE summaries.job = $1 AND jobs.job = $1";
    let read = |mut row: Row| {
        Ok(JobDetail {
            summary: row.json()?,
            header: row.json_or_null()?.unwrap_or_default(),
            has_work: row.number::<usize>()? > 0,
            work: row.json_or_null()?,
        })
    };
    db.query(select, values![job.to_string(), LARGEST_WORK])?.pop().map(read).transpose()
}

/// The job's first `limit` tasks, and as many more that are neither queued nor succeeded.
pub(crate) fn brief_tasks(db: &mut Db, job: JobId, limit: usize) -> Result<Vec<BriefTask>> {
    let select = "SELECT task, host, substr(item, 1, 80), state,
        CASE WHEN state IN ('skipped', 'cancelled') THEN fold END FROM tasks WHERE job = $1";
    let first = format!("{select} AND task < $2 ORDER BY task");
    let later = format!(
        "{select} AND task >= $2 AND state NOT IN ('queued', 'succeeded') ORDER BY task LIMIT $2"
    );
    let mut rows = db.query(&first, values![job.to_string(), limit])?;
    if rows.len() == limit {
        rows.extend(db.query(&later, values![job.to_string(), limit])?);
    }
    let read = |mut row: Row| {
        Ok(BriefTask {
            task: row.number()?,
            host: row.parsed_or_null()?,
            item: row.text_or_null()?,
            state: row.parsed()?,
            was_passed_over: row
                .json_or_null::<(Option<Box<Report>>, TaskFacts)>()?
                .is_some_and(|(shown, facts)| shown.is_none() && facts.released_at().is_none()),
        })
    };
    rows.into_iter().map(read).collect()
}

/// The size of the messages that a look-up of the whole job would give.
pub(crate) fn message_bytes(db: &mut Db, job: JobId) -> Result<u64> {
    let select =
        "SELECT CAST(coalesce(sum(octet_length(body)), 0) AS BIGINT) FROM messages WHERE job = $1";
    db.one(select, values![job.to_string()])?.number()
}
