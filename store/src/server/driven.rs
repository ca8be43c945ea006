//! The jobs that the server holds or drives, and what they wait for.

use std::collections::BTreeSet;

use hostq_shared::{JobId, JobOrTask, State, digest, listing::JobSummary, wire::Condition};
use jiff::Timestamp;

use super::ServerStore;
use crate::{
    database::{Columns, Db, Row, values},
    error::Result,
    position::Position,
};

const WHOLE_JOB: i64 = -1;

/// A job to add.
#[derive(Clone)]
pub struct NewDriven {
    /// Its ID.
    pub job: JobId,
    /// The number of its tasks.
    pub tasks: u32,
    /// When to look at it first, whatever its parents do.
    pub due: Option<Timestamp>,
    /// All that the server keeps of it, encrypted.
    pub sealed: String,
    /// What it waits for.
    pub parents: Vec<(JobOrTask, Condition)>,
    /// Its unique key.
    pub unique: Option<String>,
}

/// A job that the server has, with what the store knows of it and its parents.
pub struct Driven {
    /// Its ID.
    pub job: JobId,
    /// As it was added.
    pub sealed: String,
    /// Its row in a list, once the collector has its record.
    pub summary: Option<JobSummary>,
    /// The states of the tasks of each parent that has ended.
    pub ended: Vec<(JobOrTask, Vec<State>)>,
}

/// How far the server has looked for jobs whose turn may have come.
#[derive(Clone, Copy, Default)]
pub struct Looked {
    /// Nothing at first.
    cursor: Option<u64>,
    until: Option<Timestamp>,
    /// When the next job is due.
    pub next_due: Option<Timestamp>,
}

/// One parent of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    /// The job that waits.
    pub job: JobId,
    /// The job that it waits for.
    pub parent: JobId,
    /// The one task of that, if it is not the whole job.
    pub task: Option<u32>,
    /// How that must end.
    pub condition: Condition,
}

/// One transaction in which requests are taken.
pub struct Intake<'a>(pub(super) &'a mut Db);

impl Intake<'_> {
    /// The number of tasks of a job that the store or the server has.
    pub fn size_of(&mut self, job: JobId) -> Result<Option<u32>> {
        let select = "SELECT coalesce((SELECT tasks FROM driven WHERE job = $1),
            (SELECT tasks FROM jobs WHERE job = $1), 0)";
        Ok(Some(self.0.one(select, values![job.to_string()])?.number()?).filter(|size| *size > 0))
    }

    /// What is kept of a job that the server has.
    pub fn sealed(&mut self, job: JobId) -> Result<Option<String>> {
        let rows =
            self.0.query("SELECT sealed FROM driven WHERE job = $1", values![job.to_string()]);
        rows?.pop().map(|mut row| row.text()).transpose()
    }

    /// The last job to have had a unique key, unless it is known to be finished.
    pub fn holder_of(&mut self, key: &str) -> Result<Option<JobId>> {
        let select = "SELECT job FROM unique_keys WHERE hash = $1
            AND coalesce((SELECT finished FROM jobs WHERE jobs.job = unique_keys.job), 0) = 0";
        self.0
            .query(select, values![digest(key.as_bytes())])?
            .pop()
            .map(|mut row| row.parsed())
            .transpose()
    }

    /// Adds a job, or replaces what is kept of it.
    pub fn add(&mut self, new: &NewDriven) -> Result<()> {
        let (job, due) = (new.job.to_string(), new.due.map(|due| due.as_millisecond()));
        let insert = "INSERT INTO driven VALUES ($1, $2, $3, $4) ON CONFLICT (job) DO UPDATE SET sealed = $4";
        self.0.execute(insert, values![&*job, new.tasks, due, &*new.sealed])?;
        let edge = |(parent, condition): &(JobOrTask, Condition)| {
            let task = parent.task.map_or(WHOLE_JOB, i64::from);
            values![&*job, parent.job.to_string(), task, condition.as_str()]
        };
        let edges = new.parents.iter().map(edge).collect();
        self.0.insert(
            Columns("waits", "job, parent, task, condition"),
            "ON CONFLICT DO NOTHING",
            edges,
        )?;
        let keys = new.unique.iter().map(|key| values![digest(key.as_bytes()), &*job]).collect();
        self.0.upsert(Columns("unique_keys", "hash, job"), 1, keys)
    }

    /// What came of a request that has been taken before.
    pub fn outcome_of(&mut self, id: &str) -> Result<Option<String>> {
        let rows = self.0.query("SELECT outcome FROM requests WHERE id = $1", values![id]);
        rows?.pop().map(|mut row| row.text()).transpose()
    }

    /// Notes what came of a request, until `until`.
    pub fn remember(&mut self, id: &str, outcome: &str, until: Timestamp) -> Result<()> {
        let insert = "INSERT INTO requests VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.0.execute(insert, values![id, outcome, until])
    }
}

fn jobs(rows: Vec<Row>) -> Result<Vec<JobId>> {
    rows.into_iter().map(|mut row| row.parsed()).collect()
}

impl ServerStore {
    /// Runs `take` in one transaction.
    pub fn intake<T>(&mut self, take: impl Fn(&mut Intake<'_>) -> Result<T>) -> Result<T> {
        self.write(|db| take(&mut Intake(db)))
    }

    /// The jobs whose records never reached the history, as after a kill.
    pub fn unannounced(&mut self) -> Result<Vec<JobId>> {
        let select =
            "SELECT job FROM driven WHERE (SELECT 1 FROM jobs WHERE jobs.job = driven.job) IS NULL";
        jobs(self.read(|db| db.query(select, Vec::new()))?)
    }

    /// The jobs that have become due since `looked`, or that have ended, or one of whose parents has.
    pub fn to_look_at(
        &mut self,
        looked: Looked,
        now: Timestamp,
    ) -> Result<(BTreeSet<JobId>, Looked)> {
        self.read(|db| {
            let (position, mut found) = (Position::load(db)?, BTreeSet::new());
            let since = looked.until.map_or(i64::MIN, |time| time.as_millisecond());
            let is_due = "SELECT job FROM driven WHERE due IS NOT NULL AND due > $1 AND due <= $2";
            found.extend(jobs(db.query(is_due, values![since, now.as_millisecond()])?)?);
            match looked.cursor.filter(|cursor| *cursor >= position.pruned_cursor) {
                Some(cursor) if cursor == position.last_cursor => {}
                Some(cursor) => found.extend(touched_after(db, cursor)?),
                None => found.extend(ever_touched(db)?),
            }
            let next =
                "SELECT due FROM driven WHERE due IS NOT NULL AND due > $1 ORDER BY due LIMIT 1";
            let next_due =
                db.query(next, values![now.as_millisecond()])?.pop().map(|mut it| it.time());
            Ok((
                found,
                Looked {
                    cursor: Some(position.last_cursor),
                    until: Some(now),
                    next_due: next_due.transpose()?,
                },
            ))
        })
    }

    /// Those of `jobs` that the server has.
    pub fn driven(&mut self, jobs: &[JobId]) -> Result<Vec<Driven>> {
        let select = "SELECT job, sealed, (SELECT summary FROM summaries WHERE job = $1) FROM driven WHERE job = $1";
        let parents = "SELECT parent, task,
            CASE WHEN task < 0 THEN (SELECT summary FROM summaries WHERE summaries.job = parent) END,
            (SELECT state FROM tasks WHERE tasks.job = parent AND tasks.task = waits.task)
            FROM waits WHERE job = $1";
        self.read(|db| {
            let mut all = Vec::new();
            for mut row in
                db.each(select, jobs.iter().map(|job| values![job.to_string()]).collect())?
            {
                let (job, sealed, summary): (JobId, _, _) =
                    (row.parsed()?, row.text()?, row.json_or_null()?);
                let ended =
                    db.query(parents, values![job.to_string()])?.into_iter().map(ended_parent);
                let ended = ended.filter_map(Result::transpose).collect::<Result<_>>()?;
                all.push(Driven { job, sealed, summary, ended });
            }
            Ok(all)
        })
    }

    /// Forgets jobs that need the server no more, with their secrets.
    pub fn remove_driven(&mut self, jobs: &[JobId]) -> Result<()> {
        let ids = || jobs.iter().map(|job| values![job.to_string()]).collect();
        self.write(|db| db.each("DELETE FROM driven WHERE job = $1", ids()).map(drop))
    }

    /// Up to `limit` of a job's parents, and as many of the jobs that wait or waited for it.
    pub fn edges_of(&mut self, job: JobId, limit: usize) -> Result<Vec<Edge>> {
        let edge = |mut row: Row| {
            let (job, parent, task) = (row.parsed()?, row.parsed()?, row.number::<i64>()?);
            Ok(Edge { job, parent, task: task.try_into().ok(), condition: row.parsed()? })
        };
        self.read(|db| {
            let mut rows = Vec::new();
            for column in ["job", "parent"] {
                let select = format!(
                    "SELECT job, parent, task, condition FROM waits WHERE {column} = $1 LIMIT $2"
                );
                rows.extend(db.query(&select, values![job.to_string(), limit])?);
            }
            rows.into_iter().map(edge).collect()
        })
    }
}

fn ended_parent(mut row: Row) -> Result<Option<(JobOrTask, Vec<State>)>> {
    let id = JobOrTask { job: row.parsed()?, task: row.number::<i64>()?.try_into().ok() };
    let job = row.json_or_null::<JobSummary>()?.filter(|job| job.finished);
    let task = row.parsed_or_null::<State>()?.filter(|state| state.is_final());
    let states = job.map(|job| job.counts.into_keys().collect()).or(task.map(|state| vec![state]));
    Ok(states.map(|states| (id, states)))
}

/// The subqueries here give one value each, so that no database plans them as a scan of their table.
fn touched_after(db: &mut Db, cursor: u64) -> Result<Vec<JobId>> {
    let runs = "SELECT job, task, tasks FROM feed WHERE cursor > $1 AND coalesce(
        (SELECT 1 FROM waits WHERE parent = feed.job LIMIT 1),
        (SELECT 1 FROM driven WHERE driven.job = feed.job)) = 1";
    let (mut ranges, mut parents) = (Vec::new(), BTreeSet::new());
    for mut row in db.query(runs, values![cursor])? {
        let (job, first, tasks) = (row.text()?, row.number::<i64>()?, row.number::<i64>()?);
        ranges.push(values![&*job, first, first + tasks - 1]);
        parents.insert(job);
    }
    let finished = "SELECT job FROM jobs WHERE job = $1 AND finished = 1";
    let mut found =
        jobs(db.each(finished, parents.into_iter().map(|job| values![job]).collect())?)?;
    ranges.extend(found.iter().map(|job| values![job.to_string(), WHOLE_JOB, WHOLE_JOB]));
    let children = "SELECT job FROM waits WHERE parent = $1 AND task BETWEEN $2 AND $3";
    found.extend(jobs(db.each(children, ranges)?)?);
    Ok(found)
}

fn ever_touched(db: &mut Db) -> Result<Vec<JobId>> {
    let select = "SELECT job FROM driven
        WHERE (SELECT last_cursor FROM summaries WHERE summaries.job = driven.job) > 0
        OR (SELECT 1 FROM waits WHERE waits.job = driven.job
            AND (SELECT last_cursor FROM summaries WHERE summaries.job = parent) > 0 LIMIT 1) = 1";
    jobs(db.query(select, Vec::new())?)
}
