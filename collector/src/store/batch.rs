//! One transaction's messages: which rows each kind changes. It mirrors `JobFold::apply`, and a
//! property test holds the two together.

use std::collections::HashMap;

use hostq_shared::{
    Entry, HostName, JobId, PublicKey, digest,
    fold::{Context, task_facts},
    limits,
    topology::Topic,
    wire::{self, Message, Part, Place, Record, RecordedHost},
};
use rusqlite::Connection;
use uuid::Uuid;

use super::{
    all, execute,
    job::Job,
    message,
    task::{Tasks, parse},
};
use crate::error::Fault;

pub(super) struct Batch<'db> {
    db: &'db Connection,
    tasks: Tasks<'db>,
    /// Written once at the end, however many messages each had.
    jobs: HashMap<JobId, Job>,
}

impl<'db> Batch<'db> {
    pub(super) fn new(db: &'db Connection, with_lines: bool) -> Result<Self, Fault> {
        Ok(Self { db, tasks: Tasks::new(db, with_lines)?, jobs: HashMap::new() })
    }

    /// A message that cannot be read, or that tells nothing new, changes nothing.
    pub(super) fn read(&mut self, entry: &Entry) -> Result<(), Fault> {
        let Some(topic) = Topic::parse(&entry.key) else { return Ok(()) };
        let message = match Message::decode_delivery(&entry.body) {
            Ok(message) => message,
            Err(error) => {
                tracing::debug!("passing over message {} of the history: {error}", entry.offset);
                return Ok(());
            }
        };
        let id = match (&topic, &message) {
            (Topic::Submitter(id) | Topic::Tasks(id, _), _) => *id,
            (Topic::Host(host), Message::NewJournal(new)) => {
                return self.replace_journal(entry, host, new.journal);
            }
            _ => return Ok(()),
        };
        let mut job = self.jobs.remove(&id).map_or_else(|| Job::load(self.db, id), Ok)?;
        let signer = || entry.seal.as_ref()?.verify(&entry.body);
        match (&topic, message) {
            (Topic::Submitter(_), Message::Part(part)) => {
                if let Some(signer) = signer() {
                    self.add_part(&mut job, entry, signer, &part)?;
                }
            }
            (_, message) => {
                if self.apply(&mut job, &topic, message, &signer)? {
                    message::keep(self.db, &job.key, entry)?;
                    note_news(&mut job, entry);
                }
            }
        }
        self.jobs.insert(id, job);
        Ok(())
    }

    /// Gives the number of new results.
    pub(super) fn finish(mut self) -> Result<u64, Fault> {
        self.save_jobs()?;
        self.tasks.finish()
    }

    fn save_jobs(&mut self) -> Result<(), Fault> {
        self.jobs.drain().try_for_each(|(_, job)| job.save(self.db))
    }

    /// Says whether the message was news.
    fn apply(
        &mut self,
        job: &mut Job,
        topic: &Topic,
        message: Message,
        signer: &dyn Fn() -> Option<PublicKey>,
    ) -> Result<bool, Fault> {
        let signer_text = || signer().map(String::from).unwrap_or_default();
        let mut is_news = false;
        match (topic, &message) {
            (Topic::Submitter(_), Message::Record(record)) => {
                if job.fold.plan.is_some() || record.job != job.id || !record.is_sound() {
                    return Ok(false);
                }
                return self.set_record(job, record, signer()).map(|()| true);
            }
            (Topic::Submitter(_), Message::Submitted(_)) => {
                return Ok(!std::mem::replace(&mut job.fold.is_submitted, true));
            }
            (Topic::Submitter(_), Message::Note(note)) if note.job == job.id => {
                let word = digest((signer_text() + note.value.as_str()).as_bytes());
                return message::hear(self.db, &job.key, &format!("note {}", note.key), &word);
            }
            (
                Topic::Submitter(_),
                Message::Released(_) | Message::CancelRequested(_) | Message::Decided(_),
            ) if job.fold.plan.is_none() => {
                let insert = "INSERT INTO early SELECT ?1, ?2, ?3 WHERE NOT EXISTS
                    (SELECT 1 FROM early WHERE job = ?1 AND signer = ?2 AND body = ?3)";
                return Ok(
                    execute(self.db, insert, (&job.key, signer_text(), message.encode()))? > 0
                );
            }
            (Topic::Tasks(..), Message::Events(events)) if job.fold.plan.is_none() => {
                let size = events.job_size.filter(|size| *size as usize <= limits::TASKS);
                is_news = size > job.fold.reported_size;
                job.fold.reported_size = job.fold.reported_size.max(size);
            }
            _ => {}
        }
        let size = job.fold.plan.as_ref().map_or(u32::MAX, |plan| plan.size);
        for (task, fact) in task_facts(topic, message, signer, size) {
            is_news |= self.tasks.change(job, task, |facts, _| facts.add(fact))?;
        }
        Ok(is_news)
    }

    fn add_part(
        &mut self,
        job: &mut Job,
        entry: &Entry,
        signer: PublicKey,
        part: &Part,
    ) -> Result<(), Fault> {
        if !message::keep_part(self.db, &job.key, entry, signer, part)? {
            return Ok(());
        }
        note_news(job, entry);
        let Some(whole) = message::assemble(self.db, &job.key, signer, part)? else {
            return Ok(());
        };
        let topic = Topic::Submitter(job.id);
        let apply = |message| self.apply(job, &topic, message, &|| Some(signer));
        if !whole.message.map_or(Ok(false), apply)? {
            whole.parts.into_iter().try_for_each(|id| message::forget(self.db, id))?;
        }
        Ok(())
    }

    fn set_record(
        &mut self,
        job: &mut Job,
        record: &Record,
        signer: Option<PublicKey>,
    ) -> Result<(), Fault> {
        job.describe(self.db, record, signer)?;
        let (size, had_tasks) = (record.size(), job.tasks > 0);
        if had_tasks {
            self.tasks.truncate(job, size)?;
        }
        let mut first = 0;
        for task in 0..size {
            let Place { host, item } = record.place(task);
            let place = Place { host, item: item.filter(|_| record.work.is_some()) };
            // The record decides whose word counts, so what came before it is weighed again.
            if had_tasks {
                self.tasks.assign(job, task, place)?;
            } else {
                self.tasks.add(job, task, place)?;
            }
            let ends_span = |_: &_| task + 1 == size || record.place(task + 1).host != host;
            if let Some(host) = host.filter(ends_span) {
                let journal = host.journal.map(|journal| journal.to_string());
                let span = (&job.key, host.name.as_str(), first, task, journal);
                execute(self.db, "INSERT INTO spans VALUES (?, ?, ?, ?, ?)", span)?;
                first = task + 1;
            }
        }
        let take = "DELETE FROM early WHERE job = ? RETURNING signer, body";
        let early: Vec<(String, String)> = all(self.db, take, [&job.key], |row| row.try_into())?;
        for (signer, body) in early {
            if let Ok(message) = Message::decode(body.as_bytes()) {
                self.apply(job, &Topic::Submitter(job.id), message, &|| signer.parse().ok())?;
            }
        }
        Ok(())
    }

    fn replace_journal(&mut self, entry: &Entry, host: &HostName, new: Uuid) -> Result<(), Fault> {
        self.save_jobs()?;
        let select = "SELECT job FROM jobs WHERE unfinished > 0
            AND EXISTS (SELECT 1 FROM spans WHERE spans.job = jobs.job AND host = ?)";
        for key in all(self.db, select, [host.as_str()], |row| row.get::<_, String>(0))? {
            // Kept even where it ends nothing, since a reader too must know a repeat for one.
            if message::hear(self.db, &key, &format!("journal {host} {new}"), "")? {
                message::keep(self.db, &key, entry)?;
                let mut job = Job::load(self.db, parse(&key)?)?;
                if self.end_tasks_of_old_journals(&mut job, host, new)? {
                    note_news(&mut job, entry);
                }
                job.save(self.db)?;
            }
        }
        Ok(())
    }

    fn end_tasks_of_old_journals(
        &mut self,
        job: &mut Job,
        host: &HostName,
        new: Uuid,
    ) -> Result<bool, Fault> {
        let select = "SELECT first, last, journal FROM spans WHERE job = ? AND host = ?";
        let spans: Vec<(u32, u32, Option<String>)> =
            all(self.db, select, (&job.key, host.as_str()), |row| row.try_into())?;
        let mut ended_any = false;
        for (first, last, journal) in spans {
            let journal = journal.as_deref().map(parse).transpose()?;
            let recorded = RecordedHost { name: host.clone(), journal };
            for task in first..=last {
                ended_any |= self.tasks.change(job, task, |facts, context| {
                    facts.journal_replaced(Context { host: Some(&recorded), ..context }, host, new)
                })?;
            }
        }
        Ok(ended_any)
    }
}

fn note_news(job: &mut Job, entry: &Entry) {
    let now = wire::now();
    job.news_at = job.news_at.max(Some(entry.sent_at.map_or(now, |sent| sent.min(now))));
}
