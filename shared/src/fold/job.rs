//! One job's messages, folded in memory.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::{Context, Fact, Report, TaskFacts, TaskStatus};
use crate::{
    HostName, JobId, PublicKey, Seal, limits,
    topology::Topic,
    wire::{Assembler, Json, Message, Record, State},
};

/// The facts in one message. `size` is the job's, and bounds the ranges in submitters' messages.
pub fn task_facts(
    topic: &Topic,
    message: Message,
    signer: impl FnOnce() -> Option<PublicKey>,
    size: u32,
) -> Box<dyn Iterator<Item = (u32, Fact)>> {
    let (tasks, fact) = match (topic, message) {
        (Topic::Tasks(_, host), Message::Events(events)) => {
            let (host, journal) = (host.clone(), events.journal);
            let known = events.events.into_iter().filter(move |event| event.task < size);
            return Box::new(known.map(move |event| {
                (
                    event.task,
                    Fact::Reported(Box::new(Report { event, host: host.clone(), journal })),
                )
            }));
        }
        (Topic::Submitter(job), Message::Released(released)) if released.job == *job => {
            (released.tasks, Fact::Released { at: released.at, signer: signer() })
        }
        (Topic::Submitter(_), Message::CancelRequested(cancel)) => {
            (cancel.tasks, Fact::CancelRequested { at: cancel.at })
        }
        (Topic::Submitter(_), Message::Decided(decided))
            if matches!(decided.state, State::Skipped | State::Cancelled | State::Lost) =>
        {
            let reason = crate::text::shortened(&decided.reason, limits::LABEL).into();
            (decided.tasks, Fact::Decided { state: decided.state, reason, at: Some(decided.at) })
        }
        _ => return Box::new(std::iter::empty()),
    };
    Box::new(tasks.below(size).map(move |task| (task, fact.clone())))
}

/// All that has been read of one job.
#[derive(Debug)]
pub struct JobFold {
    id: JobId,
    record: Option<(Box<Record>, Option<PublicKey>)>,
    submitted: bool,
    reported_size: Option<u32>,
    tasks: BTreeMap<u32, TaskFacts>,
    finals: usize,
    settled: usize,
    changed: Vec<u32>,
    parts: Assembler,
    before_record: Vec<(Message, Option<PublicKey>)>,
    journals_before_record: Vec<(HostName, Uuid)>,
    journals_seen: HashSet<(HostName, Uuid)>,
    notes: Vec<(Option<PublicKey>, String, Json)>,
    no_facts: TaskFacts,
}

impl JobFold {
    /// Nothing read yet.
    pub fn new(id: JobId) -> Self {
        Self {
            id,
            record: None,
            submitted: false,
            reported_size: None,
            tasks: BTreeMap::new(),
            finals: 0,
            settled: 0,
            changed: Vec::new(),
            parts: Assembler::default(),
            before_record: Vec::new(),
            journals_before_record: Vec::new(),
            journals_seen: HashSet::new(),
            notes: Vec::new(),
            no_facts: TaskFacts::default(),
        }
    }

    /// Folds in one message of the history. One that cannot be read changes nothing.
    pub fn read(&mut self, topic: &Topic, body: &[u8], seal: Option<&Seal>) {
        if let Ok(message) = Message::decode_delivery(body) {
            self.apply(topic, message, || seal?.verify(body));
        }
    }

    /// Folds in a decoded message. `signer` is asked only where it matters, since it is costly.
    pub fn apply(
        &mut self,
        topic: &Topic,
        message: Message,
        signer: impl FnOnce() -> Option<PublicKey>,
    ) {
        if topic.job().is_some_and(|job| job != self.id) {
            return;
        }
        match (topic, message) {
            (Topic::Host(host), Message::NewJournal(new)) => {
                self.replace_journal(host, new.journal)
            }
            (Topic::Submitter(_), Message::Record(record)) => self.set_record(record, signer),
            (Topic::Submitter(_), Message::Submitted(_)) => self.submitted = true,
            (Topic::Submitter(_), Message::Note(note)) if note.job == self.id => {
                self.notes.push((signer(), note.key, note.value));
            }
            (Topic::Submitter(_), Message::Part(part)) => {
                let signer = signer();
                let whole = signer.and_then(|signer| self.parts.add(signer, *part));
                match whole.map(|body| Message::decode(body.as_bytes())) {
                    None | Some(Err(_) | Ok(Message::Part(_))) => {}
                    Some(Ok(message)) => self.apply_signed(topic, message, signer),
                }
            }
            (Topic::Submitter(_), message) if self.record.is_none() => {
                self.before_record.push((message, signer()));
            }
            (_, message) => {
                if let (Topic::Tasks(..), Message::Events(events)) = (topic, &message) {
                    let size = events.job_size.filter(|size| *size as usize <= limits::TASKS);
                    self.reported_size = self.reported_size.max(size);
                }
                let size = self.record().map_or(u32::MAX, Record::size);
                for (task, fact) in task_facts(topic, message, signer, size) {
                    self.update(task, |facts, _| facts.add(fact));
                }
            }
        }
    }

    /// Folds in a message whose signer is already known.
    pub fn apply_signed(&mut self, topic: &Topic, message: Message, signer: Option<PublicKey>) {
        self.apply(topic, message, move || signer);
    }

    /// Takes over what another reading of the same job found.
    pub fn absorb(&mut self, other: Self) {
        if let Some((record, signer)) = other.record {
            self.set_record(record, || signer);
        }
        self.submitted |= other.submitted;
        self.reported_size = self.reported_size.max(other.reported_size);
        self.journals_seen.extend(other.journals_seen);
        let size = self.record().map_or(u32::MAX, Record::size);
        for (task, found) in other.tasks.into_iter().filter(|(task, _)| *task < size) {
            self.update(task, |facts, _| facts.absorb(found));
        }
        // The other reading has these only if the record had left the history, so they came after it.
        for (message, signer) in other.before_record {
            self.apply_signed(&Topic::Submitter(self.id), message, signer);
        }
        for (host, journal) in other.journals_before_record {
            self.replace_journal(&host, journal);
        }
    }

    fn set_record(&mut self, record: Box<Record>, signer: impl FnOnce() -> Option<PublicKey>) {
        if self.record.is_some() || record.job != self.id || !record.is_sound() {
            return;
        }
        self.tasks.split_off(&record.size());
        self.record = Some((record, signer()));
        self.journals_before_record.clear();
        // The record decides whose word counts, so what came before it is weighed again.
        let standings: Vec<_> = self.tasks.keys().map(|task| self.standing(*task)).collect();
        self.finals = standings.iter().filter(|(is_final, _)| *is_final).count();
        self.settled = standings.iter().filter(|(_, is_settled)| *is_settled).count();
        self.changed = self.tasks.keys().copied().collect();
        for (message, signer) in std::mem::take(&mut self.before_record) {
            self.apply_signed(&Topic::Submitter(self.id), message, signer);
        }
    }

    fn replace_journal(&mut self, host: &HostName, journal: Uuid) {
        let Some(record) = self.record() else {
            return self.journals_before_record.push((host.clone(), journal));
        };
        let (size, concerned) = (record.size(), record.hosts.iter().any(|own| own.name == *host));
        if concerned && self.journals_seen.insert((host.clone(), journal)) {
            for task in 0..size {
                self.update(task, |facts, context| facts.journal_replaced(context, host, journal));
            }
        }
    }

    fn update(&mut self, task: u32, change: impl FnOnce(&mut TaskFacts, Context<'_>) -> bool) {
        let (was_final, was_settled) = self.standing(task);
        let context = context(&self.record, task);
        if change(self.tasks.entry(task).or_default(), context) {
            let (is_final, is_settled) = self.standing(task);
            self.finals = self.finals + usize::from(is_final) - usize::from(was_final);
            self.settled = self.settled + usize::from(is_settled) - usize::from(was_settled);
            self.changed.push(task);
        }
    }

    fn standing(&self, task: u32) -> (bool, bool) {
        (self.state(task).is_final(), self.facts(task).is_settled(context(&self.record, task)))
    }

    /// The job's ID.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The job's record, if it has been read.
    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref().map(|(record, _)| &**record)
    }

    /// Who signed the record.
    pub fn signer(&self) -> Option<PublicKey> {
        self.record.as_ref()?.1
    }

    /// Whether the submitter said that the broker had confirmed every task.
    pub fn is_submitted(&self) -> bool {
        self.submitted
    }

    /// The job's size by the hosts' account, where they say that it had a record and none is here.
    pub fn size_of_missing_record(&self) -> Option<u32> {
        self.reported_size.filter(|_| self.record.is_none())
    }

    /// Whether there is any task to speak of.
    pub fn is_known(&self) -> bool {
        self.size() > 0
    }

    /// The number of tasks: the record's, or without one those heard of.
    pub fn size(&self) -> usize {
        self.record().map_or(self.tasks.len(), |record| record.size() as usize)
    }

    /// The number of every task, in order.
    pub fn task_numbers(&self) -> impl Iterator<Item = u32> + '_ {
        let heard_of = self.record.is_none().then(|| self.tasks.keys().copied());
        (0..self.record().map_or(0, Record::size)).chain(heard_of.into_iter().flatten())
    }

    /// Whether every task that is known is final.
    pub fn is_finished(&self) -> bool {
        self.is_known() && self.finals == self.size()
    }

    /// Whether reading on could change nothing.
    pub fn is_settled(&self) -> bool {
        self.record.is_some() && self.settled == self.size()
    }

    /// What is known of one task.
    pub fn facts(&self, task: u32) -> &TaskFacts {
        self.tasks.get(&task).unwrap_or(&self.no_facts)
    }

    /// The latest or best that a worker has said of one task.
    pub fn report(&self, task: u32) -> Option<&Report> {
        self.facts(task).verdict(context(&self.record, task)).report
    }

    /// One task's state.
    pub fn state(&self, task: u32) -> State {
        self.facts(task).verdict(context(&self.record, task)).state
    }

    /// One task's row.
    pub fn status(&self, task: u32) -> TaskStatus {
        let record = self.record();
        let item = record.filter(|record| record.work.is_some()).and_then(|r| r.place(task).item);
        let mut status = self.facts(task).status(task, context(&self.record, task), item);
        if let Some(record) =
            record.filter(|_| status.state == State::Queued && status.attempts == 0)
        {
            let release = self.facts(task).released_at().unwrap_or(record.at);
            status.overdue = record.start_window(release).1 < jiff::Timestamp::now();
        }
        status
    }

    /// The tasks with news since the last call. A task can be there more than once.
    pub fn take_changed(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.changed)
    }

    /// A play's notes in the order written, each with its signer and key.
    pub fn notes(&self) -> &[(Option<PublicKey>, String, Json)] {
        &self.notes
    }
}

fn context(record: &Option<(Box<Record>, Option<PublicKey>)>, task: u32) -> Context<'_> {
    record
        .as_ref()
        .map_or_else(Context::default, |(record, by)| Context::of(record, by.as_ref(), task))
}
