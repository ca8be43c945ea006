//! Rollouts that the server drives.

use hostq_tests::{Signal, eventually};
use serde_json::json;

use super::{driven_fleet, finished, submit, with_own_key};
use crate::shorthand::*;

#[test]
fn a_detached_rollout_returns_at_once_and_ends_with_no_submitter_through_a_restart() {
    let (fleet, server) = driven_fleet(&["web1", "web2", "web3"]);
    let words = "web* -d --serial 1 --until-tries 10000 --until-every 100ms";
    let call = shell(&fleet, words, "echo $HOSTQ_HOST >>log; [ $HOSTQ_HOST != web2 ]");
    let job = call.args(["--until", "[ -e go ]"]).run().success().line();
    await_reason(&fleet, &job, "waiting for the check");
    drop(server);
    let _server = with_own_key(&fleet, "store.db");
    await_states(&fleet, &job, &["running", "held", "held"]);
    fleet.write("go", "");
    let done = wait(&fleet, &job).exits(1).json();
    assert_eq!(column(&done, "state"), json!(["succeeded", "failed", "skipped"]));
    assert_eq!(log(&fleet), ["web1", "web2"]);
}

#[test]
fn ctrl_c_offers_the_hand_over_and_resume_makes_it() {
    let (fleet, _server) = driven_fleet(&["web1", "web2"]);
    let call =
        shell(&fleet, "all --serial 1 --secret-env S", &format!("{GATED}; [ $S = hunter2 ]"));
    let (mut driver, job) = attend(call.env("S", "hunter2"));
    await_log(&fleet, 1);
    let hand_over = || fleet.hostq(["resume", "-d", &job]).env("S", "hunter2").run();
    fleet.run(["pause", &job]).exits(2).says("not a rollout that the server drives");
    hand_over().exits(3).says("is being driven by another process");
    driver.signal(Signal::SIGINT);
    driver.wait().exits(3).says(&format!("hostq resume -d {job}"));
    assert_eq!(hand_over().success().line(), job);
    fleet.write("go", "");
    wait(&fleet, &job).success();
    assert_eq!(log(&fleet), ["web1", "web2"]);
}

#[test]
fn a_rollout_waits_for_an_approval_and_through_a_pause_and_its_record_says_who_approved() {
    let (fleet, server) = driven_fleet(&["web1"]);
    fleet.write("items", "a\nb\nc\nd\n");
    fleet.write("go.a", "");
    let job = detach(&fleet, "web1 --each items --serial 1,2 --approval", GATED);
    await_reason(&fleet, &job, "waits for an approval");
    fleet.run(["resume", "-d", &job]).success();
    drop(server);
    let server = with_own_key(&fleet, "store.db");
    await_states(&fleet, &job, &["succeeded", "held", "held", "held"]);

    server.post(&format!("/api/jobs/{job}/approve"), "").is(200);
    await_states(&fleet, &job, &["succeeded", "running", "running", "held"]);
    fleet.run(["pause", &job]).success();
    fleet.write("go", "");
    await_states(&fleet, &job, &["succeeded", "succeeded", "succeeded", "held"]);
    // The server deals with jobs in turn, so it has had its chance to release the last task.
    shell(&fleet, "web1 --after-any", "true").arg(format!("{job}/2")).run().success();
    assert_has(&status(&fleet, &job)["tasks"][3]["reason"], "paused");

    let done = fleet.run(["resume", "--json", &job]).success().json();
    assert_eq!(done["approved_by"]["user"], "token:op");
    assert_eq!(finished(&server, &job)["approved_at"], done["approved_at"]);
    fleet.run(["approve", &job]).exits(2).says("has ended");
}

#[test]
fn a_pools_rollout_from_the_api_can_be_cancelled_and_is_then_forgotten_by_the_server() {
    let (fleet, server) = driven_fleet(&["web1"]);
    let spec = json!({"target": "pool:p", "shell": GATED, "cwd": fleet.dir(), "each": ["a", "b"], "serial": 1});
    let job = submit(&server, spec);
    await_log(&fleet, 1);
    server.post(&format!("/api/jobs/{job}/approve"), "").is(422).says("needs no approval");
    fleet.run(["cancel", &job]).success();
    assert_eq!(column(&finished(&server, &job), "state"), json!(["cancelled", "cancelled"]));
    let store = rusqlite::Connection::open(fleet.path("store.db")).unwrap();
    eventually("its row is gone", || {
        !store.prepare("SELECT 1 FROM driven").unwrap().exists([]).unwrap()
    });
}
