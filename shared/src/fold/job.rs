//! One job's messages, folded in memory.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    mem::take,
    ops::Range,
};

use super::{
    facts::{Report, TaskContext, TaskFacts},
    header::JobHeader,
    rules::{self, JobStorage},
    status::TaskStatus,
};
use crate::{
    Decoded, Entry, HostName, JobId, JobOrTask, PublicKey, Signer,
    topology::Topic,
    wire::{Assembler, Gate, Json, Message, Note, PartStore, Record, Span, State},
};

/// All that has been read of one job.
#[derive(Debug)]
pub struct JobFold {
    id: JobId,
    /// If this is set, the fold is that of a job with just this task.
    only: Option<u32>,
    header: JobHeader,
    record: Option<Box<Record>>,
    tasks: BTreeMap<u32, TaskFacts>,
    final_tasks: usize,
    definitive_tasks: usize,
    changed: Vec<u32>,
    parts: Assembler,
    deferred: Vec<(Message, Option<PublicKey>)>,
    /// Hosts' new journals from before the record, which only [`JobFold::absorb`] uses.
    early_journals: Vec<Decoded<'static>>,
    remembered: HashMap<String, String>,
    notes: Vec<(Option<PublicKey>, String, Json)>,
    unreadable: Option<String>,
    no_facts: TaskFacts,
}

impl JobFold {
    /// Nothing read yet.
    pub fn new(id: JobId) -> Self {
        Self::of(id.into())
    }

    /// Nothing read yet. The fold of one task keeps nothing of the job's other tasks.
    pub fn of(JobOrTask { job: id, task: only }: JobOrTask) -> Self {
        Self {
            id,
            only,
            header: JobHeader::default(),
            record: None,
            tasks: BTreeMap::new(),
            final_tasks: 0,
            definitive_tasks: 0,
            changed: Vec::new(),
            parts: Assembler::default(),
            deferred: Vec::new(),
            early_journals: Vec::new(),
            remembered: HashMap::new(),
            notes: Vec::new(),
            unreadable: None,
            no_facts: TaskFacts::default(),
        }
    }

    /// Folds in one entry of the history. Garbage and other jobs' messages change nothing.
    pub fn read(&mut self, entry: &Entry) {
        if let Some(message) = entry.decode() {
            self.apply(message);
        }
    }

    /// Folds in a decoded message.
    pub fn apply(&mut self, message: Decoded<'_>) {
        match message.topic.job() {
            Some(job) if job != self.id => {}
            None if self.record.is_none() => {
                let Decoded { topic, content, .. } = message;
                self.early_journals.push(Decoded {
                    topic,
                    content,
                    signer: Signer::Verified(None),
                });
            }
            _ => {
                let Ok(_) = rules::apply(self, message);
            }
        }
    }

    /// Folds in a message whose signer is already known.
    pub fn apply_signed(&mut self, topic: &Topic, message: Message, signer: Option<PublicKey>) {
        self.apply(Decoded::signed(topic.clone(), message, signer));
    }

    /// Takes over what another reading of the same job found.
    pub fn absorb(&mut self, other: Self) {
        let topic = Topic::Submitter(self.id);
        if let Some(record) = other.record {
            self.apply_signed(&topic, Message::Record(record), other.header.signer());
        }
        self.header.is_submitted |= other.header.is_submitted;
        self.header.reported_size = self.header.reported_size.max(other.header.reported_size);
        other.header.gate.into_iter().for_each(|gate| self.header.set_gate(gate));
        self.remembered.extend(other.remembered);
        self.unreadable = self.unreadable.take().or(other.unreadable);
        let limit = self.header.task_limit();
        for (task, found) in other.tasks.into_iter().filter(|(task, _)| *task < limit) {
            let Ok(_) = self.update_task(task, |facts, _| facts.absorb(found));
        }
        // If the other reading found no record, the record had aged out, so these came after it.
        for (message, signer) in other.deferred {
            self.apply_signed(&topic, message, signer);
        }
        other.early_journals.into_iter().for_each(|journal| self.apply(journal));
    }

    fn context(&self, task: u32) -> TaskContext<'_> {
        self.header.context(self.record().and_then(|record| record.place(task).host))
    }

    /// What one task adds to `final_tasks` and to `definitive_tasks`.
    fn counts(&self, task: u32) -> (usize, usize) {
        let is_definitive = self.facts(task).is_definitive(self.context(task));
        (self.state(task).is_final().into(), is_definitive.into())
    }

    /// The job's ID.
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The job, or its one task that is being folded.
    pub fn subject(&self) -> JobOrTask {
        JobOrTask { job: self.id, task: self.only }
    }

    /// The tasks that are being folded, of a job of `size`.
    fn wanted(&self, size: u32) -> Range<u32> {
        self.only.map_or(0..size, |task| task.min(size)..task.saturating_add(1).min(size))
    }

    /// The job's record, if it has been read.
    pub fn record(&self) -> Option<&Record> {
        self.record.as_deref()
    }

    /// Who signed the record.
    pub fn signer(&self) -> Option<PublicKey> {
        self.header.signer()
    }

    /// Its pause and its approval, if it is a rollout that a server drives.
    pub fn gate(&self) -> Option<&Gate> {
        self.header.gate.as_deref()
    }

    /// Whether the submitter said that the broker had confirmed every task.
    pub fn is_submitted(&self) -> bool {
        self.header.is_submitted
    }

    /// The job's size as its hosts report it, if it had a record that has not been read.
    pub fn size_of_missing_record(&self) -> Option<u32> {
        self.header.size_of_missing_record().map(|size| self.wanted(size).len() as u32)
    }

    /// Whether any task of the job is known.
    pub fn is_known(&self) -> bool {
        self.size() > 0
    }

    /// The number of tasks: the record's, or without a record those that hosts have reported.
    pub fn size(&self) -> usize {
        self.record().map_or(self.tasks.len(), |record| self.wanted(record.size()).len())
    }

    /// The number of every task, in order.
    pub fn task_numbers(&self) -> impl Iterator<Item = u32> + '_ {
        let reported = self.record.is_none().then(|| self.tasks.keys().copied());
        self.wanted(self.record().map_or(0, Record::size)).chain(reported.into_iter().flatten())
    }

    /// Whether every task that is known is final.
    pub fn is_finished(&self) -> bool {
        self.is_known() && self.final_tasks == self.size()
    }

    /// Whether no later message can change any task's state.
    pub fn is_definitive(&self) -> bool {
        self.record.is_some() && self.definitive_tasks == self.size()
    }

    /// What is known of one task.
    pub fn facts(&self, task: u32) -> &TaskFacts {
        self.tasks.get(&task).unwrap_or(&self.no_facts)
    }

    /// A task's best result, or else its latest progress event.
    pub fn report(&self, task: u32) -> Option<&Report> {
        self.facts(task).verdict(self.context(task)).report
    }

    /// One task's state.
    pub fn state(&self, task: u32) -> State {
        self.facts(task).verdict(self.context(task)).state
    }

    /// One task's row.
    pub fn status(&self, task: u32) -> TaskStatus {
        let record = self.record();
        let item = record.and_then(|record| record.public_place(task).item);
        let mut status = self.facts(task).status(task, self.context(task), item);
        if let Some(record) =
            record.filter(|_| status.state == State::Queued && status.attempts == 0)
        {
            let release = self.facts(task).released_at().unwrap_or(record.at);
            status.overdue = record.start_window(release).1 < jiff::Timestamp::now();
        }
        status
    }

    /// Frees the output and result of a task whose row will not be asked for again.
    pub fn drop_output(&mut self, task: u32) {
        self.tasks.entry(task).and_modify(TaskFacts::drop_output);
    }

    /// The tasks that changed since the last call. A task can be there more than once.
    pub fn take_changed(&mut self) -> Vec<u32> {
        take(&mut self.changed)
    }

    /// A play's notes in the order written, each with its signer and key.
    pub fn notes(&self) -> &[(Option<PublicKey>, String, Json)] {
        &self.notes
    }

    /// Whether the job's first message has been read: its record, or a play's note with no key.
    pub fn has_beginning(&self) -> bool {
        self.record.is_some() || self.notes.iter().any(|(_, key, _)| key.is_empty())
    }

    /// Why a message of the job was skipped, if one came from a newer hostq.
    pub fn unreadable(&self) -> Option<&str> {
        self.unreadable.as_deref()
    }
}

impl JobStorage for JobFold {
    type Error = Infallible;

    fn header(&mut self) -> &mut JobHeader {
        &mut self.header
    }

    fn parts(&mut self) -> &mut impl PartStore<Error = Infallible> {
        &mut self.parts
    }

    fn put_record(&mut self, record: Box<Record>) -> Result<(), Infallible> {
        self.tasks.split_off(&record.size());
        self.record = Some(record);
        self.early_journals.clear();
        self.changed = self.tasks.keys().copied().collect();
        let counts = self.changed.iter().map(|task| self.counts(*task));
        (self.final_tasks, self.definitive_tasks) =
            counts.fold((0, 0), |sum, task| (sum.0 + task.0, sum.1 + task.1));
        Ok(())
    }

    fn spans(&mut self, host: &HostName) -> Result<Vec<Span>, Infallible> {
        let record = self.record().filter(|record| record.hosts.iter().any(|h| h.name == *host));
        let spans = record.into_iter().flat_map(Record::spans);
        Ok(spans.filter(|span| span.host.name == *host).collect())
    }

    fn update_task(
        &mut self,
        task: u32,
        change: impl FnOnce(&mut TaskFacts, TaskContext<'_>) -> bool,
    ) -> Result<bool, Infallible> {
        if self.only.is_some_and(|only| only != task) {
            return Ok(false);
        }
        let before = self.counts(task);
        let host = self.record.as_ref().and_then(|record| record.place(task).host);
        let is_changed = change(self.tasks.entry(task).or_default(), self.header.context(host));
        if is_changed {
            let after = self.counts(task);
            self.final_tasks = self.final_tasks + after.0 - before.0;
            self.definitive_tasks = self.definitive_tasks + after.1 - before.1;
            self.changed.push(task);
        }
        Ok(is_changed)
    }

    fn remember(&mut self, subject: &str, value: &str) -> Result<bool, Infallible> {
        Ok(self.remembered.insert(subject.into(), value.into()).as_deref() != Some(value))
    }

    fn defer(&mut self, message: Message, signer: Option<PublicKey>) -> Result<bool, Infallible> {
        self.deferred.push((message, signer));
        Ok(true)
    }

    fn take_deferred(&mut self) -> Result<Vec<(Message, Option<PublicKey>)>, Infallible> {
        Ok(take(&mut self.deferred))
    }

    fn on_note(&mut self, note: Note, signer: Option<PublicKey>) {
        self.notes.push((signer, note.key, note.value));
    }

    fn on_unreadable(&mut self, why: String) {
        self.unreadable.get_or_insert(why);
    }
}
