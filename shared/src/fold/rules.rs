//! The one fold: what each message does to a job, whether the job is in memory or in a store.

use uuid::Uuid;

use super::{
    facts::{Fact, Report, TaskContext, TaskFacts},
    header::JobHeader,
};
use crate::{
    Content, Decoded, HostName, PublicKey, TaskId, author, digest, limits, text,
    topology::Topic,
    wire::{Events, Gate, Message, Note, PartStore, Record, Retried, Span, State},
};

/// Where one job is kept. [`apply`] asks only for what a message touches, so the rest of a large
/// job can stay on disk.
pub trait JobStorage {
    /// Why reading or writing failed.
    type Error;

    /// The job's header.
    fn header(&mut self) -> &mut JobHeader;
    /// The parts that wait for the rest of their message.
    fn parts(&mut self) -> &mut impl PartStore<Error = Self::Error>;
    /// Gives the job exactly the record's tasks, and works out the state of each again.
    fn put_record(&mut self, record: Box<Record>) -> Result<(), Self::Error>;
    /// Those of the record's [`Record::spans`] that go to `host`.
    fn spans(&mut self, host: &HostName) -> Result<Vec<Span>, Self::Error>;
    /// Runs `change` on a task's facts, and returns its answer: whether it changed them.
    fn update_task(
        &mut self,
        task: u32,
        change: impl FnOnce(&mut TaskFacts, TaskContext<'_>) -> bool,
    ) -> Result<bool, Self::Error>;
    /// Sets the value of `subject`, and says whether it differs from the previous one.
    fn remember(&mut self, subject: &str, value: &str) -> Result<bool, Self::Error>;
    /// Keeps a message until the record arrives. It may answer false for a repeat.
    fn defer(&mut self, message: Message, signer: Option<PublicKey>) -> Result<bool, Self::Error>;
    /// Removes and returns the deferred messages.
    fn take_deferred(&mut self) -> Result<Vec<(Message, Option<PublicKey>)>, Self::Error>;
    /// Called for each note that is not a repeat.
    fn on_note(&mut self, _note: Note, _signer: Option<PublicKey>) {}
    /// Called for each message of a newer hostq that is not a repeat.
    fn on_unreadable(&mut self, why: String);
}

/// Folds in a message about this job or about a host. Says whether the message was new, in which
/// case a later reader needs it too.
pub fn apply<S: JobStorage>(job: &mut S, message: Decoded<'_>) -> Result<bool, S::Error> {
    let Some(Decoded { topic, content, signer }) = message.join(job.parts())? else {
        return Ok(false);
    };
    let message = match content {
        Content::Message(message) => message,
        Content::Unreadable { why, digest } => {
            let is_new = job.remember(&format!("unreadable {topic} {digest}"), "")?;
            return Ok(is_new.then(|| job.on_unreadable(why)).is_some());
        }
    };
    let (id, message) = match (topic, message) {
        (Topic::Host(host), Message::NewJournal(new)) => {
            return replace_journal(job, &host, new.journal);
        }
        (Topic::Tasks(_, host), Message::Events(events)) => return add_events(job, &host, *events),
        (Topic::Submitter(id), message) => (id, message),
        _ => return Ok(false),
    };
    let has_record = job.header().record.is_some();
    let (tasks, fact) = match message {
        Message::Record(record) if !has_record && record.job == id && record.is_sound() => {
            return set_record(job, record, signer.verify()).map(|()| true);
        }
        Message::Submitted(_) => {
            return Ok(!std::mem::replace(&mut job.header().is_submitted, true));
        }
        Message::Note(note) if note.job == id => return add_note(job, *note, signer.verify()),
        // These name ranges of tasks, and only the record says how many tasks exist.
        Message::Released(_)
        | Message::CancelRequested(_)
        | Message::Decided(_)
        | Message::Retried(_)
            if !has_record =>
        {
            return job.defer(message, signer.verify());
        }
        Message::Released(released) if released.job == id => {
            (released.tasks, Fact::Released { at: released.at, signer: signer.verify() })
        }
        Message::CancelRequested(cancel) => {
            let by = || author(&cancel.by, cancel.key_comment.as_deref(), signer.verify()).into();
            let by = (!cancel.by.is_empty()).then(by);
            (cancel.tasks, Fact::CancelRequested { at: cancel.at, by })
        }
        Message::Retried(retried) => return add_retries(job, *retried),
        Message::Decided(decided)
            if matches!(decided.state, State::Skipped | State::Cancelled | State::Lost) =>
        {
            let reason = text::shortened(&decided.reason, limits::LABEL).into();
            (decided.tasks, Fact::Decided { state: decided.state, reason, at: Some(decided.at) })
        }
        _ => return Ok(false),
    };
    let mut is_new = false;
    for task in tasks.below(job.header().task_limit()) {
        is_new |= job.update_task(task, |facts, _| facts.add(fact.clone()))?;
    }
    Ok(is_new)
}

fn set_record<S: JobStorage>(
    job: &mut S,
    record: Box<Record>,
    signer: Option<PublicKey>,
) -> Result<(), S::Error> {
    let id = record.job;
    job.header().set_record(&record, signer);
    job.put_record(record)?;
    for (message, signer) in job.take_deferred()? {
        apply(job, Decoded::signed(Topic::Submitter(id), message, signer))?;
    }
    Ok(())
}

fn add_events<S: JobStorage>(
    job: &mut S,
    host: &HostName,
    events: Events,
) -> Result<bool, S::Error> {
    let header = job.header();
    let size = events.job_size.filter(|size| *size as usize <= limits::TASKS);
    let mut is_new = header.record.is_none() && size > header.reported_size;
    if is_new {
        header.reported_size = size;
    }
    let limit = header.task_limit();
    for event in events.events.into_iter().filter(|event| event.task < limit) {
        let report = Box::new(Report { event, host: host.clone(), journal: events.journal });
        is_new |=
            job.update_task(report.event.task, |facts, _| facts.add(Fact::Reported(report)))?;
    }
    Ok(is_new)
}

fn add_retries<S: JobStorage>(job: &mut S, retried: Retried) -> Result<bool, S::Error> {
    let mut is_new = false;
    for (number, task) in (0..).zip(retried.tasks.below(job.header().task_limit())) {
        let fact =
            Fact::Retried { at: retried.at, by: TaskId { job: retried.retry, task: number } };
        is_new |= job.update_task(task, |facts, _| facts.add(fact))?;
    }
    Ok(is_new)
}

fn add_note<S: JobStorage>(
    job: &mut S,
    note: Note,
    signer: Option<PublicKey>,
) -> Result<bool, S::Error> {
    if note.key == Gate::NOTE
        && let Ok(gate) = note.value.parse()
    {
        job.header().set_gate(Gate { signer, ..gate }.into());
    }
    let signed_value = signer.map(String::from).unwrap_or_default() + note.value.as_str();
    let is_new = job.remember(&format!("note {}", note.key), &digest(signed_value.as_bytes()))?;
    Ok(is_new.then(|| job.on_note(note, signer)).is_some())
}

/// The first copy counts as new even if it ends no task, so that later readers ignore a second.
fn replace_journal<S: JobStorage>(
    job: &mut S,
    host: &HostName,
    new: Uuid,
) -> Result<bool, S::Error> {
    let spans = job.spans(host)?;
    if spans.is_empty() || !job.remember(&format!("journal {host} {new}"), "")? {
        return Ok(false);
    }
    for Span { host, tasks } in spans {
        for task in tasks {
            job.update_task(task, |facts, context| {
                facts.journal_replaced(TaskContext { host: Some(&host), ..context }, new)
            })?;
        }
    }
    Ok(true)
}
