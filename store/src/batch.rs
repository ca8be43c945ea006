//! Runs the fold over a batch of entries, on the rows that they touch, in any database.

use std::collections::{BTreeMap, HashMap};

use hostq_shared::{
    Decoded, Entry, HostName, JobId, PublicKey, State, digest,
    fold::{self, JobHeader, JobStorage, TaskContext, TaskFacts, TaskStatus},
    topology::Topic,
    wire::{self, Json, Message, Part, PartStore, Place, Record, RecordedHost, Span},
};
use serde::Serialize;

use crate::{
    error::{Result, StoreError},
    rows::{JobRow, PackedFacts, Tables, TaskRow},
};

/// What one batch added to the store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Written {
    /// Tasks that became final, or changed from one final state to another.
    pub results: u64,
    /// Messages of a newer hostq, which are kept unread.
    pub unreadable: u64,
}

/// A line of `--jsonl`.
#[derive(Serialize)]
struct Line<'a> {
    /// The same for every copy of the line.
    key: String,
    job: &'a str,
    name: Option<&'a str>,
    tags: &'a Json,
    #[serde(flatten)]
    task: &'a TaskStatus,
}

pub(crate) fn write(tables: impl Tables, entries: &[Entry], with_lines: bool) -> Result<Written> {
    let mut batch =
        Batch { tables, with_lines, tally: BTreeMap::new(), written: Written::default() };
    // Each job's row is written once, however many messages the job had.
    let mut jobs = HashMap::<JobId, JobRow>::new();
    for (entry, message) in entries.iter().filter_map(|entry| Some((entry, entry.decode()?))) {
        match message.topic {
            Topic::Submitter(id) | Topic::Tasks(id, _) => {
                let job = jobs.remove(&id).map_or_else(|| batch.load(id), Ok)?;
                jobs.insert(id, batch.apply(job, entry, message)?);
            }
            Topic::Host(ref host) => {
                jobs.drain().try_for_each(|(_, job)| batch.save(&job))?;
                for id in batch.tables.unfinished_jobs_on(host)? {
                    let job =
                        batch.load(id).and_then(|job| batch.apply(job, entry, message.clone()))?;
                    batch.save(&job)?;
                }
            }
        }
    }
    jobs.values().try_for_each(|job| batch.save(job))?;
    for (state, change) in batch.tally {
        batch.tables.add_to_tally(state, change)?;
    }
    Ok(batch.written)
}

struct Batch<T> {
    tables: T,
    with_lines: bool,
    /// How the number of tasks in each state has changed.
    tally: BTreeMap<State, i64>,
    written: Written,
}

impl<T: Tables> Batch<T> {
    fn load(&mut self, id: JobId) -> Result<JobRow> {
        Ok(self.tables.job(id)?.unwrap_or_else(|| JobRow::new(id)))
    }

    fn save(&mut self, job: &JobRow) -> Result<()> {
        job.updated_at.map_or(Ok(()), |time| self.tables.put_job(job, time))
    }

    /// Folds in one message, and keeps it for look-ups if it was new.
    fn apply(&mut self, row: JobRow, entry: &Entry, message: Decoded<'_>) -> Result<JobRow> {
        let is_about_job = message.topic.job().is_some();
        let mut job = StoredJob { batch: self, row, entry, is_changed: false, joined: Vec::new() };
        let is_new = fold::apply(&mut job, message)?;
        let StoredJob { mut row, is_changed, joined, .. } = job;
        if !is_new {
            joined.into_iter().try_for_each(|part| self.tables.delete_message(part))?;
        } else if joined.is_empty() {
            self.tables.insert_message(&row.key, entry)?;
        }
        if is_changed || (is_new && is_about_job) {
            let now = wire::now();
            row.updated_at = row.updated_at.max(Some(entry.sent_at.map_or(now, |at| at.min(now))));
        }
        Ok(row)
    }
}

/// One job in the store, while the fold applies `entry` to it.
struct StoredJob<'a, T> {
    batch: &'a mut Batch<T>,
    row: JobRow,
    entry: &'a Entry,
    /// Whether a task or a part was written.
    is_changed: bool,
    /// If `entry` completed a message, the IDs under which its parts are already kept.
    joined: Vec<i64>,
}

impl<T: Tables> StoredJob<'_, T> {
    fn count(&mut self, state: State, change: i64) {
        self.row.tasks += change;
        self.row.unfinished += if state.is_final() { 0 } else { change };
        *self.batch.tally.entry(state).or_default() += change;
    }

    /// Returns the new row's ID and state.
    fn insert_task(&mut self, task: u32, place: Place<'_>) -> Result<(i64, State)> {
        let state = TaskFacts::default().verdict(self.row.header.context(place.host)).state;
        self.count(state, 1);
        Ok((self.batch.tables.insert_task(&self.row.key, task, place, state)?, state))
    }

    /// `stored` is the ID and state of the task's row, if it has one.
    fn save_task(
        &mut self,
        task: u32,
        stored: Option<(i64, State)>,
        place: Place<'_>,
        facts: TaskFacts,
    ) -> Result<()> {
        let (id, old_state) =
            stored.map_or_else(|| self.insert_task(task, Place::default()), Ok)?;
        let context = self.row.header.context(place.host);
        let status = facts.status(task, context, place.item);
        self.batch.tables.update_task(id, &status, &PackedFacts::new(facts, context)?)?;
        self.is_changed = true;
        self.count(old_state, -1);
        self.count(status.state, 1);
        let is_result = status.state != old_state && status.state.is_final();
        self.batch.written.results += u64::from(is_result);
        if is_result && self.batch.with_lines {
            let JobRow { key: job, name, tags, .. } = &self.row;
            let key = format!("{job}/{task}/{}", status.state);
            let line = Line { key, job, name: name.as_deref(), tags, task: &status };
            self.batch.tables.queue_line(&serde_json::to_string(&line)?)?;
        }
        Ok(())
    }
}

impl<T: Tables> JobStorage for StoredJob<'_, T> {
    type Error = StoreError;

    fn header(&mut self) -> &mut JobHeader {
        &mut self.row.header
    }

    fn parts(&mut self) -> &mut impl PartStore<Error = StoreError> {
        self
    }

    fn put_record(&mut self, record: Box<Record>) -> Result<()> {
        (self.row.name, self.row.tags) = (record.name.clone(), Json::of(&record.tags));
        self.batch.tables.put_record(&self.row, &record)?;
        if self.row.tasks == 0 {
            let insert = |task| self.insert_task(task, record.public_place(task)).map(drop);
            return (0..record.size()).try_for_each(insert);
        }
        for state in self.batch.tables.delete_tasks_from(&self.row.key, record.size())? {
            self.count(state, -1);
        }
        for task in 0..record.size() {
            let row = self.batch.tables.task(&self.row.key, task)?;
            let (stored, facts) = row.map(|row| ((row.id, row.state), row.facts)).unzip();
            self.save_task(task, stored, record.public_place(task), facts.unwrap_or_default())?;
        }
        Ok(())
    }

    fn spans(&mut self, host: &HostName) -> Result<Vec<Span>> {
        self.batch.tables.spans(&self.row.key, host)
    }

    fn update_task(
        &mut self,
        task: u32,
        change: impl FnOnce(&mut TaskFacts, TaskContext<'_>) -> bool,
    ) -> Result<bool> {
        let (stored, host, item, mut facts) = match self.batch.tables.task(&self.row.key, task)? {
            Some(TaskRow { id, state, host, item, facts }) => {
                (Some((id, state)), host, item, facts)
            }
            None => Default::default(),
        };
        // A row's host and item can also come from an event, and the fold wants only the record's.
        let record = self.row.header.record.as_ref();
        let host = host.filter(|_| record.is_some_and(|record| record.names_hosts));
        let host = host.map(|name| RecordedHost { name, journal: None });
        let item = item.filter(|_| record.is_some_and(|record| record.names_items));
        let is_changed = change(&mut facts, self.row.header.context(host.as_ref()));
        if is_changed {
            let place = Place { host: host.as_ref(), item: item.as_deref() };
            self.save_task(task, stored, place, facts)?;
        }
        Ok(is_changed)
    }

    fn remember(&mut self, subject: &str, value: &str) -> Result<bool> {
        self.batch.tables.remember(&self.row.key, subject, value)
    }

    fn defer(&mut self, message: Message, signer: Option<PublicKey>) -> Result<bool> {
        let signer = signer.map(String::from).unwrap_or_default();
        self.batch.tables.defer(&self.row.key, &signer, &message.encode())
    }

    fn take_deferred(&mut self) -> Result<Vec<(Message, Option<PublicKey>)>> {
        let decode = |(signer, body): (String, String)| {
            Some((Message::decode(body.as_bytes()).ok()?, signer.parse().ok()))
        };
        Ok(self.batch.tables.take_deferred(&self.row.key)?.into_iter().filter_map(decode).collect())
    }

    fn on_unreadable(&mut self, _why: String) {
        self.batch.written.unreadable += 1;
    }
}

/// Parts wait among the kept messages, so that a restart loses none.
impl<T: Tables> PartStore for StoredJob<'_, T> {
    type Error = StoreError;

    fn put(&mut self, signer: PublicKey, part: &Part) -> Result<usize> {
        let (tables, job, whole) = (&mut self.batch.tables, &self.row.key, whole_id(signer, part));
        let waiting = tables.parts(job, &whole)?;
        if waiting.iter().any(|(index, _)| *index == part.index) {
            return Ok(0);
        }
        self.is_changed = true;
        let message = tables.insert_message(job, self.entry)?;
        tables.insert_part(job, &whole, part.index, message).map(|()| waiting.len() + 1)
    }

    fn take(&mut self, signer: PublicKey, part: &Part) -> Result<String> {
        let (tables, job, whole) = (&mut self.batch.tables, &self.row.key, whole_id(signer, part));
        let mut body = String::new();
        for (_, id) in tables.parts(job, &whole)? {
            if let Ok(Message::Part(part)) = Message::decode(tables.message_body(id)?.as_bytes()) {
                body += &part.text;
            }
            self.joined.push(id);
        }
        tables.delete_parts(job, &whole).map(|()| body)
    }
}

fn whole_id(signer: PublicKey, part: &Part) -> String {
    digest(format!("{signer} {}", part.digest).as_bytes())
}
