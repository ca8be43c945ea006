//! No command reports what did not happen, and each wait names its way out.

use hostq_tests::{Fleet, eventually};
use serde_json::json;

use crate::{pools::ephemeral, shorthand::*};

/// Besides the fleet's key, the workers trust the key `limited` with one module, and not `stranger`.
fn with_three_keys() -> Fleet {
    let fleet = Fleet::new();
    fleet.keygen("stranger");
    fleet.keygen("limited");
    let limited = format!("modules=\"ping\" {}", fleet.read("limited.pub"));
    fleet.write("key.pub", fleet.read("key.pub") + &limited);
    fleet
}

fn drain(fleet: &Fleet, host: &str) {
    fleet.run(["hosts", "drain", host]).success();
    eventually("it is drained", || fleet.run(["hosts", host, "--json"]).json()["drained"] == true);
}

#[test]
fn a_cancel_or_drain_that_will_not_be_obeyed_fails_and_changes_nothing() {
    let fleet = with_three_keys();
    fleet.start_worker("web1");
    let _worker = ephemeral(&fleet, "w");
    fleet.write("items", "a\nb\n");
    let (_driver, rollout) = attend(shell(&fleet, "web1 --each items --serial 1", GATED));
    let pooled = detach(&fleet, "pool:p", GATED);
    let delayed = detach(&fleet, "pool:p --start-after 1h", "true");
    await_states(&fleet, &rollout, &["running", "held"]);
    await_states(&fleet, &pooled, &["running"]);
    for (key, why) in
        [("stranger", "not in the worker's trust file"), ("limited", "a key with limits")]
    {
        let as_key = |args: &[&str]| fleet.hostq(args).env("HOSTQ_KEY", key).run();
        for job in [&rollout, &pooled, &delayed] {
            as_key(&["cancel", job]).exits(1).says("will not obey the cancel").says(why);
            assert!(
                column(&status(&fleet, job), "reason")
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|why| why.is_null())
            );
        }
        for verb in ["drain", "enable"] {
            as_key(&["hosts", verb, "web1"])
                .exits(1)
                .says(&format!("web1 will not obey the {verb}"))
                .says(why);
        }
    }
    fleet.write("go", "");
    fleet.run(["wait", &rollout, &pooled]).success();
}

#[test]
fn a_cancel_that_one_host_refuses_does_not_give_up_an_offline_hosts_place_in_a_rollout() {
    let fleet = with_three_keys();
    fleet.start_workers(&["web1", "web2"]);
    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    let (mut driver, job) = attend(shell(&fleet, "all --serial 1", "echo $HOSTQ_HOST >>log"));
    await_states(&fleet, &job, &["queued", "held"]);
    fleet.hostq(["cancel", &job]).env("HOSTQ_KEY", "stranger").run().exits(1);
    assert_has(&status(&fleet, &job)["tasks"][0]["reason"], "the host is offline");
    assert!(!fleet.run(["retry", &job]).exits(3).stderr.contains("--finished"));
    fleet.start_worker("web1");
    driver.wait().success();
    assert_eq!(log(&fleet), ["web1", "web2"]);
}

#[test]
fn a_cancel_or_drain_for_an_offline_host_succeeds_with_a_note() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.stop_worker("web2");
    fleet.await_offline("web2");
    let job = detach(&fleet, "all", GATED);
    for args in [&["cancel", &job][..], &["hosts", "drain", "all"]] {
        fleet.run(args).success().says("offline or not answering: web2;");
    }
}

#[test]
fn retry_finished_retries_what_has_ended_while_a_host_is_offline() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.stop_worker("web2");
    let job = detach(&fleet, "all", "[ -e mended ]");
    await_states(&fleet, &job, &["failed", "queued"]);
    fleet.run(["retry", &job]).exits(3).says(&format!("hostq retry --finished {job}"));
    fleet.write("mended", "");
    let retried = fleet.run(["retry", "--finished", "--json", &job]).success().json();
    assert_eq!(column(&retried, "host"), json!(["web1"]));
}

#[test]
fn run_does_not_wait_for_ever_for_a_drained_host_and_names_the_way_out() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    drain(&fleet, "web2");
    for words in ["all --json --skip-offline", "all --json --skip-offline --serial 1"] {
        let job = shell(&fleet, words, "true").run().exits(1).json();
        assert_eq!(column(&job, "state"), json!(["succeeded", "skipped"]), "{words}");
        assert_has(&job["tasks"][1]["reason"], "drained");
    }
    let (mut submitter, job) = attend(shell(&fleet, "all", "true"));
    eventually("the way out is named", || submitter.stderr().contains("hostq hosts enable web2"));
    submitter.wait().exits(3).says("the tasks of web2 stay queued");
    fleet.run(["hosts", "enable", "web2"]).success();
    wait(&fleet, &job).success();
}
