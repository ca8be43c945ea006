//! The target `localhost`, and the VM story of `docs/rollouts.md`.

use std::{fs, os::unix::fs::PermissionsExt};

use hostq_link::Link;
use hostq_producer::{Job, JobId, Key, State};
use hostq_shared::{JobExt, LocalWorker, Signing, topology::Route};
use hostq_tests::{Call, Fleet, Signal, eventually};
use hostq_worker::Worker;
use serde_json::json;

use crate::{
    library::{broker, client, soon},
    shorthand::*,
};

/// The temporary worker keeps its state in `machine`, a folder of the fleet's.
fn on(fleet: &Fleet, machine: &str, call: Call) -> Call {
    fs::create_dir_all(fleet.path(machine)).unwrap();
    call.env("TMPDIR", fleet.path(machine))
}

fn await_tidy(fleet: &Fleet, machine: &str) {
    eventually("the worker has left", || fs::read_dir(fleet.path(machine)).unwrap().count() == 0);
}

#[test]
fn localhost_alone_gets_the_submitters_environment_and_folder_and_leaves_nothing() {
    let fleet = Fleet::with_workers(&["web1"]);
    let text = "echo \"$CLOUD_TOKEN\"; cat here 2>/dev/null; true";
    fleet.write("here", "here");
    let call = fleet.hostq(["run", "localhost,web1", "--json", "--shell", text]);
    let mut submitter = on(&fleet, "tmp", call).env("CLOUD_TOKEN", "t0ken").spawn();
    let job = submitter.wait().success().json();
    let printed = |host| job["tasks"].as_array().unwrap().iter().find(|task| task["host"] == host);
    assert_eq!(printed("localhost").unwrap()["stdout"], "t0ken\nhere");
    assert_eq!(printed("web1").unwrap()["stdout"], "\n");
    await_tidy(&fleet, "tmp");
    assert_eq!(fleet.run(["hosts", "--json"]).json()["host"], "web1");
}

#[test]
fn a_detached_task_outlives_its_submitter_and_can_be_repeated_and_cancelled() {
    let fleet = Fleet::new();
    fleet.write("items", "a\nb\n");
    let job = fleet.run(["id"]).line();
    let submit = || {
        let call = shell(&fleet, &format!("localhost -d --each items --id {job}"), GATED);
        let mut submitter = on(&fleet, "tmp", call).spawn();
        submitter.wait().success();
        submitter
    };
    let _submitters = [submit(), submit()];
    await_log(&fleet, 2);
    fleet.run(["cancel", &job, "--task", "1"]).success();
    fleet.write("go.a", "");
    assert_eq!(column(&wait(&fleet, &job).json(), "state"), json!(["succeeded", "cancelled"]));
    await_tidy(&fleet, "tmp");
    assert_eq!(log(&fleet).len(), 2);
}

#[test]
fn a_killed_rollout_on_localhost_resumes_here_or_elsewhere_with_nothing_run_twice() {
    let fleet = Fleet::new();
    fleet.write("items", "a\nb\nc\nd\n");
    let mut call = on(&fleet, "here", shell(&fleet, "localhost --each items --serial 1", GATED));
    let mut killed = Vec::new();
    for (started, gate, machine) in [(1, "go.a", "here"), (2, "go.b", "elsewhere")] {
        let (mut driver, job) = attend(call);
        await_log(&fleet, started);
        driver.signal(Signal::SIGKILL);
        driver.wait();
        killed.push(driver);
        fleet.write(gate, "");
        call =
            on(&fleet, machine, fleet.hostq(["resume", &job]).env("HOME", fleet.path("nowhere")));
    }
    fleet.write("go", "");
    call.run().success();
    assert_eq!(log(&fleet), ["a", "b", "c", "d"]);
}

/// Runs the documented command, with a shorter pause, and gives the cloud's log.
fn start_vms(masters: Option<&str>, code: i32) -> Vec<String> {
    let fleet = Fleet::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/vms/.");
    fleet.command("cp").args(["-R", folder, "."]).run().success();
    masters.map(|masters| fleet.write("masters", masters));
    let text = block_in("docs/rollouts.md", "--each masters").replace("every 1s", "every 10ms");
    let call = fleet.command("sh").args(["-c", &text]).env("CLOUD_STATE", fleet.dir());
    on(&fleet, "tmp", call).run().exits(code);
    log(&fleet)
}

#[test]
fn each_vm_is_active_before_the_next_is_touched() {
    let story = ["master-1", "master-2", "backup-1", "backup-2"].map(|vm| {
        [
            format!("start {vm}"),
            format!("{vm} is BUILD"),
            format!("{vm} is BUILD"),
            format!("{vm} is ACTIVE"),
        ]
    });
    assert_eq!(start_vms(None, 0), story.concat());
}

#[test]
fn a_vm_that_never_comes_up_stops_the_run() {
    let log = start_vms(Some("master-1\nbroken-2\nmaster-3\n"), 1);
    let starts: Vec<_> = log.iter().filter(|line| line.starts_with("start")).collect();
    assert_eq!(starts, ["start master-1", "start broken-2"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_task_that_an_earlier_temporary_worker_was_given_is_lost_and_not_run_again() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (client, scope) = (client(&fleet).await, JobId::generate());
    let (link, route) = (Link::new(broker(&fleet), "earlier"), Route::Local(scope));
    link.declare_route(&route).await.unwrap();
    let job = soon(client.submit(Job::shell("localhost", "echo >>log").local_scope(scope))).await;
    let mut unacknowledged = link.consume(&route.queue(link.namespace()), 1).await.unwrap();
    unacknowledged.next().await.unwrap();
    link.close().await;

    let (key, state) = (Key::read(fleet.key()).unwrap().public(), fleet.path("state"));
    let later = Worker::local(broker(&fleet), scope, state, key, fleet.dir().into());
    later.run_until(async { drop(soon(client.wait(job)).await) }).await.unwrap();
    assert_eq!(soon(client.status(job)).await.tasks[0].state, State::Lost);
    assert_eq!(fleet.read("log"), "");
}

#[test]
fn localhost_is_online_from_the_moment_of_the_submit_or_the_submit_says_why_not() {
    let fleet = Fleet::new();
    let mut submitters = Vec::new();
    for _ in 0..3 {
        let (submitter, job) = attend(on(&fleet, "tmp", shell(&fleet, "localhost", GATED)));
        let queue = format!("{}.local.{job}", fleet.namespace());
        assert_eq!(fleet.amqp().queue(&queue).unwrap().consumers, 1);
        submitters.push(submitter);
    }

    let id = fleet.run(["id"]).line();
    let folder = format!("tmp/hostq-localhost-{}-{id}", nix::unistd::geteuid());
    fleet.write(&format!("{folder}/journal.db"), "damaged");
    fs::set_permissions(fleet.path(&folder), fs::Permissions::from_mode(0o700)).unwrap();
    let submit = on(&fleet, "tmp", shell(&fleet, &format!("localhost --id {id}"), "true"));
    submit.run().exits(2).says("it is damaged").says("nothing was submitted");
}
