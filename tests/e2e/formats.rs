//! A worker's state directory from format version 1, and from the future.
//!
//! `fixtures/journal-1` was left by a real worker `web1` with one slot, in the namespace `journal1`.
//! Never make it again: a change that cannot open it needs a migration. Its four jobs have one task
//! each, and start deadlines a century away:
//!
//! 1. ended, and its result had left the outbox;
//! 2. ended, and its result was still in the outbox;
//! 3. ended after the worker had stopped, so that only the slot's file knows how;
//! 4. was waiting for the slot.

use std::{fs, path::Path};

use hostq_tests::{Fleet, eventually};
use serde_json::{Value, json};

const JOBS: &str = "01941f29-7c00-7000-8000-00000000000";

fn with_old_state(fleet: Fleet) -> Fleet {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/journal-1");
    let copy = fleet.command("cp").arg("-R").arg(fixture.join("state"));
    copy.arg(fleet.state_dir("web1")).run().success();
    let old_key = fs::read_to_string(fixture.join("trusted_keys")).unwrap();
    fleet.write("key.pub", old_key + &fleet.read("key.pub"));
    fleet
}

#[test]
fn a_worker_carries_on_from_a_journal_of_version_1() {
    let fleet = with_old_state(Fleet::new().in_namespace("journal1"));
    fleet.start_worker("web1");
    let mut results: Vec<Value> = Vec::new();
    let mut await_results = |count| {
        eventually("the results are collected", || {
            let new = fleet.run(["collect", "--db", "db", "--jsonl"]).success().json_lines();
            let facts = |task: &Value| {
                let job = task["job"].as_str().unwrap().strip_prefix(JOBS);
                json!([job, task["state"], task["exit_code"], task["stdout"], task["stderr"]])
            };
            results.extend(new.iter().map(facts));
            results.len() >= count
        })
    };
    await_results(3);

    // The journal still knows the first job, so this gets the old answer and runs nothing.
    fleet.write("century.toml", "history_age = '36500d'");
    let again = ["run", "web1", "-d", "--config", "century.toml", "--start-within", "36000d"];
    fleet.hostq(again).args(["--id", &format!("{JOBS}1"), "--", "echo", "again"]).run().success();
    await_results(4);

    results.sort_by_key(Value::to_string);
    let expected = [
        json!(["1", "succeeded", 0, "finished\n", ""]),
        json!(["2", "failed", 5, "unsent\n", ""]),
        json!(["3", "failed", 7, "outlived\n", "its worker\n"]),
        json!(["4", "succeeded", 0, "waited\n", ""]),
    ];
    assert_eq!(results, expected);
}

#[test]
fn a_journal_from_a_newer_hostq_is_refused_untouched() {
    const USER_VERSION: std::ops::Range<usize> = 60..64;
    let fleet = with_old_state(Fleet::new());
    let state = fleet.state_dir("web1");
    let mut journal = fs::read(state.join("journal.db")).unwrap();
    journal[USER_VERSION].copy_from_slice(&2_u32.to_be_bytes());
    fs::write(state.join("journal.db"), journal).unwrap();
    let contents = || {
        let sums = "find . -type f ! -name lock -exec sha256sum {} + | sort";
        fleet.command("sh").args(["-c", sums]).cwd(&state).run().success().stdout
    };

    let before = contents();
    fleet.worker("web1").call().run().exits(2).says("format version 2").says("upgrade hostq");
    assert!(before.contains("journal.db") && before.contains("slots/0"), "{before}");
    assert_eq!(contents(), before);
}
