//! Which of two contradicting messages wins.

use hostq_shared::{Entry, Key, Signing, State, fold::JobFold, topology::NO_JOB};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::story::job;

const AT: &str = "2026-01-01T00:00:00Z";

struct Reader(JobFold);

fn submitter() -> Key {
    Key::from_seed(&[1; 32])
}

fn stranger() -> Key {
    Key::from_seed(&[2; 32])
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn ran(state: &str) -> Value {
    json!({"state": state, "started_at": AT})
}

fn rejected(signer: Option<Key>) -> Value {
    let signer = signer.map(|key| key.public());
    json!({"state": "rejected", "rejection": {"signer": signer, "digest": "00"}})
}

impl Reader {
    /// A job of one task, on `web1` unless `more` says otherwise.
    fn of(more: Value) -> Self {
        let record = json!({
            "kind": "record", "at": AT, "target": "web1", "start_within_ms": 1,
            "hosts": [{"name": "web1", "journal": Uuid::from_u128(1)}],
        });
        Self(JobFold::new(job())).told(with(record, more), submitter())
    }

    fn new() -> Self {
        Self::of(json!({}))
    }

    fn read(mut self, key: String, message: Value, signer: Option<Key>) -> Self {
        let body = with(json!({"v": 1, "job": job()}), message).to_string().into_bytes();
        let seal = signer.map(|signer| signer.seal(&body));
        self.0.read(&Entry { offset: 0, key, body, seal, sent_at: None });
        self
    }

    fn told(self, message: Value, signer: Key) -> Self {
        let about_the_task = json!({"tasks": [[0, 0]], "at": AT, "reason": "why"});
        self.read(job().to_string(), with(about_the_task, message), Some(signer))
    }

    fn hears(self, host: &str, event: Value) -> Self {
        let event = with(json!({"task": 0, "attempt": 1, "at": AT}), event);
        self.read(format!("{}.{host}", job()), json!({"kind": "events", "events": [event]}), None)
    }

    fn sees_journal(self, host: &str, journal: u128) -> Self {
        let message = json!({"kind": "new_journal", "journal": Uuid::from_u128(journal)});
        self.read(format!("{NO_JOB}.{host}"), message, None)
    }

    fn state(&self) -> State {
        self.0.state(0)
    }
}

#[test]
fn an_observed_exit_outranks_an_end_that_nobody_saw() {
    let unseen =
        [json!({"state": "lost"}), json!({"state": "expired"}), rejected(Some(submitter()))];
    for unseen in unseen {
        let later = with(unseen, json!({"attempt": 2}));
        let reader = Reader::new().hears("web1", later);
        assert!(reader.state().is_final());
        assert_eq!(reader.hears("web1", ran("failed")).state(), State::Failed);
    }
}

#[test]
fn in_a_pool_one_success_wins_and_the_failure_is_kept() {
    let reader = Reader::of(json!({"pool": "build"}));
    let row = reader.hears("b", ran("succeeded")).hears("a", ran("failed")).0.status(0);
    assert_eq!((row.state, row.host.unwrap().as_str()), (State::Succeeded, "b"));
    assert_eq!(row.errors[0].host.as_str(), "a");
}

#[test]
fn a_failure_with_a_retry_to_come_is_not_final() {
    let reader = Reader::new().hears("web1", with(ran("failed"), json!({"retry_at": AT})));
    let reader = reader.hears("web1", ran("running"));
    assert_eq!(reader.state(), State::Queued);
    let reader = reader.hears("web1", with(ran("running"), json!({"attempt": 2})));
    assert_eq!(reader.state(), State::Running);
}

#[test]
fn only_the_tasks_own_host_is_believed() {
    assert_eq!(Reader::new().hears("web2", ran("succeeded")).state(), State::Queued);
}

#[test]
fn a_submitter_can_end_a_task_but_neither_claim_a_success_nor_overrule_the_host() {
    let decided =
        |state| Reader::new().told(json!({"kind": "decided", "state": state}), stranger());
    assert_eq!(decided("succeeded").state(), State::Queued);
    assert_eq!(decided("lost").hears("web1", ran("running")).state(), State::Lost);
    assert_eq!(decided("lost").hears("web1", ran("failed")).state(), State::Failed);
}

#[test]
fn the_rejection_of_a_forged_order_does_not_end_the_real_task() {
    for forged in [rejected(None), rejected(Some(stranger())), json!({"state": "rejected"})] {
        assert_eq!(Reader::new().hears("web1", forged).state(), State::Queued);
    }
    assert_eq!(Reader::new().hears("web1", rejected(Some(submitter()))).state(), State::Rejected);
}

#[test]
fn a_rejection_counts_for_whoever_resumed_the_task() {
    let resumed = Reader::new().told(json!({"kind": "released"}), stranger());
    assert_eq!(resumed.hears("web1", rejected(Some(stranger()))).state(), State::Rejected);
}

#[test]
fn a_rejected_copy_does_not_end_an_attempt_that_started() {
    let reader = Reader::new().hears("web1", rejected(Some(submitter())));
    assert_eq!(reader.hears("web1", ran("running")).state(), State::Running);
}

#[test]
fn a_cancel_ends_a_held_task_but_only_asks_of_a_released_one() {
    let held = Reader::of(json!({"rollout": {"window": 1, "max_failures": 0}}));
    assert_eq!(held.state(), State::Held);
    let cancelled = held.told(json!({"kind": "cancel_requested"}), submitter());
    assert_eq!(cancelled.state(), State::Cancelled);
    assert_eq!(cancelled.told(json!({"kind": "released"}), submitter()).state(), State::Queued);
}

#[test]
fn a_new_journal_loses_only_what_another_journal_of_that_host_held() {
    assert_eq!(Reader::new().sees_journal("web1", 1).state(), State::Queued);
    assert_eq!(Reader::new().sees_journal("web2", 2).state(), State::Queued);
    let lost = Reader::new().sees_journal("web1", 2);
    assert_eq!(lost.state(), State::Lost);
    assert_eq!(lost.hears("web1", ran("succeeded")).state(), State::Succeeded);
}

#[test]
fn hosts_cloned_with_one_journal_each_lose_their_own_tasks() {
    let hosts = ["web1", "web2"].map(|name| json!({"name": name, "journal": Uuid::from_u128(1)}));
    let reader =
        Reader::of(json!({"hosts": hosts})).sees_journal("web1", 2).sees_journal("web2", 2);
    assert!(reader.0.is_finished());
}

#[test]
fn the_first_record_counts() {
    let second = json!({"kind": "record", "target": "x", "pool": "x", "start_within_ms": 1});
    assert_eq!(Reader::new().told(second, stranger()).0.signer(), Some(submitter().public()));
}
