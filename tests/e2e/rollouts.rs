//! Rollouts: a window, a failure budget, checks, resumes, and ways past a dead host.

use hostq_tests::{Fleet, Relay, Signal, eventually, shared_broker};
use serde_json::json;

use crate::shorthand::*;

fn with_items() -> Fleet {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("items", "a\nb\nc\nd\n");
    fleet
}

fn with_web2_offline() -> Fleet {
    let fleet = Fleet::with_workers(&["web1", "web2", "web3"]);
    fleet.stop_worker("web2");
    fleet.await_offline("web2");
    fleet.write("go", "");
    fleet
}

#[test]
fn the_window_slides_in_order_and_is_never_exceeded() {
    let fleet = with_items();
    let (mut driver, job) = attend(shell(&fleet, "web1 --each items --serial 50%", GATED));
    await_states(&fleet, &job, &["running", "running", "held", "held"]);
    fleet.write("go.b", "");
    await_states(&fleet, &job, &["running", "succeeded", "running", "held"]);
    fleet.write("go", "");
    driver.wait().success();
    shell(&fleet, "localhost -d --serial 1", "true").run().exits(2).says("leave out -d");
}

#[test]
fn past_the_failure_budget_the_rest_are_skipped() {
    let fleet = with_items();
    for (budget, states) in [
        ("", ["failed", "skipped", "skipped", "skipped"]),
        (" --max-failures 1", ["failed", "succeeded", "failed", "skipped"]),
        (" --max-failures 50%", ["failed", "succeeded", "failed", "succeeded"]),
    ] {
        let words = format!("web1 --json --each items --serial 1{budget}");
        let job = shell(&fleet, &words, "exit $((1 - HOSTQ_TASK % 2))").run().exits(1).json();
        assert_eq!(column(&job, "state"), json!(states), "{budget}");
    }
}

#[test]
fn a_check_holds_the_next_task_back_and_outlives_its_worker() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let words = "all --serial 1 --until-tries 10000 --until-every 200ms --env UP=go";
    let call = shell(&fleet, words, "echo $HOSTQ_HOST >>log").args(["--until", "[ -e $UP ]"]);
    let (mut driver, job) = attend(call);
    await_reason(&fleet, &job, "waiting for the check");
    fleet.kill_worker("web1");
    fleet.start_worker("web1");
    assert_eq!(column(&status(&fleet, &job), "state"), json!(["running", "held"]));
    fleet.write("go", "");
    driver.wait().success();
    assert_eq!(log(&fleet), ["web1", "web2"]);
}

#[test]
fn a_check_out_of_tries_fails_with_its_last_output_and_never_reruns_the_task() {
    let fleet = with_items();
    let words = "web1 --json --each items --serial 1 --retries 2 --until-tries 3 --until-every 1ms";
    let call = shell(&fleet, words, "echo ran | tee -a log");
    let check = "echo looked >>log; grep -c looked log; false";
    let job = call.args(["--until", check]).run().exits(1).json();
    assert_eq!(column(&job, "state"), json!(["failed", "skipped", "skipped", "skipped"]));
    assert_eq!([&job["tasks"][0]["stdout"], &job["tasks"][0]["check_output"]], ["ran\n", "3\n"]);
    assert_has(&job["tasks"][1]["reason"], "the rollout stopped");
    assert_eq!(log(&fleet), ["ran", "looked", "looked", "looked"]);
}

#[test]
fn a_killed_rollout_resumes_from_an_empty_home_with_its_window_and_budget() {
    let fleet = with_items();
    let text = format!("{GATED}; [ $me = b ]");
    fleet.write("go.a", "");
    let (mut driver, job) =
        attend(shell(&fleet, "web1 --each items --serial 1 --max-failures 1", &text));
    await_log(&fleet, 2);
    fleet.run(["resume", &job]).exits(3).says("is being driven by another process");
    driver.signal(Signal::SIGKILL);
    driver.wait();

    let resume = fleet.hostq(["resume", &job]).env("HOME", fleet.path("nowhere")).cwd("/");
    let (mut driver, _) = attend(resume);
    await_states(&fleet, &job, &["failed", "running", "held", "held"]);
    fleet.write("go", "");
    let done = driver.wait().exits(1).json();
    assert_eq!(column(&done, "state"), json!(["failed", "succeeded", "failed", "skipped"]));
    assert_eq!(fleet.run(["resume", "--json", &job]).exits(1).json(), done);
    assert_eq!(log(&fleet), ["a", "b", "c"]);
}

#[test]
fn a_driver_that_loses_the_broker_goes_on_when_it_is_back() {
    let (fleet, relay) = (with_items(), Relay::to(shared_broker().port()));
    let call = shell(&fleet, "web1 --each items --serial 1", GATED);
    let (mut driver, job) = attend(call.env("HOSTQ_URL", shared_broker().url_at(relay.port())));
    await_log(&fleet, 1);
    relay.cut();
    fleet.write("go", "");
    await_states(&fleet, &job, &["succeeded", "held", "held", "held"]);
    relay.heal();
    driver.wait().success();
    assert_eq!(log(&fleet), ["a", "b", "c", "d"]);
}

#[test]
fn a_cancel_stops_a_rollout_with_or_without_its_driver() {
    let fleet = with_items();
    for (round, has_driver) in [(1, true), (2, false)] {
        let (mut driver, job) = attend(shell(&fleet, "web1 --each items --serial 1", GATED));
        await_log(&fleet, round);
        if !has_driver {
            driver.signal(Signal::SIGINT);
            driver.wait().exits(3).says(&format!("hostq resume {job}"));
        }
        fleet.run(["cancel", &job]).success();
        assert_eq!(
            column(&wait(&fleet, &job).exits(1).json(), "state"),
            json!(vec!["cancelled"; 4])
        );
        driver.wait().exits(if has_driver { 1 } else { 3 });
    }
    assert_eq!(log(&fleet), ["a", "a"]);
}

#[test]
fn an_offline_host_keeps_its_slot_until_it_is_cancelled_and_then_never_runs_the_task() {
    let fleet = with_web2_offline();
    let (mut driver, job) = attend(shell(&fleet, "all --serial 1", GATED));
    eventually("the way out is shown", || driver.stderr().contains("--host web2"));
    await_states(&fleet, &job, &["succeeded", "queued", "held"]);
    fleet.run(["cancel", &job, "--host", "web2"]).success();
    let done = driver.wait().exits(1).json();
    assert_eq!(column(&done, "state"), json!(["succeeded", "cancelled", "succeeded"]));

    fleet.start_worker("web2");
    shell(&fleet, "web2", "true").run().success();
    assert_eq!(log(&fleet), ["web1", "web3"]);
}

#[test]
fn skip_offline_passes_a_dead_host_over_at_no_cost_to_the_budget() {
    let fleet = with_web2_offline();
    for words in ["all --json --skip-offline --serial 1", "all --json --skip-offline"] {
        let job = shell(&fleet, words, "true").run().exits(1).json();
        assert_eq!(column(&job, "state"), json!(["succeeded", "skipped", "succeeded"]), "{words}");
        assert_has(&job["tasks"][1]["reason"], "offline");
    }
}
