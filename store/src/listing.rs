//! Lists of jobs and tasks, a page at a time, from the index of terms.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hostq_shared::{
    JobId, JobOrTask, State,
    fold::{JobHeader, parse_status},
    listing::{Filter, JobSummary, TaskRow as TaskInList, task_row},
    wire::{self, Json, Listed, ListedJob, Query},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    database::{Db, Value, values},
    error::Result,
    task_row::{SELECT, TaskRow},
    terms::Term,
};

const PAGE_BYTES: usize = 1000 * 1000;
/// A page ends after this long, however little has passed the filter, so that its reader hears back.
const PAGE_TIME: Duration = Duration::from_millis(300);
/// Rows are read in chunks that grow between these sizes, since most lists are short.
const FIRST_CHUNK: usize = 16;
const LARGEST_CHUNK: usize = 512;

/// Where a page begins: at this task of this job, or at the next older job.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PageStart {
    at: i64,
    job: JobId,
    /// `None` if the job itself is done with.
    task: Option<u32>,
}

impl PageStart {
    /// At this task, for a filter that names its job.
    pub fn in_job(job: JobId, task: u32) -> Self {
        Self { at: 0, job, task: Some(task) }
    }

    /// At this task of `job`, or else after the job.
    fn at(job: &JobSummary, task: Option<u32>) -> Self {
        Self { at: job.submitted_at.as_millisecond(), job: job.job, task }
    }
}

impl From<PageStart> for String {
    fn from(PageStart { at, job, task }: PageStart) -> Self {
        format!("{at}_{}", JobOrTask { job, task }).replace('/', "_")
    }
}

impl TryFrom<String> for PageStart {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let parse = |(at, id): (&str, &str)| {
            let JobOrTask { job, task } = id.replace('_', "/").parse().ok()?;
            Some(Self { at: at.parse().ok()?, job, task })
        };
        text.split_once('_').and_then(parse).ok_or("it is not the `next` of an earlier page")
    }
}

/// A page of a list that is read from the store itself.
#[derive(Debug, Default)]
pub struct Page {
    /// The rows of a list of jobs.
    pub jobs: Vec<JobSummary>,
    /// The rows of a list of tasks.
    pub tasks: Vec<TaskInList>,
    /// Where the next page begins. A page that ran out of time or bytes has this, however few its rows.
    pub next: Option<PageStart>,
}

struct Filling<'a> {
    db: &'a mut Db,
    filter: &'a Filter,
    jobs: Vec<ListedJob>,
    rows_left: usize,
    bytes: usize,
}

/// It reads one row more than `limit`, so that the last page is known to be the last.
pub(crate) fn page(
    db: &mut Db,
    of: Listed,
    filter: &Filter,
    limit: usize,
    start: Option<PageStart>,
) -> Result<Page> {
    let (reply, filter, rows) = (Default::default(), filter.clone(), limit as u32 + 1);
    let query = Query { reply, of, filter, limit: rows, page: None, offset: None };
    let (listed, next) = read(db, &query, start)?;
    let mut page = Page { next, ..Page::default() };
    for ListedJob { summary, tasks } in listed {
        if of == Listed::Jobs {
            page.jobs.push(summary);
            continue;
        }
        let job = Arc::new(summary);
        for task in tasks {
            page.tasks.push(task_row(job.clone(), parse_status(task.as_str())?));
        }
    }
    if page.jobs.len() > limit {
        page.jobs.pop();
        page.next = page.jobs.last().map(|last| PageStart::at(last, None));
    } else if page.tasks.len() > limit {
        page.next = page.tasks.pop().map(|row| PageStart::at(&row.job, Some(row.status.task)));
    }
    Ok(page)
}

/// One page, and where the next begins.
pub(crate) fn read(
    db: &mut Db,
    query: &Query,
    mut start: Option<PageStart>,
) -> Result<(Vec<ListedJob>, Option<PageStart>)> {
    let (began, filter, terms) = (Instant::now(), &query.filter, Term::of_filter(&query.filter));
    let mut page =
        Filling { db, filter, jobs: Vec::new(), rows_left: query.limit.max(1) as usize, bytes: 0 };
    let mut chunk = page.rows_left.clamp(FIRST_CHUNK, LARGEST_CHUNK / 8);
    loop {
        let candidates = page.candidates(&terms, start, chunk)?;
        let is_last = candidates.len() < chunk;
        for (Reverse((_, key)), summary) in candidates {
            let summary: JobSummary = serde_json::from_str(&summary)?;
            let first_task = start.filter(|start| start.job == summary.job).and_then(|it| it.task);
            let start = start.insert(PageStart::at(&summary, None));
            match query.of {
                _ if !filter.admits_job(&summary) => {}
                Listed::Jobs | Listed::Pools => page.add_job(&key, summary)?,
                Listed::Tasks => {
                    start.task = page.add_tasks(&key, summary, first_task.unwrap_or(0))?;
                }
            }
            if page.is_full() || began.elapsed() > PAGE_TIME {
                return Ok((page.jobs, Some(*start)));
            }
        }
        if is_last {
            return Ok((page.jobs, None));
        }
        chunk = LARGEST_CHUNK.min(2 * chunk);
    }
}

/// Jobs by their time and ID, newest first, each with its summary as JSON.
type Candidates = BTreeMap<Reverse<(i64, String)>, String>;

impl Filling<'_> {
    fn is_full(&self) -> bool {
        self.rows_left == 0 || self.bytes > PAGE_BYTES
    }

    /// The next `count` jobs that have one of `terms`.
    fn candidates(
        &mut self,
        terms: &[Term],
        start: Option<PageStart>,
        count: usize,
    ) -> Result<Candidates> {
        if let Some(job) = self.filter.job {
            let select = "SELECT job, summary FROM summaries WHERE job = $1";
            let rows = self.db.query(select, values![job.to_string()])?.into_iter();
            let rows = rows.filter(|_| start.is_none_or(|start| start.task.is_some()));
            return rows.map(|mut row| Ok((Reverse((0, row.text()?)), row.text()?))).collect();
        }
        let newest = self.filter.until.map_or(i64::MAX, |until| until.as_millisecond() + 1);
        let (at, job) = start.map_or((newest, String::new()), |it| (it.at, it.job.to_string()));
        let before = if start.is_some_and(|start| start.task.is_some()) { "<=" } else { "<" };
        let select = format!(
            "SELECT at, job, (SELECT summary FROM summaries WHERE summaries.job = terms.job)
             FROM terms WHERE term = $1 AND (at, job) {before} ($2, $3) AND at >= $4
             ORDER BY at DESC, job DESC LIMIT $5"
        );
        let oldest = self.filter.since.map_or(i64::MIN, |since| since.as_millisecond());
        let of_term = |term: &Term| values![*term, at, &*job, oldest, count];
        let mut newest = Candidates::new();
        for mut row in self.db.each(&select, terms.iter().map(of_term).collect())? {
            newest.insert(Reverse((row.number()?, row.text()?)), row.text()?);
            if newest.len() > count {
                newest.pop_last();
            }
        }
        Ok(newest)
    }

    /// The conditions for the tasks of `job` from `first` that are on the filter's host, and their parameters.
    fn on_host(&self, job: &str, first: u32) -> (&'static str, Vec<Value>) {
        match &self.filter.host {
            None => ("job = $1 AND task >= $2", values![job, first]),
            // A job's spans say where one host's tasks are, which spares a look at all the others.
            Some(host) => (
                "job = $1 AND host = $3 AND task >= coalesce(
                     (SELECT min(first) FROM spans WHERE job = $1 AND host = $3 HAVING min(first) > $2), $2)
                 AND task <= coalesce((SELECT max(last) FROM spans WHERE job = $1 AND host = $3), 4294967295)",
                values![job, first, host.as_str()],
            ),
        }
    }

    fn add_job(&mut self, job: &str, summary: JobSummary) -> Result<()> {
        let mut states: Vec<State> = summary.counts.keys().copied().collect();
        if self.filter.host.is_some() {
            let (on_host, parameters) = self.on_host(job, 0);
            let rows = self
                .db
                .query(&format!("SELECT DISTINCT state FROM tasks WHERE {on_host}"), parameters)?;
            states = rows.into_iter().map(|mut row| row.parsed()).collect::<Result<_>>()?;
        }
        if self.filter.admits_states(&states) {
            self.rows_left -= 1;
            self.push(summary, Vec::new());
        }
        Ok(())
    }

    /// Adds the tasks from `first` on. If the page is full before the last, it gives the next one's number.
    fn add_tasks(&mut self, job: &str, summary: JobSummary, mut first: u32) -> Result<Option<u32>> {
        let states = summary.counts.keys().filter(|state| self.filter.admits_state(**state));
        let Some(in_states) = in_states(&states.copied().collect::<Vec<_>>()) else {
            return Ok(None);
        };
        let mut row =
            self.db.one("SELECT fold, start_by FROM jobs WHERE job = $1", values![job])?;
        let header: JobHeader = row.json_or_null()?.unwrap_or_default();
        let is_late =
            row.parsed_or_null::<Timestamp>()?.is_some_and(|deadline| deadline < wire::now());
        let (mut tasks, mut chunk) = (Vec::new(), FIRST_CHUNK);
        let next = 'reading: loop {
            let (on_host, parameters) = self.on_host(job, first);
            let select =
                format!("{SELECT} WHERE {on_host} AND {in_states} ORDER BY task LIMIT {chunk}");
            let rows = self.db.query(&select, parameters)?;
            let is_last = rows.len() < chunk;
            for row in rows {
                let (task, row) = TaskRow::read(row, &header)?;
                let mut status = row.status(task, &header);
                status.overdue = is_late && status.state == State::Queued && status.attempts == 0;
                let status = Json::of(&status);
                (self.rows_left, self.bytes) =
                    (self.rows_left - 1, self.bytes + status.as_str().len());
                tasks.push(status);
                match task.checked_add(1) {
                    Some(next) if !self.is_full() => first = next,
                    next => break 'reading next,
                }
            }
            if is_last {
                break None;
            }
            chunk = LARGEST_CHUNK.min(2 * chunk);
        };
        if !tasks.is_empty() {
            self.push(summary, tasks);
        }
        Ok(next)
    }

    fn push(&mut self, summary: JobSummary, tasks: Vec<Json>) {
        self.bytes += Json::of(&summary).as_str().len();
        self.jobs.push(ListedJob { summary, tasks });
    }
}

/// The condition for a task in one of `states`, if there are any.
fn in_states(states: &[State]) -> Option<String> {
    let names: Vec<_> = states.iter().map(|state| format!("'{state}'")).collect();
    let are_uncommon = !states.contains(&State::Queued) && !states.contains(&State::Succeeded);
    // A database uses the index `uncommon_tasks` only if the query repeats its condition.
    let by_index = if are_uncommon { " AND state NOT IN ('queued', 'succeeded')" } else { "" };
    (!names.is_empty()).then(|| format!("state IN ({}){by_index}", names.join(", ")))
}
