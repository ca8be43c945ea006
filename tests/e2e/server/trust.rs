//! The server is no way around the trust files.

use hostq_tests::{Call, Fleet, Output, eventually};
use serde_json::json;

use super::{add_schedule, driven_fleet, schedules, start_trusting_workers};
use crate::{scene::executable, shorthand::*};

/// Adds the key `web` to a trust file, with these limits.
fn trust_web(fleet: &Fleet, file: &str, limits: &str) {
    fleet.write(file, fleet.read(file) + limits + &fleet.read("web.pub"));
}

fn as_web(call: Call) -> Output {
    call.env("HOSTQ_KEY", "web").run()
}

#[test]
fn a_key_limited_to_a_module_gets_no_shell_through_the_server_and_changes_only_its_own() {
    let fleet = Fleet::new();
    start_trusting_workers(&fleet, &[]);
    fleet.keygen("web");
    trust_web(&fleet, "trusted", "modules=\"resize\" ");
    fleet.write("modules/.keep", "");
    executable(&fleet, "modules/resize", "#!/bin/sh\necho '{}'\n");
    fleet.worker("web1").trust(fleet.path("trusted")).args(["--module-dir", "modules"]).start();
    fleet.write("askers", fleet.read("trusted"));
    let _server = fleet.serve("store.db", ["--key", "server", "--trust", "askers"]);

    for (work, why) in [
        ("--shell id", "module \"command\""),
        ("-m ping", "module \"ping\""),
        ("-m resize --until id", "check"),
        ("-m resize --env BASH_ENV=x", "variables"),
        ("-m resize --reboot", "reboot"),
    ] {
        as_web(add_schedule(&fleet, &format!("own web1 {work}"))).exits(2).says(why);
        as_web(fleet.hostq(["run", "web1", "--unique", "k"]).args(work.split(' ')))
            .exits(2)
            .says(why);
    }
    as_web(add_schedule(&fleet, "own web1 -m resize")).success();
    wait(&fleet, &as_web(fleet.hostq(["schedule", "run", "own"])).success().line()).success();

    add_schedule(&fleet, "others web1 -- id").run().success();
    as_web(add_schedule(&fleet, "others web1 -m resize")).exits(2).says("only its own");
    for change in ["run", "pause", "remove"] {
        as_web(fleet.hostq(["schedule", change, "others"])).exits(2).says("only its own");
    }
    let rollout = detach(&fleet, "web1 --serial 1 --approval --start-at 2100-01-01", "id");
    as_web(fleet.hostq(["approve", &rollout])).exits(2).says("only its own");
    fleet.run(["schedule", "remove", "own"]).success();

    // The host has the last word, though the server now allows the key everything.
    fleet.write("askers", fleet.read("web.pub"));
    as_web(add_schedule(&fleet, "sly web1 -- id")).success();
    let job = as_web(fleet.hostq(["schedule", "run", "sly"])).success().line();
    assert_has(&wait(&fleet, &job).exits(1).json()["tasks"][0]["reason"], "module \"command\"");
}

#[test]
fn a_key_gains_no_host_through_the_server_and_can_cancel_its_own_job_there() {
    let fleet = Fleet::new();
    start_trusting_workers(&fleet, &["db1"]);
    fleet.keygen("web");
    fleet.write("with-web", fleet.read("trusted"));
    trust_web(&fleet, "with-web", "modules=\"command\" ");
    fleet.worker("web1").trust(fleet.path("with-web")).start();
    let _server = fleet.serve("store.db", ["--key", "server", "--trust", "with-web"]);

    let add = add_schedule(&fleet, "s all --cwd").arg(fleet.dir()).args(["--shell", GATED]);
    as_web(add).success();
    let scheduled = as_web(fleet.hostq(["schedule", "run", "s"])).success().line();
    let held = as_web(shell(&fleet, "all -d --unique k", GATED)).success().line();
    for job in [scheduled, held] {
        await_states(&fleet, &job, &["rejected", "running"]);
        await_reason(&fleet, &job, "not in the worker's trust file");
        as_web(fleet.hostq(["cancel", &job])).success();
        await_states(&fleet, &job, &["rejected", "cancelled"]);
    }
    assert!(!fleet.read("log").contains("db1"));
}

#[test]
fn a_removed_keys_schedules_rollouts_and_waiting_jobs_stop() {
    let fleet = Fleet::new();
    start_trusting_workers(&fleet, &["web1", "web2"]);
    fleet.write("askers", fleet.read("key.pub"));
    let _server = fleet.serve("store.db", ["--key", "server", "--trust", "askers"]);
    fleet.run(["schedule", "add", "s", "--cron", "* * * * * *", "web1", "-m", "ping"]).success();
    let rollout = detach(&fleet, "all --serial 1", GATED);
    let child = detach(&fleet, &format!("web1 --after-any {rollout}"), "echo child >>log");
    await_log(&fleet, 1);

    fleet.write("askers", "");
    await_states(&fleet, &rollout, &["running", "skipped"]);
    fleet.write("go", "");
    let why = "not in the server's trust file";
    assert_has(&wait(&fleet, &child).exits(1).json()["tasks"][0]["reason"], why);
    eventually("its runs are skipped", || {
        schedules(&fleet)[0]["runs"][0]["reason"].to_string().contains(why)
    });
    add_schedule(&fleet, "t web1 -m ping").run().exits(2).says(why);
    assert_eq!(log(&fleet), ["web1"]);
}

#[test]
fn an_old_or_altered_request_that_is_published_again_revives_nothing() {
    let (fleet, server) = driven_fleet(&["web1"]);
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let (copies, replies) = (format!("{namespace}.copies"), format!("{namespace}.replies"));
    amqp.declare_queue(&copies, "quorum");
    amqp.bind(&copies, &replies, "server");
    add_schedule(&fleet, "s web1 -- echo real").run().success();
    wait(&fleet, &fleet.run(["schedule", "run", "s"]).success().line()).success();
    wait(&fleet, &detach(&fleet, "pool:p --unique k", "echo once >>log")).success();
    let requests = Vec::from_iter(std::iter::from_fn(|| amqp.take(&copies)));
    assert!(requests.len() >= 3);
    fleet.run(["schedule", "remove", "s"]).success();
    drop(server);
    let _server = super::with_own_key(&fleet, "store.db");

    for request in requests {
        let body = String::from_utf8(request.data).unwrap();
        for body in [body.replace("\"s\"", "\"t\""), body] {
            assert!(amqp.publish_with(
                &replies,
                "server",
                body.as_bytes(),
                request.properties.clone()
            ));
        }
    }
    // The server takes requests in order, so it has dealt with those once this has run.
    shell(&fleet, "pool:p --unique k", "echo last >>log").run().success();
    assert_eq!((schedules(&fleet).len(), fleet.run(["jobs", "--json"]).json_lines().len()), (0, 3));
    assert_eq!(log(&fleet), ["once", "last"]);
}

#[test]
fn secrets_that_wait_are_encrypted_in_the_store_and_in_no_history() {
    let (fleet, server) = driven_fleet(&["web1"]);
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let copies = format!("{namespace}.copies");
    amqp.declare_queue(&copies, "quorum");
    amqp.bind(&copies, &format!("{namespace}.results"), "#");
    let with_secret = |call: Call| {
        let call = call.args(["--secret-env", "S", "--shell", "printf %s $S | wc -c"]);
        call.env("S", "hunter2hunter2").run().success().stdout
    };
    let parent = detach(&fleet, "web1", GATED);
    let child = with_secret(fleet.hostq(["run", "web1", "-d", "--after", &parent]));
    with_secret(add_schedule(&fleet, "s web1"));
    let stored = fleet.read("store.db") + &fleet.read("store.db-wal") + &server.process.stderr();
    assert!(stored.contains("wc -c") && !stored.contains("hunter2"));

    drop(server);
    let _server = super::with_own_key(&fleet, "store.db");
    fleet.write("go", "");
    for job in [child, fleet.run(["schedule", "run", "s"]).success().line()] {
        assert_eq!(column(&wait(&fleet, job.trim()).success().json(), "stdout"), json!(["14\n"]));
    }
    let history = std::iter::from_fn(|| amqp.take(&copies)).flat_map(|message| message.data);
    let history = String::from_utf8(history.collect()).unwrap();
    assert!(history.contains("wc -c") && !history.contains("hunter2"));
}
