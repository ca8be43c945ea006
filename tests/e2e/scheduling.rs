//! Locks, priorities, deadlines and tracing.

use hostq_tests::Fleet;
use serde_json::json;

use crate::shorthand::*;

#[test]
fn a_lock_admits_one_task_across_jobs_and_restarts_and_holds_up_no_other() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--concurrency", "2"]).start();
    let holder = detach(&fleet, "web1 --lock apt", &format!("{GATED}; echo released >>log"));
    await_log(&fleet, 1);
    fleet.write("items", "1\n2\n3\n");
    let alone = "mkdir only && echo $HOSTQ_ITEM >>log && sleep 0.1 && rmdir only";
    let behind = detach(&fleet, "web1 --lock apt --each items", alone);
    fleet.restart_worker("web1");
    shell(&fleet, "web1 --lock other", "echo other >>log").run().success();

    fleet.write("go", "");
    fleet.run(["wait", &holder, &behind]).success();
    assert_eq!(log(&fleet), ["web1", "other", "released", "1", "2", "3"]);
}

#[test]
fn a_lock_passes_on_when_the_task_next_in_line_was_cancelled() {
    let fleet = Fleet::with_workers(&["web1"]);
    let jobs = [GATED, "echo second >>log", "echo third >>log"];
    let [first, second, third] = jobs.map(|text| detach(&fleet, "web1 --lock apt", text));
    await_log(&fleet, 1);
    fleet.run(["cancel", &second]).success();
    fleet.run(["cancel", &first]).success();
    wait(&fleet, &third).success();
    assert_eq!(log(&fleet), ["web1", "third"]);
}

#[test]
fn the_highest_priority_starts_first_and_equals_go_in_order() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--concurrency", "1"]).start();
    fleet.stop_worker("web1");
    let jobs = [(-1, "last"), (0, "second"), (0, "third"), (5, "first")].map(|(priority, word)| {
        detach(&fleet, &format!("web1 --priority {priority}"), &format!("echo {word} >>log"))
    });
    fleet.start_worker("web1");
    fleet.hostq(["wait"]).args(jobs).run().success();
    assert_eq!(log(&fleet), ["first", "second", "third", "last"]);
}

#[test]
fn a_task_that_waits_for_a_lock_past_its_deadline_expires() {
    let fleet = Fleet::with_workers(&["web1"]);
    detach(&fleet, "web1 --lock apt", GATED);
    let late = shell(&fleet, "web1 --json --lock apt --start-within 500ms", "true").run();
    assert_eq!(column(&late.exits(1).json(), "state"), json!(["expired"]));
}

#[test]
fn a_traceparent_reaches_the_tasks_environment_and_a_malformed_one_does_not() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--pool", "p"]).start();
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    for (target, sent, seen) in
        [("web1", parent, parent), ("pool:p", parent, parent), ("web1", "x", "")]
    {
        let call = shell(&fleet, target, "printf %s \"$TRACEPARENT\"").env("TRACEPARENT", sent);
        assert_eq!(column(&call.arg("--json").run().success().json(), "stdout"), json!([seen]));
    }
}

#[test]
fn many_pings_behind_one_lock_all_run() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("items", "x\n".repeat(40));
    detach(&fleet, "web1 --lock L", GATED);
    await_log(&fleet, 1);
    let pings = fleet.run(["run", "web1", "-d", "--lock", "L", "-m", "ping", "--each", "items"]);
    fleet.run(["run", "web1", "-m", "ping"]).success();
    fleet.write("go", "");
    wait(&fleet, &pings.line()).success();
}
