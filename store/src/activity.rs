//! How many tasks ended and failed in each minute, and how long they had waited.

use std::collections::BTreeMap;

use hostq_shared::wire::{self, is_failure};
use jiff::Timestamp;

use crate::{
    database::{Columns, Db, Row, values},
    error::Result,
    job_row::JobRow,
    task_row::TaskRow,
};

const ACTIVITY: Columns = Columns("activity", "minute, ended, failed, started, waited_ms");

/// The tasks that ended in some stretch of time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Activity {
    /// All of them.
    pub ended: u64,
    /// Those that failed, in any way.
    pub failed: u64,
    /// Those that ended in their first attempt.
    pub started: u64,
    /// The sum of how long those were due before they started.
    pub waited_ms: u64,
}

/// What a batch adds, by minute.
#[derive(Default)]
pub(crate) struct NewActivity(BTreeMap<i64, Activity>);

fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

impl NewActivity {
    /// Counts a task that has just ended.
    pub(crate) fn add(&mut self, job: &JobRow, task: &TaskRow) {
        let (verdict, now) = (task.facts.verdict(task.context(&job.header)), wire::now());
        let event = verdict.report.map(|report| &report.event);
        let ended_at = verdict.decision.map_or(event.map(|event| event.at), |(_, at)| at);
        let minute = self.0.entry(minute_of(ended_at.unwrap_or(now).min(now))).or_default();
        minute.ended += 1;
        minute.failed += u64::from(is_failure(verdict.state));
        if let Some(start) = event.filter(|event| event.attempt == 1).and_then(|e| e.started_at) {
            let delay = job.header.record.as_ref().and_then(|record| record.not_before);
            let due = delay.max(task.facts.released_at()).unwrap_or(job.summary.submitted_at);
            minute.started += 1;
            minute.waited_ms += start.min(now).duration_since(due).as_millis().max(0) as u64;
        }
    }

    pub(crate) fn write(self, db: &mut Db) -> Result<()> {
        let row = |(minute, Activity { ended, failed, started, waited_ms })| {
            values![minute, ended, failed, started, waited_ms]
        };
        let add = "ON CONFLICT (minute) DO UPDATE SET
            ended = activity.ended + excluded.ended, failed = activity.failed + excluded.failed,
            started = activity.started + excluded.started,
            waited_ms = activity.waited_ms + excluded.waited_ms";
        db.insert(ACTIVITY, add, self.0.into_iter().map(row).collect())
    }
}

/// `steps` stretches of `minutes` each. The last ends with the minute of `now`.
pub(crate) fn read(
    db: &mut Db,
    now: Timestamp,
    steps: usize,
    minutes: usize,
) -> Result<Vec<Activity>> {
    let first = minute_of(now) + 1 - (steps * minutes) as i64;
    let select = format!("SELECT {} FROM activity WHERE minute BETWEEN $1 AND $2", ACTIVITY.1);
    let mut all = vec![Activity::default(); steps];
    let add = |mut row: Row| {
        let step = &mut all[(row.number::<i64>()? - first) as usize / minutes];
        for sum in [&mut step.ended, &mut step.failed, &mut step.started, &mut step.waited_ms] {
            *sum = sum.saturating_add(row.number()?);
        }
        Ok(())
    };
    let added: Result<()> =
        db.query(&select, values![first, minute_of(now)])?.into_iter().try_for_each(add);
    added.map(|()| all)
}

pub(crate) fn forget_before(db: &mut Db, time: Timestamp) -> Result<()> {
    db.execute("DELETE FROM activity WHERE minute < $1", values![minute_of(time)])
}
