//! The broker drops, refuses or forgets something, and nobody waits for it for ever.

use hostq_producer::Job;
use hostq_tests::{Fleet, Relay, eventually, hostq_binary, private_broker_with, shared_broker};
use serde_json::json;

use crate::{
    collector::{age_out, forgetful_fleet},
    library::{client, soon},
    pools::join,
    scene::{assert_ends, executable, outcome},
    shorthand::*,
};

fn through(relay: &Relay) -> String {
    shared_broker().url_at(relay.port())
}

#[test]
fn results_and_logs_fit_a_broker_with_a_small_max_message_size() {
    let broker = private_broker_with("max_message_size = 8192");
    let fleet = Fleet::on(&broker);
    std::fs::create_dir(fleet.path("modules")).unwrap();
    executable(&fleet, "modules/large", "#!/bin/sh\necho \"[$(seq -s, 9000)]\"");
    join(&fleet, "web1", "--module-dir modules");
    fleet.write("items", "x\n".repeat(20));
    let job = shell(&fleet, "web1 --each items --json", "seq 10000; exit 3").run().exits(1).json();
    assert_eq!(column(&job, "exit_code"), json!(vec![3; 20]));
    let (task, id) = (&job["tasks"][0], job["job"].as_str().unwrap());
    assert!(task["truncated"] == true && task["stdout"].as_str().unwrap().ends_with("\n10000\n"));
    assert_eq!(fleet.run(["logs", id, "--task", "0"]).success().stdout.lines().count(), 10_000);

    let large = fleet.run(["run", "web1", "-d", "-m", "large"]).success().line();
    assert_ends(&outcome(&fleet, &large), "failed", "max_message_size is 8192");
    assert_eq!(fleet.worker_log("web1").matches("is connected").count(), 1);
}

#[test]
fn a_wait_whose_job_ages_out_while_it_is_cut_off_says_so() {
    let (fleet, relay) = (forgetful_fleet(), Relay::to(shared_broker().port()));
    let (done, job) = (detach(&fleet, "web1", "echo found"), detach(&fleet, "web1", GATED));
    let mut waiting = fleet.hostq(["wait", &done, &job]).env("HOSTQ_URL", through(&relay)).spawn();
    eventually("wait has read the jobs", || waiting.stdout().contains("found"));
    relay.cut();
    fleet.write("go", "");
    wait(&fleet, &job).success();
    age_out(&fleet, &job);
    relay.heal();
    waiting.wait().exits(6).says("aged out");
}

#[test]
fn a_rollout_goes_on_after_a_cut_though_the_history_has_dropped_it() {
    let (fleet, relay) = (forgetful_fleet(), Relay::to(shared_broker().port()));
    fleet.write("items", "a\nb\nc\n");
    let call = shell(&fleet, "web1 --each items --serial 1", GATED);
    let (mut driver, job) = attend(call.env("HOSTQ_URL", through(&relay)));
    await_log(&fleet, 1);
    relay.cut();
    fleet.write("go", "");
    await_states(&fleet, &job, &["succeeded", "held", "held"]);
    age_out(&fleet, &job);
    relay.heal();
    assert_eq!(column(&driver.wait().success().json(), "state"), json!(vec!["succeeded"; 3]));
    assert_eq!(log(&fleet), ["a", "b", "c"]);
}

#[test]
fn a_wait_ends_for_tasks_whose_queue_was_deleted_and_resume_sends_them_again() {
    let fleet = Fleet::new();
    join(&fleet, "web1", "--pool p");
    let running = detach(&fleet, "web1 --lock one", GATED);
    let journaled = detach(&fleet, "web1 --lock one", "true");
    shell(&fleet, "web1", "true").run().success();
    fleet.stop_worker("web1");
    let gone = ["web1", "pool:p"].map(|target| detach(&fleet, target, "echo again >>log"));
    for queue in ["host.web1", "pool.p"] {
        fleet.amqp().delete_queue(&format!("{}.{queue}", fleet.namespace()));
    }
    let assert_gone = || {
        for mut waiting in gone.each_ref().map(|job| fleet.hostq(["wait", job]).spawn()) {
            let ended = waiting.wait().exits(3).says("hostq resume");
            assert!(ended.stdout.contains("its queue was deleted"), "{ended}");
        }
    };
    assert_gone();
    fleet.start_worker("web1");
    let mut unharmed = fleet.hostq(["wait", &journaled]).spawn();
    assert_gone();

    for job in &gone {
        fleet.run(["resume", job]).success();
    }
    fleet.write("go", "");
    unharmed.wait().success();
    wait(&fleet, &running).success();
    assert_eq!(log(&fleet), ["web1", "again", "again"]);
}

#[test]
fn a_cancel_ends_a_task_whose_queue_was_deleted_and_made_again() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.stop_worker("web1");
    let job = detach(&fleet, "web1", "true");
    fleet.amqp().delete_queue(&format!("{}.host.web1", fleet.namespace()));
    fleet.start_worker("web1");
    fleet.run(["cancel", &job]).success();
    assert_eq!(column(&status(&fleet, &job), "state"), json!(["cancelled"]));
}

#[test]
fn an_overdue_task_is_not_called_deleted_while_a_host_with_a_problem_holds_it() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let reason_an_hour_later = |job: &str| {
        let call = fleet.command("faketime").args(["-m", "-f", "+1h"]).arg(hostq_binary());
        let call = call.args(["status", "--json", job]).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        call.run().json()["tasks"][0]["reason"].take()
    };
    fleet.stop_worker("web2");
    fleet.await_offline("web2");
    let purged = detach(&fleet, "web2 --start-within 1m", "true");
    fleet.amqp().take(&format!("{}.host.web2", fleet.namespace())).unwrap();
    fleet.start_worker("web2");
    assert_has(&reason_an_hour_later(&purged), "may have been deleted");

    // A link to itself cannot be read, even by root.
    std::os::unix::fs::symlink(fleet.trust_file(), fleet.path("loop")).unwrap();
    std::fs::rename(fleet.path("loop"), fleet.trust_file()).unwrap();
    let held = detach(&fleet, "web1 --start-within 1m", "true");
    await_reason(&fleet, &held, "takes no work");
    assert_has(&reason_an_hour_later(&held), "takes no work");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_watch_that_fell_behind_catches_up_from_the_history() {
    let fleet = Fleet::new();
    fleet.worker("web1").config("worker.result_bytes = '1MiB'").start();
    let client = client(&fleet).await;
    let job = Job::shell("web1", "head -c 1000000 /dev/zero | tr '\\0' x").each(["x"; 40]);
    let unread = soon(client.start(job)).await;
    soon(client.wait(unread.id())).await;
    let tasks = soon(unread.finish()).await.tasks;
    assert!(tasks.iter().map(|task| task.stdout.len()).eq([1_000_000; 40]));
}

#[test]
fn a_host_whose_link_keeps_failing_does_not_fill_the_roster() {
    let (fleet, relay) = (Fleet::new(), Relay::to(shared_broker().port()));
    fleet.worker("web1").url(&through(&relay)).start();
    let (amqp, copy) = (fleet.amqp(), format!("{}.copy", fleet.namespace()));
    amqp.declare_queue(&copy, "classic");
    amqp.bind(&copy, &format!("{}.hosts", fleet.namespace()), "host.*");
    let connections = || fleet.worker_log("web1").matches("is connected").count();
    for round in 1..=12 {
        eventually("it is connected", || connections() >= round);
        relay.cut();
        relay.heal();
    }
    assert!(amqp.queue(&copy).unwrap().messages < 4);

    // A host that was forgotten meanwhile is back on the roster as soon as it connects.
    eventually("it is connected", || connections() >= 13);
    relay.cut();
    fleet.await_offline("web1");
    fleet.run(["hosts", "forget", "web1"]).success();
    relay.heal();
    eventually("it is connected", || connections() >= 14);
    fleet.run(["hosts", "web1"]).success();
}
