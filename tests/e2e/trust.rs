//! Which keys may do what, and how that changes under a running worker.

use std::{fs, os::unix::fs::PermissionsExt};

use hostq_tests::{Call, Fleet, eventually};
use serde_json::Value;

fn as_key(fleet: &Fleet, key: &str, line: &str) -> Call {
    fleet.hostq(line.split(' ')).env("HOSTQ_KEY", key)
}

#[track_caller]
fn is_rejected(call: Call, why: &str) {
    let task = call.run().exits(1).json()["tasks"][0].take();
    assert!(
        task["state"] == "rejected" && task["reason"].as_str().unwrap().contains(why),
        "{task}"
    );
}

fn state(fleet: &Fleet, job: &str) -> Value {
    fleet.run(["status", "--json", job]).json()["tasks"][0]["state"].take()
}

/// Starts a task on web1 that runs until the file `open` exists.
fn held_task(fleet: &Fleet) -> String {
    let text = format!("until test -e '{}'; do sleep 0.05; done", fleet.path("open").display());
    let job = fleet.run(["run", "web1", "-d", "--shell", &text]).success().line();
    eventually("it is running", || state(fleet, &job) == "running");
    job
}

#[test]
fn a_limited_key_runs_its_module_and_has_no_way_to_a_shell_or_to_others_tasks() {
    let fleet = Fleet::new();
    let module = fleet.write("modules/resize", "#!/bin/sh\necho '{\"done\": true}'\n");
    fs::set_permissions(module, fs::Permissions::from_mode(0o755)).unwrap();
    let [web, deploy] = ["web", "deploy"].map(|key| fleet.keygen(key).with_extension("pub"));
    let [web, deploy] = [web, deploy].map(|file| fs::read_to_string(file).unwrap());
    let lines =
        format!("modules=\"resize\" {web}users=\"nobody\" {deploy}{}", fleet.read("key.pub"));
    let worker = fleet.worker("web1").trust(fleet.write("trusted", lines));
    worker.args(["--module-dir", "modules"]).start();

    as_key(&fleet, "web", "run web1 -m resize").run().success();
    for (key, work, why) in [
        ("web", "-- id", "module \"command\""),
        ("web", "--shell id", "module \"command\""),
        ("web", "-m ping", "module \"ping\""),
        ("web", "-m resize --env BASH_ENV=x", "variables"),
        ("web", "-m resize --until id", "check"),
        ("web", "-m resize --reboot", "reboot"),
        ("deploy", "-- id", "may not run as the user"),
        ("deploy", "--user root -- id", "may not run as the user \"root\""),
    ] {
        is_rejected(as_key(&fleet, key, &format!("run web1 --json {work}")), why);
    }

    let job = held_task(&fleet);
    as_key(&fleet, "web", &format!("cancel {job}")).run().exits(1);
    as_key(&fleet, "web", "hosts drain web1").run().exits(1);
    let logs = as_key(&fleet, "web", &format!("logs {job}")).run();
    assert!(logs.stderr.contains("only its own tasks"), "{logs}");
    // This comes after the cancel and the drain in the host's queue.
    fleet.run(["run", "web1", "--", "true"]).success();
    fleet.write("open", "");
    fleet.run(["wait", &job]).success();
}

#[test]
fn keys_rotate_with_no_restart_and_a_revoked_keys_waiting_task_does_not_start() {
    let fleet = Fleet::new();
    fleet.keygen("new");
    let (old, new) = (fleet.read("key.pub"), fleet.read("new.pub"));
    fleet.worker("web1").trust(fleet.write("trusted", &old)).args(["--concurrency", "1"]).start();
    is_rejected(as_key(&fleet, "new", "run web1 --json -- true"), "not in the worker's trust file");
    fleet.write("trusted", old + &new);
    as_key(&fleet, "new", "run web1 -- true").run().success();

    let running = held_task(&fleet);
    let ran = fleet.path("ran");
    let waiting = fleet.hostq(["run", "web1", "-d", "--", "touch"]).arg(&ran).run().line();
    // The worker answers this only after it has taken in the task before it.
    fleet.run(["logs", &running]).success();
    fleet.write("trusted", format!("a slip\n{new}"));
    fleet.write("open", "");
    fleet.run(["wait", &running]).success();
    is_rejected(fleet.hostq(["wait", "--json", &waiting]), "not in the worker's trust file");
    assert!(!ran.exists());
    as_key(&fleet, "new", "run web1 -- true").run().success();
    assert!(fleet.worker_log("web1").contains("line 1"));

    fs::remove_file(fleet.path("trusted")).unwrap();
    is_rejected(as_key(&fleet, "new", "run web1 --json -- true"), "not in the worker's trust file");
}

#[test]
fn a_trust_file_past_its_limit_is_never_cut_in_silence() {
    let fleet = Fleet::new();
    let key = fleet.read("key.pub");
    fleet.worker("web1").trust(fleet.write("trusted", &key)).start();
    let large = fleet.write("trusted", key + &"# padding\n".repeat(500_000));
    fleet.run(["run", "web1", "--", "true"]).success();
    eventually("it says so", || fleet.worker_log("web1").contains("past the limit of 4 MiB"));
    fleet.worker("web2").trust(large).call().run().exits(2).says("past the limit of 4 MiB");
}

#[test]
fn an_altered_or_unsigned_copy_runs_nothing_and_cannot_end_the_real_task() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let tasks = format!("{namespace}.tasks");
    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    let text = format!("echo real >> '{}'", fleet.path("runs").display());
    let job = fleet.run(["run", "web1", "-d", "--shell", &text]).success().line();
    let queued = std::iter::from_fn(|| amqp.take(&format!("{namespace}.host.web1")));
    let real = queued.last().unwrap();
    let body = String::from_utf8(real.data).unwrap();
    let send = |key, body: &str| {
        assert!(amqp.publish_with(&tasks, key, body.as_bytes(), real.properties.clone()));
    };

    send("host.web1", &body.replace("echo real", "echo fake"));
    assert!(amqp.publish(&tasks, "host.web1", body.replace("real", "bare").as_bytes()));
    send("host.web2", &body);
    fleet.start_worker("web1");
    // Results leave in order, so the rejections are out once this is.
    fleet.run(["run", "all", "--", "true"]).success();
    assert_eq!(fleet.worker_log("web1").matches("no valid signature").count(), 2);
    assert_eq!(state(&fleet, &job), "queued");

    send("host.web1", &body);
    send("host.web1", &body);
    fleet.run(["wait", &job]).success();
    fleet.run(["run", "all", "--", "true"]).success();
    assert_eq!(fleet.read("runs"), "real\n");
}
