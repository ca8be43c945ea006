//! A job's rows in the tables `jobs`, `summaries` and `terms`.

use std::collections::{HashMap, HashSet};

use hostq_shared::{
    HostName, JobId, State,
    fold::JobHeader,
    listing::{JobSummary, summary_of_record},
    wire::{Json, Record},
};
use jiff::Timestamp;

use crate::{
    database::{Columns, Db, Row, Value, values},
    error::Result,
    terms::Term,
};

const WITHOUT_RECORD: Columns =
    Columns("jobs", "job, tasks, unfinished, finished, updated_at, fold");
const WITH_RECORD: Columns = Columns(
    "jobs",
    "job, tasks, unfinished, finished, updated_at, fold, name, tags, summary, work, target, pool,
     submitted_at, submitted_by, signer, start_by, retry_of",
);
const SUMMARIES: Columns = Columns("summaries", "job, last_cursor, work_bytes, summary");
pub(crate) const TERMS: Columns = Columns("terms", "job, term, at");

pub(crate) struct JobRow {
    /// The job's ID as text.
    pub(crate) key: String,
    pub(crate) header: JobHeader,
    pub(crate) summary: JobSummary,
    pub(crate) last_cursor: u64,
    pub(crate) work_bytes: usize,
    pub(crate) updated_at: Timestamp,
    pub(crate) is_changed: bool,
    /// Hosts that have tasks of it, and may not be in the index yet.
    pub(crate) new_hosts: HashSet<HostName>,
    /// The time and terms under which it is in the index; none if it is not in the store.
    indexed: Option<(i64, Vec<Term>)>,
    /// The columns of `jobs` that come from a record which has just been read.
    record_values: Option<Vec<Value>>,
}

impl JobRow {
    pub(crate) fn new(id: JobId) -> Self {
        Self {
            key: id.to_string(),
            header: JobHeader::default(),
            summary: summary_of_record(id, None),
            last_cursor: 0,
            work_bytes: 0,
            updated_at: Timestamp::UNIX_EPOCH,
            is_changed: false,
            new_hosts: HashSet::new(),
            indexed: None,
            record_values: None,
        }
    }

    /// Those of `jobs` that are in the store.
    pub(crate) fn load(
        db: &mut Db,
        jobs: impl Iterator<Item = JobId>,
    ) -> Result<HashMap<JobId, Self>> {
        let select = "SELECT summaries.summary, fold, last_cursor, work_bytes, updated_at
            FROM summaries, jobs WHERE summaries.job = $1 AND jobs.job = $1";
        let rows = db.each(select, jobs.map(|job| values![job.to_string()]).collect())?;
        let read = |mut row: Row| {
            let summary: JobSummary = row.json()?;
            let job = Self {
                header: row.json_or_null()?.unwrap_or_default(),
                last_cursor: row.number()?,
                work_bytes: row.number()?,
                updated_at: row.parsed_or_null()?.unwrap_or_default(),
                indexed: Some((summary.submitted_at.as_millisecond(), Term::of_job(&summary))),
                ..Self::new(summary.job)
            };
            Ok((summary.job, Self { summary, ..job }))
        };
        rows.into_iter().map(read).collect()
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.indexed.is_some()
    }

    pub(crate) fn tasks(&self) -> usize {
        self.summary.counts.values().sum()
    }

    pub(crate) fn count(&mut self, state: State, change: isize) {
        let count = self.summary.counts.entry(state).or_default();
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            self.summary.counts.remove(&state);
        }
    }

    pub(crate) fn set_record(&mut self, record: &Record) {
        let counts = std::mem::take(&mut self.summary.counts);
        self.summary = summary_of_record(record.job, Some(record));
        self.summary.counts = counts;
        let work = record.work.as_ref().map(Json::as_str);
        self.work_bytes = work.map_or(0, str::len);
        self.record_values = Some(values![
            record.name.as_deref(),
            Json::of(&record.tags).as_str(),
            self.summary.work.as_deref(),
            work,
            record.target.as_str(),
            record.pool.as_ref().map(|pool| pool.as_str()),
            record.at,
            record.by.as_str(),
            self.header.signer().map(|signer| signer.fingerprint()),
            record.rollout.is_none().then(|| record.start_window(record.at).1),
            record.retry_of.map(|job| job.to_string()),
        ]);
    }
}

/// The changes of many jobs, so that each table is written in one go.
#[derive(Default)]
pub(crate) struct JobWrites {
    without_record: Vec<Vec<Value>>,
    /// By whether the job is in the store already, since adding rows is much quicker than merging.
    with_record: [Vec<Vec<Value>>; 2],
    summaries: [Vec<Vec<Value>>; 2],
    new_terms: [Vec<Vec<Value>>; 2],
    old_terms: Vec<Vec<Value>>,
    new_times: Vec<Vec<Value>>,
}

impl JobWrites {
    pub(crate) fn add(&mut self, mut job: JobRow) -> Result<()> {
        let open = job.summary.counts.iter().filter(|(state, _)| !state.is_final());
        let (tasks, unfinished) = (job.tasks(), open.map(|(_, count)| count).sum::<usize>());
        job.summary.finished = job.header.is_complete(tasks, unfinished);
        let header = serde_json::to_string(&job.header)?;
        let mut row =
            values![&*job.key, tasks, unfinished, job.summary.finished, job.updated_at, header];
        match job.record_values.take() {
            Some(more) => {
                row.extend(more);
                self.with_record[usize::from(job.is_stored())].push(row);
            }
            None => self.without_record.push(row),
        }
        self.add_to_index(job)
    }

    /// Leaves the table `jobs` as it is.
    pub(crate) fn add_to_index(&mut self, job: JobRow) -> Result<()> {
        let (key, stored) = (job.key.as_str(), usize::from(job.is_stored()));
        let summary = serde_json::to_string(&job.summary)?;
        self.summaries[stored].push(values![key, job.last_cursor, job.work_bytes, summary]);
        let at = job.summary.submitted_at.as_millisecond();
        let (old_at, old) = job.indexed.unwrap_or((at, Vec::new()));
        let hosts = job.new_hosts.iter().map(Term::host);
        let terms: HashSet<Term> = Term::of_job(&job.summary).into_iter().chain(hosts).collect();
        let gone = old.iter().filter(|term| !terms.contains(term));
        self.old_terms.extend(gone.map(|term| values![key, *term]));
        let new = terms.into_iter().filter(|term| !old.contains(term));
        self.new_terms[stored].extend(new.map(|term| values![key, term, at]));
        self.new_times.extend((at != old_at).then(|| values![key, at]));
        Ok(())
    }

    pub(crate) fn write(self, db: &mut Db) -> Result<()> {
        db.upsert(WITHOUT_RECORD, 1, self.without_record)?;
        for (columns, [new, stored]) in
            [(WITH_RECORD, self.with_record), (SUMMARIES, self.summaries)]
        {
            db.insert(columns, "", new)?;
            db.upsert(columns, 1, stored)?;
        }
        db.each("DELETE FROM terms WHERE job = $1 AND term = $2", self.old_terms)?;
        db.each("UPDATE terms SET at = $2 WHERE job = $1", self.new_times)?;
        let [of_new, of_stored] = self.new_terms;
        db.insert(TERMS, "", of_new)?;
        db.insert(TERMS, "ON CONFLICT DO NOTHING", of_stored)
    }
}
