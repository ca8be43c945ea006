//! One worker to a name; and draining, enabling and forgetting a host.

use hostq_tests::{Fleet, Relay, eventually, shared_broker};
use serde_json::json;

use crate::scene::{Held, assert_ends, fire, outcome, run, standing};

#[test]
fn a_second_worker_with_the_same_name_or_state_directory_says_so_and_changes_nothing() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    let roster = fleet.run(["hosts", "--json"]).success().stdout;
    let second = |name: &str, state: &str| {
        let settings = ["--trust", "key.pub", "--config", "web1.toml", "--label", "second=yes"];
        fleet.hostq(["worker", "--name", name, "--state-dir", state]).args(settings).spawn()
    };
    let (mut same_name, mut same_folder) = (second("WEB1", "other"), second("web2", "web1.state"));
    let meanwhile = run(&fleet, "web1", &[], "grep PPid /proc/$PPID/status");
    assert_eq!(meanwhile["stdout"], format!("PPid:\t{}\n", fleet.worker_pid("web1")));

    same_name.wait().exits(2).says("the name web1 is in use by another worker");
    same_folder.wait().exits(2).says("web1.state is in use by another worker");
    assert_eq!(fleet.run(["hosts", "--json"]).success().stdout, roster);
    held.let_go();
    held.assert_true_answer();
}

#[test]
fn a_restarted_worker_gets_its_name_back_from_its_own_dead_connection() {
    let (fleet, relay) = (Fleet::new(), Relay::to(shared_broker().port()));
    fleet.worker("web1").url(&shared_broker().url_at(relay.port())).start();
    relay.silence();
    fleet.kill_worker("web1");
    // The broker has heard nothing, and holds the name until the heartbeat times out.
    let job = fire(&fleet, "web1", &[], "echo >>starts");
    fleet.worker("web1").spawn();
    eventually("it has tried", || {
        let log = fleet.worker_log("web1");
        log.contains("an earlier connection") || log.matches("is connected").count() > 1
    });
    assert_ends(&outcome(&fleet, &job), "succeeded", "");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn a_drained_host_finishes_what_runs_and_starts_nothing_until_enabled_even_across_restarts() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.run(["hosts", "drain", "web1"]).success();
    eventually("it is drained", || fleet.run(["hosts", "--json"]).json()["drained"] == true);
    let waits = fire(&fleet, "web1", &[], "echo >>starts");
    fleet.restart_worker("web1");
    held.await_output();
    held.let_go();
    held.assert_true_answer();

    let cancelled = fire(&fleet, "web1", &[], "echo >>starts");
    fleet.run(["cancel", &cancelled]).success();
    assert_ends(&outcome(&fleet, &cancelled), "cancelled", "before it started");
    assert_ends(&standing(&fleet, &waits), "queued", "drained");
    assert_eq!(fleet.read("starts"), "");

    fleet.run(["hosts", "enable", "web1"]).success();
    assert_ends(&outcome(&fleet, &waits), "succeeded", "");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn forgetting_a_dead_host_ends_its_tasks_as_lost_and_a_late_answer_still_counts() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.run(["hosts", "forget", "web1"]).exits(2).says("is online");
    fleet.kill_worker("web1");
    fleet.await_offline("web1");
    let queued = fire(&fleet, "web1", &[], "echo >>starts");
    fleet.run(["hosts", "forget", "web1"]).success();
    for job in [&held.job, &queued] {
        assert_ends(&outcome(&fleet, job), "lost", "forgotten");
    }
    assert_eq!(json!(fleet.run(["hosts", "--json"]).json_lines()), json!([]));
    assert_eq!(fleet.amqp().queue(&format!("{}.host.web1", fleet.namespace())), None);

    held.let_go();
    fleet.start_worker("web1");
    eventually("the exit is known", || standing(&fleet, &held.job)["state"] == "failed");
    held.assert_true_answer();
    assert_eq!(fleet.read("starts"), "");
}
