//! Schedules, and their runs.

use hostq_shared::{
    HostName, JobId, PublicKey,
    listing::JobSummary,
    schedule::{ScheduleStatus, ScheduledRun, run_of},
};
use jiff::Timestamp;

use super::{Intake, ServerStore};
use crate::{
    database::{Columns, Db, Row, values},
    error::Result,
};

const SCHEDULES: Columns = Columns("schedules", "name, signer, next_due, shown, sealed");
/// Of each schedule.
const RUNS_KEPT: usize = 500;

/// A schedule as it is kept.
#[derive(Clone)]
pub struct KeptSchedule {
    /// What a list shows of it, with no times or runs.
    pub shown: ScheduleStatus,
    /// Who may change it.
    pub signer: PublicKey,
    /// The first due time that has no run; none while it is paused.
    pub next_due: Option<Timestamp>,
    /// Its spec, encrypted.
    pub sealed: String,
}

/// An earlier run that is not known to be finished.
pub struct OpenRun {
    /// Its job.
    pub job: JobId,
    /// The hosts that have unfinished tasks of it. It is `None` if the store lacks the job.
    pub busy: Option<Vec<HostName>>,
    /// Whether it is for a pool.
    pub is_for_pool: bool,
}

fn schedule(mut row: Row) -> Result<KeptSchedule> {
    Ok(KeptSchedule {
        signer: row.parsed()?,
        next_due: row.time_or_null()?,
        shown: row.json()?,
        sealed: row.text()?,
    })
}

fn find(db: &mut Db, name: &str) -> Result<Option<KeptSchedule>> {
    let select = "SELECT signer, next_due, shown, sealed FROM schedules WHERE name = $1";
    db.query(select, values![name])?.pop().map(schedule).transpose()
}

impl Intake<'_> {
    /// Adds a schedule, or replaces the one of its name.
    pub fn put_schedule(&mut self, kept: &KeptSchedule) -> Result<()> {
        let (shown, due) =
            (serde_json::to_string(&kept.shown)?, kept.next_due.map(|it| it.as_millisecond()));
        let row = values![&*kept.shown.name, kept.signer.to_string(), due, shown, &*kept.sealed];
        self.0.upsert(SCHEDULES, 1, vec![row])
    }

    /// Sets a schedule's next due time; none pauses it.
    pub fn set_next_due(&mut self, name: &str, due: Option<Timestamp>) -> Result<()> {
        let due = due.map(|due| due.as_millisecond());
        self.0.execute("UPDATE schedules SET next_due = $2 WHERE name = $1", values![name, due])
    }

    /// Removes a schedule, and the list of its runs.
    pub fn remove_schedule(&mut self, name: &str) -> Result<()> {
        self.0.execute("DELETE FROM schedules WHERE name = $1", values![name])?;
        self.0.execute("DELETE FROM runs WHERE schedule = $1", values![name])
    }

    /// Adds a run, closes those that have finished, and deletes the oldest.
    pub fn add_run(&mut self, schedule: &str, run: &ScheduledRun) -> Result<()> {
        let close = "UPDATE runs SET open = 0 WHERE schedule = $1 AND open = 1
            AND (SELECT finished FROM jobs WHERE jobs.job = runs.job) = 1";
        self.0.execute(close, values![schedule])?;
        let (job, due) = (run.job.map(|job| job.to_string()), run.due_at.as_millisecond());
        let row = values![schedule, due, run.times, job, run.reason.as_deref(), run.job.is_some()];
        self.0.execute(
            "INSERT INTO runs VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            row,
        )?;
        let delete = "DELETE FROM runs WHERE schedule = $1 AND open = 0 AND due <=
            (SELECT due FROM runs WHERE schedule = $1 ORDER BY due DESC LIMIT 1 OFFSET $2)";
        self.0.execute(delete, values![schedule, RUNS_KEPT])
    }

    /// Closes a run whose job has been pruned.
    pub fn close_run(&mut self, schedule: &str, job: JobId) -> Result<()> {
        let close = "UPDATE runs SET open = 0 WHERE schedule = $1 AND open = 1 AND job = $2";
        self.0.execute(close, values![schedule, job.to_string()])
    }
}

impl ServerStore {
    /// One schedule.
    pub fn schedule(&mut self, name: &str) -> Result<Option<KeptSchedule>> {
        self.read(|db| find(db, name))
    }

    /// The schedules that have been due the longest, and when the first of all is due.
    pub fn due_schedules(
        &mut self,
        now: Timestamp,
        limit: usize,
    ) -> Result<(Vec<KeptSchedule>, Option<Timestamp>)> {
        let first = "SELECT min(next_due) FROM schedules WHERE next_due IS NOT NULL";
        let due = "SELECT signer, next_due, shown, sealed FROM schedules
            WHERE next_due IS NOT NULL AND next_due <= $1 ORDER BY next_due LIMIT $2";
        self.read(|db| {
            let rows = db.query(due, values![now.as_millisecond(), limit])?.into_iter();
            Ok((
                rows.map(schedule).collect::<Result<_>>()?,
                db.one(first, Vec::new())?.time_or_null()?,
            ))
        })
    }

    /// The runs of a schedule whose jobs are not known to be finished.
    pub fn open_runs(&mut self, schedule: &str) -> Result<Vec<OpenRun>> {
        let runs = "SELECT job, (SELECT summary FROM summaries WHERE summaries.job = runs.job)
            FROM runs WHERE schedule = $1 AND open = 1";
        let hosts = "SELECT DISTINCT host FROM tasks
            WHERE job = $1 AND state IN ('held', 'queued', 'running') AND host IS NOT NULL";
        self.read(|db| {
            let mut open = Vec::new();
            for mut row in db.query(runs, values![schedule])? {
                let (job, summary): (JobId, Option<JobSummary>) =
                    (row.parsed()?, row.json_or_null()?);
                if summary.as_ref().is_none_or(|summary| !summary.finished) {
                    let rows = db.query(hosts, values![job.to_string()])?.into_iter();
                    let busy = rows.map(|mut row| row.parsed()).collect::<Result<_>>()?;
                    let is_for_pool =
                        summary.as_ref().is_some_and(|summary| summary.pool.is_some());
                    open.push(OpenRun { job, busy: summary.map(|_| busy), is_for_pool });
                }
            }
            Ok(open)
        })
    }

    /// Up to `limit` schedules from the name `from` on, each with its last `runs` and its next due time.
    pub fn schedules(
        &mut self,
        from: &str,
        limit: usize,
        runs: usize,
    ) -> Result<Vec<ScheduleStatus>> {
        let select = "SELECT signer, next_due, shown, '' FROM schedules WHERE name >= $1 ORDER BY name LIMIT $2";
        let of_schedule = "SELECT due, times, job, reason,
            (SELECT summary FROM summaries WHERE summaries.job = runs.job)
            FROM runs WHERE schedule = $1 ORDER BY due DESC LIMIT $2";
        let run = |mut row: Row| {
            let (due, times, job) = (row.time()?, row.number()?, row.parsed_or_null()?);
            let mut run = run_of(due, times, job.ok_or(row.text_or_null()?.unwrap_or_default()));
            run.counts =
                row.json_or_null::<JobSummary>()?.map(|job| job.counts).unwrap_or_default();
            Ok(run)
        };
        self.read(|db| {
            let mut all = Vec::new();
            for row in db.query(select, values![from, limit])? {
                let KeptSchedule { mut shown, next_due, .. } = schedule(row)?;
                let rows = db.query(of_schedule, values![&*shown.name, runs])?.into_iter();
                shown.runs = rows.map(run).collect::<Result<_>>()?;
                (shown.paused, shown.next) = (next_due.is_none(), Vec::from_iter(next_due));
                all.push(shown);
            }
            Ok(all)
        })
    }
}
