//! One job of a batch, as the fold sees it.

use hostq_shared::{
    Content, Decoded, Entry, HostName, PublicKey, State, digest,
    fold::{self, JobHeader, JobStorage, TaskContext, TaskFacts},
    wire::{self, Message, Part, PartStore, Place, Record, RecordedHost, Span},
};

use super::{
    pending::Pending,
    tasks::{TaskCache, Write},
};
use crate::{
    database::{Row, values},
    error::{Result, StoreError},
    job_row::JobRow,
    task_row::TaskRow,
};

/// A longer subject is kept as its digest, since PostgreSQL limits the size of a key.
const LONGEST_SUBJECT: usize = 1000;

pub(super) struct OpenJob {
    pub(super) row: JobRow,
    tasks: TaskCache,
    /// False spares most new jobs a query.
    may_have_deferred: bool,
}

impl OpenJob {
    pub(super) fn new(row: JobRow) -> Self {
        Self { tasks: TaskCache::of(&row), may_have_deferred: row.is_stored(), row }
    }

    /// Folds in one message, and keeps it for look-ups if it was new.
    pub(super) fn apply(
        &mut self,
        pending: &mut Pending<'_>,
        entry: &Entry,
        message: Decoded<'_>,
    ) -> Result<()> {
        let mut reported = Vec::new();
        if let Content::Message(Message::Events(events)) = &message.content {
            reported.extend(events.events.iter().map(|event| event.task));
            reported.sort_unstable();
            self.tasks.load(&self.row, pending, reported.iter().copied())?;
        }
        let is_about_job = message.topic.job().is_some();
        let mut folding =
            Folding { job: self, pending, entry, is_changed: false, joined: Vec::new() };
        let is_new = fold::apply(&mut folding, message)?;
        let Folding { is_changed, joined, .. } = folding;
        if is_new && joined.is_empty() {
            let range = reported.first().copied().zip(reported.last().copied());
            pending.keep(&self.row.key, entry, range);
        } else if !is_new {
            let parts = joined.into_iter().map(|part| values![part]).collect();
            pending.db.each("DELETE FROM messages WHERE id = $1", parts)?;
        }
        if is_changed || (is_new && is_about_job) {
            let now = wire::now();
            self.row.updated_at =
                self.row.updated_at.max(entry.sent_at.map_or(now, |at| at.min(now)));
            self.row.is_changed = true;
        }
        Ok(())
    }

    pub(super) fn write_tasks(&mut self, pending: &mut Pending<'_>) -> Result<()> {
        self.tasks.write(&mut self.row, pending)
    }
}

/// A job, while the fold applies `entry` to it.
struct Folding<'a, 'db> {
    job: &'a mut OpenJob,
    pending: &'a mut Pending<'db>,
    entry: &'a Entry,
    /// Whether a task or a part was written.
    is_changed: bool,
    /// If `entry` completed a message, the IDs under which its parts are already kept.
    joined: Vec<i64>,
}

impl Folding<'_, '_> {
    fn count(&mut self, state: State, change: isize) {
        self.job.row.count(state, change);
        *self.pending.tally.entry(state).or_default() += change as i64;
    }

    /// Runs `change` on a task's row, or on a new one, and returns its answer: whether it changed it.
    fn update_row(
        &mut self,
        task: u32,
        change: impl FnOnce(&mut TaskRow, &JobHeader) -> bool,
    ) -> Result<bool> {
        let OpenJob { row: job, tasks, .. } = &mut *self.job;
        let (row, write) = tasks.take(job, self.pending, task)?.unzip();
        let old_state = row.as_ref().map(|row| row.state);
        let mut row = row.unwrap_or_else(|| TaskRow::new(&job.header, Place::default()));
        if !change(&mut row, &job.header) {
            if let Some(write) = write {
                tasks.put(job, self.pending, task, row, write);
            }
            return Ok(false);
        }
        let state = row.facts.verdict(row.context(&job.header)).state;
        row.state = state;
        if state.is_final() && Some(state) != old_state {
            if !old_state.is_some_and(State::is_final) {
                self.pending.activity.add(job, &row);
            }
            self.pending.results.add_task(job, task, &row)?;
            self.pending.results.write_if_many(self.pending.db)?;
        }
        let is_stored = write.is_some_and(|write| write != Write::Insert);
        tasks.put(
            job,
            self.pending,
            task,
            row,
            if is_stored { Write::Update } else { Write::Insert },
        );
        old_state.into_iter().for_each(|old_state| self.count(old_state, -1));
        self.count(state, 1);
        self.is_changed = true;
        Ok(true)
    }

    fn add_tasks(&mut self, record: &Record) -> Result<()> {
        for task in 0..record.size() {
            let row = TaskRow::new(&self.job.row.header, record.public_place(task));
            self.count(row.state, 1);
            self.job.tasks.put(&self.job.row, self.pending, task, row, Write::Insert);
            if self.pending.is_cache_full() {
                self.job.write_tasks(self.pending)?;
            }
        }
        Ok(())
    }

    /// For a job whose events came before its record.
    fn replace_tasks(&mut self, record: &Record) -> Result<()> {
        self.job.write_tasks(self.pending)?;
        let delete = "DELETE FROM tasks WHERE job = $1 AND task >= $2 RETURNING state";
        let from = values![&*self.job.row.key, record.size()];
        for mut row in self.pending.with_tasks_flushed()?.query(delete, from)? {
            self.count(row.parsed()?, -1);
        }
        for task in 0..record.size() {
            let Place { host, item } = record.public_place(task);
            self.update_row(task, |row, _| {
                (row.host, row.item) = (host.cloned(), item.map(String::from));
                true
            })?;
        }
        Ok(())
    }

    /// The message ID of each waiting part of `whole`, after its index, in index order.
    fn waiting_parts(&mut self, whole: &str) -> Result<Vec<(u32, i64)>> {
        let select = "SELECT part, message FROM parts WHERE job = $1 AND whole = $2 ORDER BY part";
        let rows = self.pending.db.query(select, values![&*self.job.row.key, whole])?;
        rows.into_iter().map(|mut row| Ok((row.number()?, row.number()?))).collect()
    }
}

impl JobStorage for Folding<'_, '_> {
    type Error = StoreError;

    fn header(&mut self) -> &mut JobHeader {
        &mut self.job.row.header
    }

    fn parts(&mut self) -> &mut impl PartStore<Error = StoreError> {
        self
    }

    fn put_record(&mut self, record: Box<Record>) -> Result<()> {
        let job = &mut self.job.row;
        job.set_record(&record);
        for Span { host, tasks } in record.spans() {
            let (name, journal) = (host.name.as_str(), host.journal.map(|id| id.to_string()));
            self.pending.spans.push(values![
                &*job.key,
                name,
                *tasks.start(),
                *tasks.end(),
                journal
            ]);
            job.new_hosts.insert(host.name);
        }
        if job.tasks() == 0 { self.add_tasks(&record) } else { self.replace_tasks(&record) }
    }

    fn spans(&mut self, host: &HostName) -> Result<Vec<Span>> {
        let select =
            "SELECT first, last, journal FROM spans WHERE job = $1 AND host = $2 ORDER BY first";
        let span = |mut row: Row| {
            let tasks = row.number()?..=row.number()?;
            Ok(Span {
                host: RecordedHost { name: host.clone(), journal: row.parsed_or_null()? },
                tasks,
            })
        };
        let rows =
            self.pending.flushed()?.query(select, values![&*self.job.row.key, host.as_str()])?;
        rows.into_iter().map(span).collect()
    }

    fn update_task(
        &mut self,
        task: u32,
        change: impl FnOnce(&mut TaskFacts, TaskContext<'_>) -> bool,
    ) -> Result<bool> {
        self.update_row(task, |row, header| {
            change(&mut row.facts, header.context(row.host.as_ref()))
        })
    }

    fn remember(&mut self, subject: &str, value: &str) -> Result<bool> {
        let upsert = "INSERT INTO heard VALUES ($1, $2, $3) ON CONFLICT (job, subject)
            DO UPDATE SET digest = $3 WHERE heard.digest != $3 RETURNING 1";
        let is_long = subject.len() > LONGEST_SUBJECT;
        let subject = if is_long { digest(subject.as_bytes()) } else { subject.into() };
        Ok(!self.pending.db.query(upsert, values![&*self.job.row.key, subject, value])?.is_empty())
    }

    fn defer(&mut self, message: Message, signer: Option<PublicKey>) -> Result<bool> {
        let insert = "INSERT INTO early SELECT $1, $2, $3 WHERE NOT EXISTS
            (SELECT 1 FROM early WHERE job = $1 AND signer = $2 AND body = $3) RETURNING 1";
        let signer = signer.map(String::from).unwrap_or_default();
        self.job.may_have_deferred = true;
        Ok(!self
            .pending
            .db
            .query(insert, values![&*self.job.row.key, signer, message.encode()])?
            .is_empty())
    }

    fn take_deferred(&mut self) -> Result<Vec<(Message, Option<PublicKey>)>> {
        let mut deferred = Vec::new();
        if self.job.may_have_deferred {
            let delete = "DELETE FROM early WHERE job = $1 RETURNING signer, body";
            for mut row in self.pending.db.query(delete, values![&*self.job.row.key])? {
                let signer = row.text()?.parse().ok();
                deferred.extend(
                    Message::decode(row.text()?.as_bytes()).map(|message| (message, signer)),
                );
            }
        }
        Ok(deferred)
    }

    fn on_unreadable(&mut self, _why: String) {
        self.pending.unreadable += 1;
    }
}

/// Parts wait among the kept messages, so that a restart loses none.
impl PartStore for Folding<'_, '_> {
    type Error = StoreError;

    fn put(&mut self, signer: PublicKey, part: &Part) -> Result<usize> {
        let whole = whole_id(signer, part);
        let waiting = self.waiting_parts(&whole)?;
        if waiting.iter().any(|(index, _)| *index == part.index) {
            return Ok(0);
        }
        self.is_changed = true;
        let job = self.job.row.key.as_str();
        let row = values![job, whole, part.index, self.pending.keep(job, self.entry, None)];
        self.pending.db.execute("INSERT INTO parts VALUES ($1, $2, $3, $4)", row)?;
        Ok(waiting.len() + 1)
    }

    fn take(&mut self, signer: PublicKey, part: &Part) -> Result<String> {
        let (whole, mut body) = (whole_id(signer, part), String::new());
        for (_, id) in self.waiting_parts(&whole)? {
            let select = "SELECT body FROM messages WHERE id = $1";
            let kept = self.pending.flushed()?.one(select, values![id])?.text()?;
            if let Ok(Message::Part(part)) = Message::decode(kept.as_bytes()) {
                body += &part.text;
            }
            self.joined.push(id);
        }
        let delete = "DELETE FROM parts WHERE job = $1 AND whole = $2";
        self.pending.db.execute(delete, values![&*self.job.row.key, whole]).map(|()| body)
    }
}

fn whole_id(signer: PublicKey, part: &Part) -> String {
    digest(format!("{signer} {}", part.digest).as_bytes())
}
