//! The rows of `tasks`. Each keeps its own facts, and is folded alone by the readers' fold.

use std::collections::BTreeMap;

use hostq_shared::{
    State,
    fold::{Context, Fact, Report, TaskFacts, TaskStatus},
    wire::{Json, Place, RecordedHost},
};
use rusqlite::{CachedStatement, Connection, Row, params};
use serde::de::{DeserializeOwned, IntoDeserializer, value::StrDeserializer};

use super::{all, execute, job::Job, time_text};
use crate::{error::Fault, lines::Line};

/// The column `fold`: the report that the row shows, less the output in the other columns, and
/// the rest of the facts.
type Kept = (Option<Box<Report>>, TaskFacts);

struct Task {
    number: u32,
    /// Its row's ID and state, if it has a row.
    stored: Option<(i64, State)>,
    /// The record's host.
    host: Option<RecordedHost>,
    /// The record's item.
    item: Option<String>,
    facts: TaskFacts,
}

pub(super) struct Tasks<'db> {
    db: &'db Connection,
    select: CachedStatement<'db>,
    insert: CachedStatement<'db>,
    update: CachedStatement<'db>,
    with_lines: bool,
    tally: BTreeMap<State, i64>,
    results: u64,
}

impl<'db> Tasks<'db> {
    pub(super) fn new(db: &'db Connection, with_lines: bool) -> Result<Self, Fault> {
        let select = db.prepare_cached(
            "SELECT rowid, state, host, item, fold, stdout, stderr, result, check_output
             FROM tasks WHERE job = ? AND task = ?",
        )?;
        let insert = db.prepare_cached(
            "INSERT INTO tasks (job, task, host, item, state) VALUES (?, ?, ?, ?, ?)",
        )?;
        let update = db.prepare_cached(
            "UPDATE tasks SET host = ?, item = ?, state = ?, reason = ?, exit_code = ?, signal = ?,
             attempts = ?, started_at = ?, finished_at = ?, truncated = ?, stdout = ?, stderr = ?,
             result = ?, errors = ?, check_output = ?, fold = ? WHERE rowid = ?",
        )?;
        Ok(Self { db, select, insert, update, with_lines, tally: BTreeMap::new(), results: 0 })
    }

    /// Changes a task's facts, and says whether that was news.
    pub(super) fn change(
        &mut self,
        job: &mut Job,
        number: u32,
        change: impl FnOnce(&mut TaskFacts, Context<'_>) -> bool,
    ) -> Result<bool, Fault> {
        let mut task = self.load(job, number)?;
        let is_news = change(&mut task.facts, job.context(task.host.as_ref()));
        if is_news {
            self.save(job, task)?;
        }
        Ok(is_news)
    }

    /// Gives a task that nobody has spoken of its row, and gives that row's ID and state.
    pub(super) fn add(
        &mut self,
        job: &mut Job,
        number: u32,
        place: Place<'_>,
    ) -> Result<(i64, State), Fault> {
        let state = TaskFacts::default().verdict(job.context(place.host)).state;
        let host = place.host.map(|host| host.name.as_str());
        let row = self.insert.insert((&job.key, number, host, place.item, state.as_str()))?;
        self.count(job, state, 1);
        Ok((row, state))
    }

    /// As [`Tasks::add`], for a task that may have been spoken of before its record came.
    pub(super) fn assign(
        &mut self,
        job: &mut Job,
        number: u32,
        place: Place<'_>,
    ) -> Result<(), Fault> {
        let task = self.load(job, number)?;
        let (host, item) = (place.host.cloned(), place.item.map(String::from));
        self.save(job, Task { host, item, ..task })
    }

    /// Deletes the tasks that a job of `size` tasks cannot have.
    pub(super) fn truncate(&mut self, job: &mut Job, size: u32) -> Result<(), Fault> {
        let delete = "DELETE FROM tasks WHERE job = ? AND task >= ? RETURNING state";
        for state in all(self.db, delete, (&job.key, size), |row| row.get::<_, String>(0))? {
            self.count(job, parse(&state)?, -1);
        }
        Ok(())
    }

    /// Brings the tally up to date, and gives the number of new results.
    pub(super) fn finish(self) -> Result<u64, Fault> {
        let add = "INSERT INTO tally VALUES (?1, ?2) ON CONFLICT DO UPDATE SET tasks = tasks + ?2";
        for (state, change) in self.tally {
            execute(self.db, add, (state.as_str(), change))?;
        }
        Ok(self.results)
    }

    fn count(&mut self, job: &mut Job, state: State, change: i64) {
        job.count(state, change);
        *self.tally.entry(state).or_default() += change;
    }

    fn load(&mut self, job: &Job, number: u32) -> Result<Task, Fault> {
        let mut task =
            Task { number, stored: None, host: None, item: None, facts: TaskFacts::default() };
        let mut rows = self.select.query((&job.key, number))?;
        let Some(row) = rows.next()? else { return Ok(task) };
        task.stored = Some((row.get(0)?, parse(text(row, 1)?.unwrap_or_default())?));
        if let Some(plan) = &job.fold.plan {
            let name = text(row, 2)?.filter(|_| plan.names_hosts).map(parse).transpose()?;
            task.host = name.map(|name| RecordedHost { name, journal: None });
            task.item = text(row, 3)?.filter(|_| plan.names_items).map(String::from);
        }
        let Some(kept) = text(row, 4)? else { return Ok(task) };
        let (shown, facts): Kept = serde_json::from_str(kept)?;
        task.facts = facts;
        if let Some(mut report) = shown {
            let event = &mut report.event;
            (event.stdout, event.stderr, event.check_output) =
                (row.get(5)?, row.get(6)?, row.get(8)?);
            event.result = text(row, 7)?.map(serde_json::from_str).transpose()?;
            task.facts.add(Fact::Reported(report));
        }
        Ok(task)
    }

    fn save(&mut self, job: &mut Job, mut task: Task) -> Result<(), Fault> {
        let (row, was) = match task.stored {
            Some(stored) => stored,
            None => self.add(job, task.number, Place::default())?,
        };
        let context = job.context(task.host.as_ref());
        let status = task.facts.status(task.number, context, task.item.as_deref());
        let mut shown = task.facts.take_shown(context);
        // The host's own text, in which no number has been rounded.
        let result = shown.as_ref().and_then(|report| report.event.result.clone());
        shown.iter_mut().for_each(|report| report.event.drop_output());
        let kept: Kept = (shown, task.facts);
        self.update.execute(params![
            status.host.as_ref().map(|host| host.as_str()),
            status.item,
            status.state.as_str(),
            status.reason,
            status.exit_code,
            status.signal,
            status.attempts,
            status.started_at.map(time_text),
            status.finished_at.map(time_text),
            status.truncated,
            status.stdout,
            status.stderr,
            result.as_ref().map(Json::as_str),
            serde_json::to_string(&status.errors)?,
            status.check_output,
            serde_json::to_string(&kept)?,
            row,
        ])?;
        self.count(job, was, -1);
        self.count(job, status.state, 1);
        if status.state != was && status.state.is_final() {
            self.results += 1;
            self.queue_line(job, &status)?;
        }
        Ok(())
    }

    fn queue_line(&self, job: &Job, task: &TaskStatus) -> Result<(), Fault> {
        if !self.with_lines {
            return Ok(());
        }
        let key = format!("{}/{}/{}", job.key, task.task, task.state);
        let line = Line { key, job: job.id, name: job.name.as_deref(), tags: &job.tags, task };
        let insert = "INSERT INTO unprinted (line) VALUES (?)";
        execute(self.db, insert, [serde_json::to_string(&line)?]).map(drop)
    }
}

fn text<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<Option<&'a str>> {
    Ok(row.get_ref(column)?.as_str_or_null()?)
}

/// Reads a name that a column holds.
pub(super) fn parse<T: DeserializeOwned>(name: &str) -> Result<T, Fault> {
    let name: StrDeserializer<'_, serde_json::Error> = name.into_deserializer();
    Ok(T::deserialize(name)?)
}
