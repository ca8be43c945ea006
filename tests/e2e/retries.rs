//! Retries and delays, on a host and in a pool.

use hostq_producer::Timestamp;
use hostq_tests::{Fleet, eventually};
use serde_json::{Value, json};

use crate::shorthand::*;

const TARGETS: [&str; 2] = ["web1", "pool:p"];

fn one_slot() -> Fleet {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--pool", "p", "--concurrency", "1"]).start();
    fleet
}

fn milliseconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond()
}

#[test]
fn retries_back_off_and_keep_every_attempts_error() {
    let fleet = one_slot();
    let text = "echo try $HOSTQ_ATTEMPT >&2; exit $((3 - HOSTQ_ATTEMPT))";
    let options = |target| format!("{target} --retries 5 --retry-delay 600ms");
    for job in TARGETS.map(|target| detach(&fleet, &options(target), text)) {
        let task = &wait(&fleet, &job).success().json()["tasks"][0];
        let errors = task["errors"].as_array().unwrap();
        let kept = errors.iter().map(|e| json!([e["attempt"], e["reason"], e["stderr"]]));
        let expected = json!([[1, "exit code 2", "try 1\n"], [2, "exit code 1", "try 2\n"]]);
        assert_eq!((kept.collect::<Value>(), &task["attempts"]), (expected, &json!(3)));
        let [first, second] = [0, 1].map(|index| milliseconds(&errors[index]["finished_at"]));
        assert!(
            second - first >= 600 && milliseconds(&task["started_at"]) - second >= 1200,
            "{task}"
        );
    }
}

#[test]
fn a_task_out_of_retries_ends_as_its_last_attempt_did() {
    let fleet = one_slot();
    let options = |target| format!("{target} --retries 1 --retry-delay 1ms --timeout 200ms");
    for job in TARGETS.map(|target| detach(&fleet, &options(target), "exec sleep 600")) {
        let task = &wait(&fleet, &job).exits(1).json()["tasks"][0];
        assert_eq!(json!([task["state"], task["attempts"]]), json!(["timed_out", 2]));
        assert_eq!(task["errors"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn waiting_tasks_hold_no_slot_and_delay_no_other_task() {
    let fleet = one_slot();
    for target in TARGETS {
        let delayed = detach(&fleet, &format!("{target} --start-after 1h"), "echo >>log");
        let retrying = detach(&fleet, &format!("{target} --retries 1 --retry-delay 1h"), "false");
        await_reason(&fleet, &retrying, "the next is due");
        shell(&fleet, &format!("{target} --start-after 300ms"), "true").run().success();
        fleet.run(["status", &delayed]).exits(3);
        fleet.run(["status", &retrying]).exits(3);
    }
    assert!(log(&fleet).is_empty());
}

#[test]
fn delays_and_retries_survive_a_killed_worker_and_are_not_cut_short() {
    let fleet = one_slot();
    let flaky = "echo $HOSTQ_ATTEMPT >>log; [ $HOSTQ_ATTEMPT = 2 ]";
    let retrying =
        TARGETS.map(|to| detach(&fleet, &format!("{to} --retries 1 --retry-delay 4s"), flaky));
    for job in &retrying {
        eventually("it has failed once", || status(&fleet, job)["tasks"][0]["errors"] != json!([]));
    }
    let delayed = TARGETS.map(|to| detach(&fleet, &format!("{to} --start-after 3s"), "true"));
    fleet.kill_worker("web1");
    fleet.start_worker("web1");

    for job in delayed.map(|job| wait(&fleet, &job).success().json()) {
        let waited =
            milliseconds(&job["tasks"][0]["started_at"]) - milliseconds(&job["submitted_at"]);
        assert!(waited >= 3000, "{job}");
    }
    for job in retrying {
        assert_eq!(column(&wait(&fleet, &job).success().json(), "attempts"), json!([2]));
    }
    assert_eq!(log(&fleet).iter().filter(|attempt| *attempt == "1").count(), 2);
}

#[test]
fn a_cancel_ends_a_task_that_waits_for_a_delay_or_a_retry() {
    let fleet = one_slot();
    for target in TARGETS {
        let delayed = detach(&fleet, &format!("{target} --start-after 1h"), "true");
        let retrying = detach(&fleet, &format!("{target} --retries 1 --retry-delay 1h"), "false");
        await_reason(&fleet, &retrying, "the next is due");
        for job in [delayed, retrying] {
            fleet.run(["cancel", &job]).success();
            assert_eq!(column(&wait(&fleet, &job).exits(1).json(), "state"), json!(["cancelled"]));
        }
    }
}
