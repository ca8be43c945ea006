//! The SQL for the rows of a batch.

use hostq_shared::{
    Entry, HostName, JobId, State,
    fold::{TaskFacts, TaskStatus},
    wire::{Json, Place, Record, RecordedHost, Span},
};
use jiff::Timestamp;
use rusqlite::{CachedStatement, Connection, params};

use super::sql::{all, execute, parse, time_text};
use crate::{
    error::Result,
    rows::{JobRow, PackedFacts, Tables, TaskRow},
};

/// Holds on to the three statements that run for every task.
pub(super) struct SqliteTables<'db> {
    db: &'db Connection,
    select_task: CachedStatement<'db>,
    insert_task: CachedStatement<'db>,
    update_task: CachedStatement<'db>,
}

impl<'db> SqliteTables<'db> {
    pub(super) fn new(db: &'db Connection) -> Result<Self> {
        let select_task = db.prepare_cached(
            "SELECT rowid, state, host, item, fold, result, stdout, stderr, check_output
             FROM tasks WHERE job = ? AND task = ?",
        )?;
        let insert_task = db.prepare_cached(
            "INSERT INTO tasks (job, task, host, item, state) VALUES (?, ?, ?, ?, ?)",
        )?;
        let update_task = db.prepare_cached(
            "UPDATE tasks SET host = ?, item = ?, state = ?, reason = ?, exit_code = ?, signal = ?,
             attempts = ?, started_at = ?, finished_at = ?, truncated = ?, stdout = ?, stderr = ?,
             result = ?, errors = ?, check_output = ?, fold = ? WHERE rowid = ?",
        )?;
        Ok(Self { db, select_task, insert_task, update_task })
    }
}

impl Tables for SqliteTables<'_> {
    fn job(&mut self, id: JobId) -> Result<Option<JobRow>> {
        let select = "SELECT name, tags, fold, tasks, unfinished FROM jobs WHERE job = ?";
        let key = id.to_string();
        let row: Option<(_, String, Option<String>, _, _)> = all(self.db, select, [&key])?.pop();
        let Some((name, tags, header, tasks, unfinished)) = row else { return Ok(None) };
        let header = header.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
        let tags = serde_json::from_str(&tags)?;
        Ok(Some(JobRow { key, name, tags, header, tasks, unfinished, updated_at: None }))
    }

    fn unfinished_jobs_on(&mut self, host: &HostName) -> Result<Vec<JobId>> {
        let select = "SELECT job FROM jobs WHERE unfinished > 0
            AND EXISTS (SELECT 1 FROM spans WHERE spans.job = jobs.job AND host = ?)";
        all::<(String,)>(self.db, select, [host.as_str()])?.iter().map(|(id,)| parse(id)).collect()
    }

    fn put_job(&mut self, job: &JobRow, updated_at: Timestamp) -> Result<()> {
        let upsert = "INSERT INTO jobs (job, tasks, unfinished, finished, updated_at, fold)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET tasks = ?2, unfinished = ?3,
            finished = ?4, updated_at = max(?5, ifnull(updated_at, '')), fold = ?6";
        let finished = job.header.is_complete(job.tasks as usize, job.unfinished as usize);
        let header = serde_json::to_string(&job.header)?;
        let row = (&job.key, job.tasks, job.unfinished, finished, time_text(updated_at), header);
        execute(self.db, upsert, row).map(drop)
    }

    fn put_record(&mut self, job: &JobRow, record: &Record) -> Result<()> {
        let start_by = record.rollout.is_none().then(|| record.start_window(record.at).1);
        let insert = "INSERT OR REPLACE INTO jobs (job, name, tags, summary, work, target, pool,
            submitted_at, submitted_by, signer, start_by, retry_of)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            job.key,
            job.name,
            job.tags.as_str(),
            record.summary(),
            record.work.as_ref().map(Json::as_str),
            record.target,
            record.pool.as_ref().map(|pool| pool.as_str()),
            time_text(record.at),
            record.by,
            job.header.signer().map(|signer| signer.fingerprint()),
            start_by.map(time_text),
            record.retry_of.map(|job| job.to_string()),
        ];
        execute(self.db, insert, row)?;
        record.spans().try_for_each(|Span { host, tasks }| {
            let journal = host.journal.map(|journal| journal.to_string());
            let row = (&job.key, host.name.as_str(), tasks.start(), tasks.end(), journal);
            execute(self.db, "INSERT INTO spans VALUES (?, ?, ?, ?, ?)", row).map(drop)
        })
    }

    fn spans(&mut self, job: &str, host: &HostName) -> Result<Vec<Span>> {
        let select = "SELECT first, last, journal FROM spans WHERE job = ? AND host = ?";
        let span = |(first, last, journal): (u32, u32, Option<String>)| {
            let journal = journal.as_deref().map(parse).transpose()?;
            Ok(Span { host: RecordedHost { name: host.clone(), journal }, tasks: first..=last })
        };
        all(self.db, select, (job, host.as_str()))?.into_iter().map(span).collect()
    }

    fn task(&mut self, job: &str, task: u32) -> Result<Option<TaskRow>> {
        let mut rows = self.select_task.query((job, task))?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let text =
            |column: usize| -> rusqlite::Result<_> { Ok(row.get_ref(column)?.as_str_or_null()?) };
        let facts = match row.get(4)? {
            None => TaskFacts::default(),
            Some(fold) => {
                let result = text(5)?.map(serde_json::from_str).transpose()?;
                PackedFacts { fold, result }.unpack((row.get(6)?, row.get(7)?, row.get(8)?))?
            }
        };
        let (state, host) =
            (parse(text(1)?.unwrap_or_default())?, text(2)?.map(parse).transpose()?);
        Ok(Some(TaskRow { id: row.get(0)?, state, host, item: row.get(3)?, facts }))
    }

    fn insert_task(&mut self, job: &str, task: u32, place: Place<'_>, state: State) -> Result<i64> {
        let host = place.host.map(|host| host.name.as_str());
        Ok(self.insert_task.insert((job, task, host, place.item, state.as_str()))?)
    }

    fn update_task(&mut self, id: i64, status: &TaskStatus, facts: &PackedFacts) -> Result<()> {
        self.update_task.execute(params![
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
            facts.result.as_ref().map(Json::as_str),
            serde_json::to_string(&status.errors)?,
            status.check_output,
            facts.fold,
            id,
        ])?;
        Ok(())
    }

    fn delete_tasks_from(&mut self, job: &str, first: u32) -> Result<Vec<State>> {
        let delete = "DELETE FROM tasks WHERE job = ? AND task >= ? RETURNING state";
        all::<(String,)>(self.db, delete, (job, first))?.iter().map(|(s,)| parse(s)).collect()
    }

    fn add_to_tally(&mut self, state: State, change: i64) -> Result<()> {
        let add = "INSERT INTO tally VALUES (?1, ?2) ON CONFLICT DO UPDATE SET tasks = tasks + ?2";
        execute(self.db, add, (state.as_str(), change)).map(drop)
    }

    fn queue_line(&mut self, line: &str) -> Result<()> {
        execute(self.db, "INSERT INTO unprinted (line) VALUES (?)", [line]).map(drop)
    }

    fn insert_message(&mut self, job: &str, entry: &Entry) -> Result<i64> {
        let (key, signature) = entry.seal.as_ref().map(|seal| (&seal.key, &seal.signature)).unzip();
        let sql = "INSERT INTO messages (job, key, signer, signature, body) VALUES (?, ?, ?, ?, ?)";
        let row = (job, &entry.key, key, signature, String::from_utf8_lossy(&entry.body));
        Ok(self.db.prepare_cached(sql)?.insert(row)?)
    }

    fn message_body(&mut self, id: i64) -> Result<String> {
        let mut select = self.db.prepare_cached("SELECT body FROM messages WHERE id = ?")?;
        Ok(select.query_row([id], |row| row.get(0))?)
    }

    fn delete_message(&mut self, id: i64) -> Result<()> {
        execute(self.db, "DELETE FROM messages WHERE id = ?", [id]).map(drop)
    }

    fn parts(&mut self, job: &str, whole: &str) -> Result<Vec<(u32, i64)>> {
        let select = "SELECT part, message FROM parts WHERE job = ? AND whole = ? ORDER BY part";
        all(self.db, select, (job, whole))
    }

    fn insert_part(&mut self, job: &str, whole: &str, index: u32, message: i64) -> Result<()> {
        let insert = "INSERT INTO parts VALUES (?, ?, ?, ?)";
        execute(self.db, insert, (job, whole, index, message)).map(drop)
    }

    fn delete_parts(&mut self, job: &str, whole: &str) -> Result<()> {
        execute(self.db, "DELETE FROM parts WHERE job = ? AND whole = ?", (job, whole)).map(drop)
    }

    fn remember(&mut self, job: &str, subject: &str, value: &str) -> Result<bool> {
        let upsert = "INSERT INTO heard VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET digest = ?3 WHERE digest != ?3";
        execute(self.db, upsert, (job, subject, value))
    }

    fn defer(&mut self, job: &str, signer: &str, body: &str) -> Result<bool> {
        let insert = "INSERT INTO early SELECT ?1, ?2, ?3 WHERE NOT EXISTS
            (SELECT 1 FROM early WHERE job = ?1 AND signer = ?2 AND body = ?3)";
        execute(self.db, insert, (job, signer, body))
    }

    fn take_deferred(&mut self, job: &str) -> Result<Vec<(String, String)>> {
        all(self.db, "DELETE FROM early WHERE job = ? RETURNING signer, body", [job])
    }
}
