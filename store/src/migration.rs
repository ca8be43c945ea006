//! Making a store, and bringing an older one to the present format.

use std::collections::BTreeMap;

use hostq_shared::{
    HostName, JobId, Namespace,
    fold::{JobFold, JobHeader, parse_status},
    listing::{JobSummary, module_of},
    text,
    wire::{self, Json, Lookup},
};
use serde::Deserialize;

use crate::{
    database::{Db, Row, values},
    error::{Result, refuse},
    feed::NewResults,
    job_row::{JobRow, JobWrites, TERMS},
    lookup,
    position::Position,
    task_row::{SELECT, TaskRow},
    terms::Term,
};

pub(crate) const FORMAT: i64 = 4;
const ROWS_AT_ONCE: usize = 256;

/// The store's format, unless it is a newer hostq's or another namespace's.
pub(crate) fn check(db: &mut Db, namespace: &Namespace) -> Result<i64> {
    let format = db.format()?;
    if !(0..=FORMAT).contains(&format) {
        return refuse(format!(
            "it has format {format}, and this hostq knows format {FORMAT}; it was left as it is, \
             for a newer hostq"
        ));
    } else if format > 0 {
        let own = db.one("SELECT namespace FROM store", Vec::new())?.text()?;
        if own != namespace.as_str() {
            return refuse(format!(
                "it holds the results of the namespace {}, not of \"{namespace}\"; name another store",
                text::quoted(&own)
            ));
        }
    }
    Ok(format)
}

/// It is one transaction, so a kill leaves the store in its old format.
pub(crate) fn migrate(db: &mut Db, from: i64, namespace: &Namespace) -> Result<()> {
    db.transaction(true, |db| {
        if from < 1 {
            db.migrate(1, include_str!("format-1.sql"))?;
            db.execute("INSERT INTO store (namespace) VALUES ($1)", values![namespace.as_str()])?;
        }
        if from < 2 {
            db.migrate(2, include_str!("format-2.sql"))?;
            fill_format_2(db, from > 0)?;
        }
        if from < 3 {
            db.migrate(3, include_str!("format-3.sql"))?;
            add_rollouts_to_headers(db)?;
            index_words(db)?;
        }
        db.migrate(4, include_str!("format-4.sql"))
    })
}

/// Earlier formats have a rollout's window and failure budget only in the record's message.
fn add_rollouts_to_headers(db: &mut Db) -> Result<()> {
    let select = r#"SELECT job, fold FROM jobs WHERE job > $1 AND fold LIKE '%"in_rollout":true%'
        ORDER BY job LIMIT 1"#;
    let mut after = String::new();
    while let Some(mut row) = db.query(select, values![&*after])?.pop() {
        let (job, mut header): (JobId, JobHeader) = (row.parsed()?, row.json()?);
        after = job.to_string();
        let wanted =
            Lookup { job, reply: Default::default(), page: None, task: Some(0), at_once: false };
        let (mut fold, mut next) = (JobFold::new(job), Some(0));
        while let Some(from) = next.filter(|_| fold.record().is_none()) {
            let found;
            (found, next) = lookup::read(db, &wanted, from)?;
            found.messages.into_iter().for_each(|message| fold.read(&message.into()));
        }
        if let (Some(summary), Some(record)) = (&mut header.record, fold.record()) {
            summary.rollout = record.rollout;
            let update = "UPDATE jobs SET fold = $1 WHERE job = $2";
            db.execute(update, values![Json::of(&header).as_str(), &*after])?;
        }
    }
    Ok(())
}

fn index_words(db: &mut Db) -> Result<()> {
    let select = "SELECT job, summary FROM summaries WHERE job > $1 ORDER BY job LIMIT $2";
    let mut after = String::new();
    while let rows = db.query(select, values![&*after, ROWS_AT_ONCE])?
        && !rows.is_empty()
    {
        let mut terms = Vec::new();
        for mut row in rows {
            after = row.text()?;
            let job: JobSummary = row.json()?;
            let at = job.submitted_at.as_millisecond();
            terms.extend(Term::of_words(&job).map(|term| values![&*after, term, at]));
        }
        db.insert(TERMS, "ON CONFLICT DO NOTHING", terms)?;
    }
    Ok(())
}

fn fill_format_2(db: &mut Db, may_have_been_pruned: bool) -> Result<()> {
    // Cursors begin at the present in microseconds. So one from a store that this one replaces
    // counts as pruned, and is not mistaken for one of this store's.
    let start = wire::now().as_microsecond().unsigned_abs();
    let mut results = NewResults::after(start);
    // Lines that format 1 had not printed yet go last in the feed, which is where --jsonl goes on.
    db.script("CREATE TEMPORARY TABLE waiting (key TEXT PRIMARY KEY)")?;
    each_unprinted(db, |db, _, line| {
        db.execute("INSERT INTO waiting VALUES ($1) ON CONFLICT DO NOTHING", values![line.key])
    })?;
    let select =
        "SELECT job, fold, finished, name, tags, summary, work, target, pool, submitted_at,
        submitted_by, retry_of FROM jobs WHERE job > $1 ORDER BY job LIMIT 1";
    let (mut after, mut writes, mut waiting) = (String::new(), JobWrites::default(), 0);
    while let Some(row) = db.query(select, values![after])?.pop() {
        let mut job = read_job(row)?;
        add_tasks(db, &mut job, &mut results)?;
        after = job.key.clone();
        writes.add_to_index(job)?;
        waiting += 1;
        if waiting % ROWS_AT_ONCE == 0 {
            std::mem::take(&mut writes).write(db)?;
        }
    }
    writes.write(db)?;
    let printed_cursor = results.last_cursor;
    each_unprinted(db, |db, text, Unprinted { job: id, .. }| {
        // Format 1 kept a line even after its job had been pruned. The feed then needs the job back.
        let mut job = JobRow::load(db, [id].into_iter())?
            .remove(&id)
            .map_or_else(|| job_of_line(id, text), Ok)?;
        let (status, is_stored) = (parse_status(text)?, job.is_stored());
        results.add(&mut job, status.task, text.len(), Some(Json::of(&status).as_str().into()));
        results.write_if_many(db)?;
        let mut writes = JobWrites::default();
        if is_stored { writes.add_to_index(job) } else { writes.add(job) }?;
        writes.write(db)
    })?;
    results.write(db)?;
    db.script("DROP TABLE unprinted; DROP TABLE waiting")?;
    let keeps_since = if may_have_been_pruned { wire::now() } else { Default::default() };
    let (bookmark, last_cursor) = (Position::load(db)?.bookmark, results.last_cursor);
    Position { bookmark, last_cursor, printed_cursor, pruned_cursor: start, keeps_since }.save(db)
}

/// A line of format 1's table `unprinted`.
#[derive(Deserialize)]
struct Unprinted {
    key: String,
    job: JobId,
}

fn each_unprinted(
    db: &mut Db,
    mut take: impl FnMut(&mut Db, &str, Unprinted) -> Result<()>,
) -> Result<()> {
    let (select, mut after) =
        ("SELECT id, line FROM unprinted WHERE id > $1 ORDER BY id LIMIT 1", 0_i64);
    while let Some(mut row) = db.query(select, values![after])?.pop() {
        after = row.number()?;
        // Release 1 did not list a task's starts.
        let mut line: BTreeMap<String, Json> = serde_json::from_str(&row.text()?)?;
        line.entry("starts".into()).or_insert(Json::of(&[(); 0]));
        let line = serde_json::to_string(&line)?;
        take(db, &line, serde_json::from_str(&line)?)?;
    }
    Ok(())
}

fn job_of_line(id: JobId, line: &str) -> Result<JobRow> {
    #[derive(Deserialize)]
    struct Labels {
        name: Option<String>,
        tags: BTreeMap<String, String>,
    }
    let (mut job, Labels { name, tags }) = (JobRow::new(id), serde_json::from_str(line)?);
    (job.summary.name, job.summary.tags) = (name, tags);
    Ok(job)
}

fn read_job(mut row: Row) -> Result<JobRow> {
    let mut job = JobRow::new(row.parsed()?);
    job.header = row.json_or_null()?.unwrap_or_default();
    let summary = &mut job.summary;
    summary.finished = row.number::<i64>()? == 1;
    (summary.name, summary.tags, summary.work) =
        (row.text_or_null()?, row.json()?, row.text_or_null()?);
    let work = row.text_or_null()?.unwrap_or_default();
    (summary.module, job.work_bytes) = (module_of(&work).map(|module| module.name), work.len());
    (summary.target, summary.pool) = (row.text_or_null()?, row.parsed_or_null()?);
    summary.submitted_at = row.parsed_or_null()?.unwrap_or(summary.submitted_at);
    (summary.submitted_by, summary.retry_of) = (row.text_or_null()?, row.parsed_or_null()?);
    Ok(job)
}

/// Counts a job's tasks, notes their hosts, and puts their results in the feed.
fn add_tasks(db: &mut Db, job: &mut JobRow, results: &mut NewResults) -> Result<()> {
    let is_waiting =
        "(SELECT count(*) FROM waiting WHERE key = job || '/' || task || '/' || state)";
    let select = SELECT.replacen("SELECT", &format!("SELECT {is_waiting}, host,"), 1)
        + " WHERE job = $1 AND task > $2 ORDER BY task LIMIT $3";
    let mut after = -1_i64;
    loop {
        let rows = db.query(&select, values![&*job.key, after, ROWS_AT_ONCE])?;
        let is_last = rows.len() < ROWS_AT_ONCE;
        for mut row in rows {
            let is_waiting = row.number::<i64>()? > 0;
            job.new_hosts.extend(row.parsed_or_null::<HostName>()?);
            let (task, row) = TaskRow::read(row, &job.header)?;
            job.count(row.state, 1);
            if row.state.is_final() && !is_waiting {
                results.add_task(job, task, &row)?;
            }
            after = task.into();
        }
        results.write_if_many(db)?;
        if is_last {
            return Ok(());
        }
    }
}
