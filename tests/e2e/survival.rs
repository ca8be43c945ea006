//! A process outlives its worker, and the answer is true when it does not.

use std::fs;

use hostq_tests::{Fleet, eventually, hostq_binary, is_running};

use crate::scene::{Held, assert_ends, executable, fire, kill, outcome, pids_in, run};

#[test]
fn the_next_worker_adopts_what_is_running_and_reports_what_ended_meanwhile() {
    let fleet = Fleet::with_workers(&["web1"]);
    let [ends_alone, adopted] = [(); 2].map(|()| Held::start(&fleet, "web1", &[]));
    fleet.kill_worker("web1");
    ends_alone.let_go();
    fleet.start_worker("web1");
    ends_alone.assert_true_answer();

    fleet.kill_worker("web1");
    fleet.start_worker("web1");
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    adopted.let_go();
    adopted.assert_true_answer();
}

#[test]
fn sigterm_stops_the_worker_and_leaves_its_processes_running() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.stop_worker("web1").success();
    assert!(is_running(held.pid));
    fleet.start_worker("web1");
    held.let_go();
    held.assert_true_answer();
}

/// Holding the slot's lock stops the worker after the journal's "starting" and before the spawn.
#[test]
fn a_worker_killed_between_its_journal_and_the_spawn_costs_no_task() {
    let fleet = Fleet::with_workers(&["web1"]);
    let slot = fs::File::open(fleet.state_dir("web1").join("slots/0")).unwrap();
    slot.lock().unwrap();
    let job = fire(&fleet, "web1", &[], "echo >>starts");
    eventually("it is starting", || crate::scene::standing(&fleet, &job)["state"] == "running");
    fleet.kill_worker("web1");
    assert_eq!(fleet.read("starts"), "");

    slot.unlock().unwrap();
    fleet.start_worker("web1");
    assert_ends(&outcome(&fleet, &job), "succeeded", "");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn a_worker_killed_again_and_again_in_a_burst_of_spawns_starts_each_task_once() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("items", (0..400).map(|item| format!("{item}\n")).collect::<String>());
    let job = fire(&fleet, "web1", &["--each", "items"], "echo $HOSTQ_ITEM | tee -a starts");
    let started = || fleet.read("starts").lines().count();
    for _ in 0..10 {
        let before = started();
        eventually("more have started", || started() > before || before == 400);
        fleet.kill_worker("web1");
        fleet.spawn_worker("web1");
    }
    let done = fleet.run(["wait", "--json", &job]).success().json();
    for (number, task) in done["tasks"].as_array().unwrap().iter().enumerate() {
        assert_eq!(task["stdout"], format!("{number}\n"));
    }
    assert_eq!(started(), 400);
}

#[test]
fn a_task_can_replace_the_binary_and_restart_its_own_worker() {
    let fleet = Fleet::new();
    fleet.command("cp").arg(hostq_binary()).arg("hostq").run().success();
    let start = format!(
        "#!/bin/sh\nexec ./hostq --url '{}' --namespace {} worker --name web1 --state-dir state \
         --trust key.pub --config worker.toml\n",
        fleet.url(),
        fleet.namespace()
    );
    fleet.write("worker.toml", hostq_sandbox::NO_REBOOT_CONFIG);
    let mut old = fleet.command(executable(&fleet, "start", &start)).spawn();
    eventually("it is online", || fleet.run(["hosts", "web1"]).code == 0);

    let replace = "cp hostq hostq.new && mv hostq.new hostq";
    assert_ends(&run(&fleet, "web1", &[], replace), "succeeded", "");
    // With the first supervisor busy, the worker must start another from a file that is gone.
    let held = Held::start(&fleet, "web1", &[]);
    let pid = old.pid();
    let upgrade = format!(
        "echo >>starts; {replace}; kill {pid}; while kill -0 {pid} 2>&-; do sleep 0.1; done
         ./start & echo upgraded"
    );
    let task = run(&fleet, "web1", &[], &upgrade);
    assert!(task["state"] == "succeeded" && task["stdout"] == "upgraded\n", "{task}");
    assert_eq!(fleet.read("starts"), "\n");
    old.wait().success();
    held.let_go();
    held.assert_true_answer();
}

#[test]
fn after_a_reboot_the_answer_is_lost_with_the_output_so_far_and_nothing_runs_again() {
    let fleet = Fleet::new();
    let boot = fleet.write("boot_id", "first");
    fleet.worker("web1").config(&format!("worker.boot_id_file = {boot:?}")).start();
    let held = Held::start(&fleet, "web1", &["--retries", "3", "--retry-delay", "1ms"]);
    held.await_output();
    fleet.kill_worker("web1");
    kill(held.supervisor);
    fleet.crash_host("web1");
    fleet.write("boot_id", "second");
    fleet.start_worker("web1");

    let task = outcome(&fleet, &held.job);
    assert_ends(&task, "lost", "the machine went down");
    assert_eq!(task["stdout"], "before\n");
    fleet.run(["resume", &held.job]).exits(1);
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    assert_eq!(held.starts(), 1);
}

#[test]
fn a_task_whose_supervisor_is_killed_is_lost_with_the_output_so_far() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &["--retries", "3", "--retry-delay", "1ms"]);
    held.await_output();
    kill(held.supervisor);
    let task = outcome(&fleet, &held.job);
    assert_ends(&task, "lost", "its supervisor was killed");
    assert_eq!(task["stdout"], "before\n");

    // An idle supervisor's death costs nothing.
    run(&fleet, "web1", &[], "echo $PPID >idle");
    let idle = pids_in(&fleet, "idle")[0];
    if is_running(idle) {
        kill(idle);
    }
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    assert_eq!(held.starts(), 1);
}

#[test]
fn a_wiped_state_directory_loses_what_was_running_and_runs_it_no_second_time() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.crash_host("web1");
    fleet.await_offline("web1");
    fs::remove_dir_all(fleet.state_dir("web1")).unwrap();
    fleet.start_worker("web1");
    assert_ends(&outcome(&fleet, &held.job), "lost", "journal");
    fleet.run(["resume", &held.job]).exits(1);
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    assert_eq!(held.starts(), 1);
}
