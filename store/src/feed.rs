//! The feed: every result in the order in which it was stored, each with a cursor.

use std::{collections::HashMap, mem::take, sync::Arc};

use hostq_shared::{
    JobId, State,
    fold::{JobHeader, parse_status},
    listing::{self, JobSummary, Module, module_of, task_row},
    wire::Json,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    database::{Columns, Db, Row, values},
    error::{Result, StoreError},
    job_row::JobRow,
    position::Position,
    task_row::{SELECT, TaskRow},
};

const FEED: Columns = Columns("feed", "cursor, job, task, tasks, bytes, copy");
const MOST_WAITING_RUNS: usize = 4096;
const RUN_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 512 << 10;
const PAGE_RUNS: u32 = 128;

/// Results of consecutive tasks of one job, with consecutive cursors.
struct Run {
    last_cursor: u64,
    job: JobId,
    first_task: u32,
    tasks: u32,
    /// About how much memory it takes to read them.
    bytes: usize,
    /// The status of its one task, if that is not a success.
    copy: Option<String>,
}

/// Results that wait to be written.
pub(crate) struct NewResults {
    pub(crate) last_cursor: u64,
    runs: Vec<Run>,
}

impl NewResults {
    pub(crate) fn after(last_cursor: u64) -> Self {
        Self { last_cursor, runs: Vec::new() }
    }

    /// Gives the next cursor to a task that has just reached a final state.
    pub(crate) fn add_task(&mut self, job: &mut JobRow, task: u32, row: &TaskRow) -> Result<()> {
        let copy = || serde_json::to_string(&row.status(task, &job.header));
        let copy = (row.state != State::Succeeded).then(copy).transpose()?;
        self.add(job, task, row.bytes(&job.header), copy);
        Ok(())
    }

    pub(crate) fn add(&mut self, job: &mut JobRow, task: u32, bytes: usize, copy: Option<String>) {
        self.last_cursor += 1;
        job.last_cursor = self.last_cursor;
        let (last_cursor, id) = (self.last_cursor, job.summary.job);
        match self.runs.last_mut() {
            Some(run)
                if (run.job, run.first_task.checked_add(run.tasks)) == (id, Some(task))
                    && (&run.copy, &copy) == (&None, &None)
                    && run.bytes < RUN_BYTES =>
            {
                (run.last_cursor, run.tasks, run.bytes) =
                    (last_cursor, run.tasks + 1, run.bytes + bytes);
            }
            _ => {
                let bytes = bytes + job.work_bytes;
                self.runs.push(Run {
                    last_cursor,
                    job: id,
                    first_task: task,
                    tasks: 1,
                    bytes,
                    copy,
                });
            }
        }
    }

    pub(crate) fn write_if_many(&mut self, db: &mut Db) -> Result<()> {
        if self.runs.len() < MOST_WAITING_RUNS { Ok(()) } else { self.write(db) }
    }

    pub(crate) fn write(&mut self, db: &mut Db) -> Result<()> {
        let row = |run: Run| {
            values![
                run.last_cursor,
                run.job.to_string(),
                run.first_task,
                run.tasks,
                run.bytes,
                run.copy
            ]
        };
        db.insert(FEED, "", take(&mut self.runs).into_iter().map(row).collect())
    }
}

/// One consumer's place in the feed.
#[derive(Debug, Clone, Copy)]
pub struct Feed {
    cursor: u64,
}

/// Some results, in order.
pub struct FeedPage {
    /// Each with its cursor.
    pub results: Vec<(u64, listing::TaskRow)>,
    /// The cursor of each job's latest result, which may be on a later page.
    last_cursors: HashMap<JobId, u64>,
    modules: HashMap<JobId, Module>,
    /// The place after them.
    pub next: Feed,
}

/// One result of the feed.
#[derive(Serialize, JsonSchema)]
pub struct ResultLine<'a> {
    /// The same for every copy of the result.
    key: String,
    /// Its place in the feed.
    cursor: u64,
    /// The module's arguments.
    args: Option<Json>,
    #[serde(flatten)]
    row: &'a listing::TaskRow,
}

impl FeedPage {
    /// A line of JSON for each result. They are made one at a time, since each repeats its job's arguments.
    pub fn lines(&self) -> impl Iterator<Item = serde_json::Result<String>> {
        self.results.iter().map(|(cursor, row)| serde_json::to_string(&self.line(*cursor, row)))
    }

    /// One of its results, as a consumer gets it.
    pub fn line<'a>(&self, cursor: u64, row: &'a listing::TaskRow) -> ResultLine<'a> {
        let key = format!("{}/{}", row.id(), row.status.state);
        ResultLine { key, cursor, args: self.args_of(row), row }
    }

    /// Whether the result at `cursor` is the last of a job that is finished.
    pub fn ends_job(&self, cursor: u64, job: &JobSummary) -> bool {
        job.finished && self.last_cursors.get(&job.job) == Some(&cursor)
    }

    fn args_of(&self, row: &listing::TaskRow) -> Option<Json> {
        match self.modules.get(&row.job.job)? {
            Module { each_args: true, .. } => {
                Json::rewrite(row.status.item.as_ref()?, |_| None).ok()
            }
            module => Some(module.args.clone()),
        }
    }
}

impl Feed {
    /// The place after `cursor`. Cursor 0 is the place before the oldest result that is kept.
    pub fn after(cursor: u64) -> Self {
        Self { cursor }
    }

    /// The last cursor that is behind it.
    pub fn cursor(self) -> u64 {
        self.cursor
    }

    /// The next results, or `None` at the end.
    pub(crate) fn read(self, db: &mut Db) -> Result<Option<FeedPage>> {
        let position = Position::load(db)?;
        if self.cursor > position.last_cursor {
            return Err(StoreError::UnknownCursor(self.cursor));
        } else if (1..position.pruned_cursor).contains(&self.cursor) {
            return Err(StoreError::Pruned(self.cursor));
        }
        let runs = self.runs(db)?;
        let Some(last) = runs.last() else { return Ok(None) };
        let mut page = FeedPage {
            results: Vec::new(),
            last_cursors: HashMap::new(),
            modules: HashMap::new(),
            next: Self::after(last.last_cursor),
        };
        let jobs = page.load_jobs(db, &runs)?;
        let range = |run: &Run| {
            values![run.job.to_string(), run.first_task, run.first_task + (run.tasks - 1)]
        };
        // A copy that was made before the job's record came lacks the task's arguments.
        let needs_rows = |run: &&Run| {
            run.copy.is_none() || page.modules.get(&run.job).is_some_and(|module| module.each_args)
        };
        let ranges = runs.iter().filter(needs_rows).map(range).collect();
        let select = SELECT.replacen("SELECT", "SELECT job,", 1)
            + " WHERE job = $1 AND task BETWEEN $2 AND $3";
        let mut rows = HashMap::new();
        for mut row in db.each(&select, ranges)? {
            let job: JobId = row.parsed()?;
            let Some((_, header)) = jobs.get(&job) else { continue };
            let (task, row) = TaskRow::read(row, header)?;
            rows.insert((job, task), row);
        }
        for run in runs {
            let Some((job, header)) = jobs.get(&run.job) else { continue };
            for (cursor, task) in (0..run.tasks)
                .map(|at| (run.last_cursor - u64::from(run.tasks - 1 - at), run.first_task + at))
            {
                let row = rows.get(&(run.job, task));
                // A record that came late can show that a success was a stranger's, and take it back.
                let success = row.filter(|row| row.state == State::Succeeded);
                let mut status = match (&run.copy, success) {
                    _ if cursor <= self.cursor => continue,
                    (Some(copy), _) => parse_status(copy)?,
                    (None, Some(row)) => row.status(task, header),
                    (None, None) => continue,
                };
                status.item = status.item.or_else(|| row?.item.clone());
                page.results.push((cursor, task_row(job.clone(), status)));
            }
        }
        Ok(Some(page))
    }

    fn runs(self, db: &mut Db) -> Result<Vec<Run>> {
        let select =
            format!("SELECT {} FROM feed WHERE cursor > $1 ORDER BY cursor LIMIT $2", FEED.1);
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for mut row in db.query(&select, values![self.cursor, PAGE_RUNS])? {
            let (last_cursor, job, first_task, tasks) =
                (row.number()?, row.parsed()?, row.number()?, row.number()?);
            let run = Run {
                last_cursor,
                job,
                first_task,
                tasks,
                bytes: row.number()?,
                copy: row.text_or_null()?,
            };
            bytes += run.bytes;
            runs.push(run);
            if bytes > PAGE_BYTES {
                break;
            }
        }
        Ok(runs)
    }
}

impl FeedPage {
    fn load_jobs(
        &mut self,
        db: &mut Db,
        runs: &[Run],
    ) -> Result<HashMap<JobId, (Arc<JobSummary>, JobHeader)>> {
        let select = "SELECT summaries.summary, fold, last_cursor, work FROM summaries, jobs
            WHERE summaries.job = $1 AND jobs.job = $1";
        let ids = runs.chunk_by(|a, b| a.job == b.job).map(|runs| values![runs[0].job.to_string()]);
        let read = |mut row: Row| {
            let (summary, header): (Arc<JobSummary>, _) = (row.json()?, row.json_or_null()?);
            self.last_cursors.insert(summary.job, row.number()?);
            if let Some(module) = row.text_or_null()?.as_deref().and_then(module_of) {
                // Another client's arguments may span lines.
                let args = Json::encode(&module.args).unwrap_or_default();
                self.modules.insert(summary.job, Module { args, ..module });
            }
            Ok((summary.job, (summary, header.unwrap_or_default())))
        };
        db.each(select, ids.collect())?.into_iter().map(read).collect()
    }
}
