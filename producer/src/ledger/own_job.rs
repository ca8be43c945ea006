//! The messages that make a play a job: its record, and the events of its driver.

use hostq_link::Outgoing;
use hostq_shared::{
    HostName, JobId, State,
    fold::JobFold,
    limits,
    text::shortened,
    topology::{Exchange, Topic},
    wire::{self, Event, Events, Json, Record, RecordedHost},
};
use jiff::Timestamp;

use crate::{
    Client,
    play::{DRIVER, driver_scope},
};

/// One driver's turn at a play. Each resume is another attempt at the play's one task.
pub(super) struct OwnJob {
    id: JobId,
    attempt: u32,
    started_at: Timestamp,
    pub(super) has_record: bool,
    /// Whether an earlier driver ended the play, so that this one only shows what happened.
    pub(super) has_ended: bool,
}

impl OwnJob {
    pub(super) fn after(earlier: &JobFold) -> Self {
        Self {
            id: earlier.id(),
            attempt: earlier.report(DRIVER).map_or(1, |last| last.event.attempt.saturating_add(1)),
            started_at: wire::now(),
            has_record: earlier.record().is_some(),
            has_ended: earlier.is_finished(),
        }
    }

    pub(super) fn record(&self, client: &Client, name: &str, file: &str, hosts: &str) -> Record {
        Record {
            job: self.id,
            // A play that began under an older hostq gets its record only when it is resumed.
            at: self.id.time(),
            by: client.identity.submitter.clone(),
            key_comment: client.key_comment(),
            name: Some(name.into()),
            tags: Default::default(),
            target: shortened(hosts, limits::LABEL).into(),
            hosts: vec![RecordedHost { name: HostName::localhost(), journal: None }],
            pool: None,
            batched: false,
            local_scope: Some(driver_scope(self.id)),
            items: None,
            picks: None,
            work: None,
            start_after_ms: 0,
            start_within_ms: wire::milliseconds(limits::START_WITHIN),
            rollout: None,
            retry_of: None,
            playbook: Some(file.into()),
            step_of: None,
        }
    }

    /// None if the play has ended, since its first outcome stands.
    pub(super) fn event(
        &self,
        state: State,
        reason: Option<&str>,
        result: Option<Json>,
    ) -> Option<Outgoing> {
        let event = Event {
            started_at: Some(self.started_at),
            reason: reason.map(String::from),
            result,
            ..Event::new(DRIVER, self.attempt, state)
        };
        let events = Events { job: self.id, journal: None, job_size: Some(1), events: vec![event] };
        let topic = Topic::Tasks(self.id, HostName::localhost());
        (!self.has_ended).then(|| Outgoing::new(Exchange::Results, topic, events))
    }
}
