//! Aiming a job: narrowed targets, dry runs and waves; and patching a drained host.

use hostq_producer::{Amount, Job, Timestamp};
use hostq_tests::{Fleet, Output, Signal, eventually};
use serde_json::{Value, json};

use crate::{
    library::{client, soon},
    pools::join,
    scene::{Held, assert_ends, outcome, standing},
    shorthand::*,
};

/// Runs hostq. `words` has its arguments, with spaces between.
fn hostq(fleet: &Fleet, words: &str) -> Output {
    fleet.run(words.split(' '))
}

fn host(fleet: &Fleet, name: &str) -> Value {
    fleet.run(["hosts", name, "--json"]).success().json()
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap_or_else(|| panic!("{value} is no time")).parse().unwrap()
}

fn drain(fleet: &Fleet, target: &str) {
    fleet.run(["hosts", "drain", target, "--wait"]).success();
}

fn stop(fleet: &Fleet, name: &str) {
    fleet.stop_worker(name);
    fleet.await_offline(name);
}

#[test]
fn an_ampersand_narrows_a_target_for_every_verb() {
    let fleet = Fleet::new();
    join(&fleet, "web1", "--label role=web --label dc=a");
    join(&fleet, "web2", "--label role=web --label dc=b");
    join(&fleet, "db1", "--label role=db --label dc=a");
    for target in ["role=web,&dc=a", "&dc=a,web*", "&role=web,!web2"] {
        let job = shell(&fleet, &format!("{target} --json"), "true").run().success().json();
        assert_eq!(column(&job, "host"), json!(["web1"]), "{target}");
        assert_eq!(host(&fleet, target)["host"], "web1");
    }
    assert_eq!(hostq(&fleet, "hosts drain dc=a,&db*").success().line(), "asked db1 to drain");
    let none = shell(&fleet, "role=db,&dc=b", "true").run().exits(4);
    none.says(r#"no host matches both "&dc=b" and the rest"#).says("nothing was submitted");
    shell(&fleet, "all,&", "true").run().exits(2).says("is not a term");
}

#[test]
fn excluding_a_forgotten_host_is_a_warning_and_an_unknown_one_an_error() {
    let fleet = Fleet::with_workers(&["web1"]);
    join(&fleet, "old-db", "--label role=db");
    stop(&fleet, "old-db");
    hostq(&fleet, "hosts forget old-db").success();
    for target in ["all,!old-db", "!old-*", "web1,!role=db"] {
        let done = shell(&fleet, &format!("{target} --json"), "true").run().success();
        assert_eq!(done.stderr.matches("was forgotten").count(), 1, "{done}");
        assert_eq!(column(&done.json(), "host"), json!(["web1"]));
    }
    hostq(&fleet, "hosts all,!old-db").success().says("was forgotten");
    shell(&fleet, "all,!old-bd", "true").run().exits(4).says("no host matches");
    shell(&fleet, "web1,old-db", "true").run().exits(4).says("was forgotten");

    fleet.start_worker("old-db");
    let back = hostq(&fleet, "hosts all,!old-db --json").success();
    assert!(back.json()["host"] == "web1" && back.stderr.is_empty(), "{back}");
}

#[test]
fn a_dry_run_shows_the_hosts_the_waves_and_the_work_and_sends_nothing() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    join(&fleet, "web3", "--pool p");
    drain(&fleet, "web2");
    stop(&fleet, "web3");
    fleet.write("items", "a\nb\nc\nd\n");
    let dry = |words: &str| {
        let call =
            shell(&fleet, &format!("{words} --dry-run --secret-env TOKEN"), "echo \x1b >>log");
        let done = call.env("TOKEN", "hunter2").env_remove("HOSTQ_KEY").run().success();
        assert!(!done.to_string().contains("hunter2") && !done.stdout.contains('\x1b'), "{done}");
        done
    };
    let words = "all --each items --serial 1,25%";
    let text = dry(words).stdout;
    let expected = "3 hosts:\n  web1\n  web2  drained\n  web3  offline\n12 tasks\n  in 5 waves: 1, 3 (3 times), 2\n";
    assert!(
        text.starts_with(expected) && text.contains("shell: echo") && text.contains("TOKEN"),
        "{text}"
    );

    let found = dry(&format!("{words} --json")).json();
    assert_eq!(found["hosts"], json!(["web1", "web2", "web3"]));
    assert_eq!((&found["offline"], &found["drained"]), (&json!(["web3"]), &json!(["web2"])));
    assert_eq!((&found["tasks"], &found["waves"]), (&json!(12), &json!([1, 3, 3, 3, 2])));
    assert_eq!(found["work"]["secret_env"], json!(["TOKEN"]));
    let found = dry(&format!("{words} --json --skip-offline --even-if-drained")).json();
    assert_eq!((&found["skipped"], &found["waves"]), (&json!(4), &json!([1, 3, 3, 1])));
    let found = dry("pool:p --json --serial 2").json();
    assert_eq!(json!([found["pool"], found["hosts"], found["window"]]), json!(["p", ["web3"], 2]));
    // A temporary worker could not start without a key.
    assert_eq!(dry("localhost --json").json()["hosts"], json!(["localhost"]));

    assert_eq!(
        (hostq(&fleet, "jobs --json").success().stdout, fleet.read("log")),
        Default::default()
    );
    let waiting = fleet.amqp().queue(&format!("{}.host.web3", fleet.namespace()));
    assert_eq!(waiting.unwrap().messages, 0);
}

#[test]
fn a_dry_run_refuses_what_a_submit_refuses() {
    let fleet = Fleet::with_workers(&["web1"]);
    let earlier = detach(&fleet, "web1", "true");
    for (words, code) in [
        ("wbe1", 4),
        ("pool:none", 4),
        ("localhost -d --serial 1,2", 2),
        ("web1 --serial 1,0", 2),
        ("web1 --serial 1,", 2),
        ("web1 --start-within 999d", 2),
        ("web1 --secret-env UNSET", 2),
        ("pool:none --even-if-drained", 2),
        (&format!("web1 --id {earlier}"), 2),
    ] {
        let real = shell(&fleet, words, "false").run().exits(code);
        let dry = shell(&fleet, words, "false").arg("--dry-run").run().exits(code);
        assert!(
            code == 2 && real.stderr.contains("--help") || dry.stderr == real.stderr,
            "{dry}{real}"
        );
    }
    let repeat = shell(&fleet, &format!("web1 --id {earlier} --dry-run --json"), "true");
    assert_eq!(repeat.run().success().json()["already_submitted"], true);
}

#[test]
fn a_wave_starts_when_the_one_before_has_ended_after_a_resume_too() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("items", "a\nb\nc\nd\ne\nf\n");
    let (mut driver, job) = attend(shell(&fleet, "web1 --each items --serial 1,34%", GATED));
    await_states(&fleet, &job, &["running", "held", "held", "held", "held", "held"]);
    fleet.write("go.a", "");
    await_states(&fleet, &job, &["succeeded", "running", "running", "held", "held", "held"]);
    driver.signal(Signal::SIGKILL);
    driver.wait();

    let (mut driver, _) = attend(fleet.hostq(["resume", &job]));
    fleet.write("go.b", "");
    await_states(&fleet, &job, &["succeeded", "succeeded", "running", "held", "held", "held"]);
    fleet.write("go.c", "");
    await_states(
        &fleet,
        &job,
        &["succeeded", "succeeded", "succeeded", "running", "running", "held"],
    );
    fleet.write("go", "");
    assert_in_waves(&driver.wait().success().json(), &[1, 2, 2, 1]);
}

/// No task started before every task of the wave before had ended.
#[track_caller]
pub fn assert_in_waves(job: &Value, sizes: &[usize]) {
    let mut tasks = job["tasks"].as_array().unwrap().iter();
    let mut last_end = Timestamp::MIN;
    for size in sizes {
        let wave: Vec<_> = tasks.by_ref().take(*size).collect();
        assert!(wave.iter().all(|task| time(&task["started_at"]) >= last_end), "{job}");
        last_end = wave.iter().map(|task| time(&task["finished_at"])).max().unwrap();
    }
    assert!(tasks.next().is_none(), "{job}");
}

#[test]
fn a_failed_canary_stops_the_rest_and_the_retry_goes_in_waves_again() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("items", "a\nb\nc\n");
    let text = format!("[ -e mended ] || exit 1; {GATED}");
    let job =
        shell(&fleet, "web1 --json --each items --serial 1,100%", &text).run().exits(1).json();
    assert_eq!(column(&job, "state"), json!(["failed", "skipped", "skipped"]));

    fleet.write("mended", "");
    let (mut driver, retry) = attend(fleet.hostq(["retry", job["job"].as_str().unwrap()]));
    await_states(&fleet, &retry, &["running", "held", "held"]);
    fleet.write("go.a", "");
    await_states(&fleet, &retry, &["succeeded", "running", "running"]);
    fleet.write("go", "");
    driver.wait().success();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_library_has_waves_and_dry_runs_and_an_offline_host_is_no_canary() {
    let fleet = Fleet::with_workers(&["web1", "web2", "web3"]);
    stop(&fleet, "web1");
    let client = client(&fleet).await;
    let job =
        Job::shell("all", "false").waves([Amount::Tasks(1), Amount::Percent(100)]).skip_offline();
    assert_eq!(soon(client.dry_run(job.clone())).await.waves, Some(vec![1, 1]));
    let done = serde_json::to_value(soon(client.run(job)).await).unwrap();
    assert_eq!(column(&done, "state"), json!(["skipped", "failed", "skipped"]));
}

#[test]
fn a_drained_host_is_patched_and_rebooted_while_its_other_tasks_wait() {
    let fleet = Fleet::new();
    let boot_id = fleet.write("boot", "1");
    let config = format!("[worker]\nboot_id_file = {boot_id:?}\nreboot_command = ['true']");
    fleet.worker("web1").config(&config).start();
    drain(&fleet, "web1");
    let waits = detach(&fleet, "web1 --priority 9", "echo ordinary >>log");

    let words = "web1 --even-if-drained --serial 1,2 --skip-offline --retries 1 --retry-delay 10ms --reboot";
    let patch = shell(&fleet, words, "echo patch >>log; [ -e tried ] || ! touch tried");
    let (mut driver, job) = attend(patch.args(["--until", "echo check >>log"]));
    await_reason(&fleet, &job, "rebooting");
    fleet.crash_host("web1");
    fleet.await_offline("web1");
    fleet.write("boot", "2");
    fleet.start_worker("web1");
    let done = driver.wait().success();
    assert!(!done.stderr.contains("drained"), "{done}");
    shell(&fleet, "web1 --even-if-drained --skip-offline", "echo more >>log").run().success();

    assert_ends(&standing(&fleet, &waits), "queued", "drained");
    hostq(&fleet, "hosts enable web1").success();
    wait(&fleet, &waits).success();
    assert_eq!(log(&fleet), ["patch", "patch", "check", "more", "ordinary"]);
}

#[test]
fn a_patch_passes_the_tasks_that_wait_for_its_lock_and_is_not_said_to_wait_for_the_drain() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &["--lock", "apt"]);
    let ordinary = detach(&fleet, "web1 --lock apt", "true");
    let patch = detach(&fleet, "web1 --lock apt --even-if-drained", "true");
    // Both have found the lock taken by the time that a later task has run.
    shell(&fleet, "web1", "true").run().success();
    hostq(&fleet, "hosts drain web1").success();
    await_reason(&fleet, &ordinary, "drained");
    assert_eq!(standing(&fleet, &patch)["reason"], Value::Null);
    stop(&fleet, "web1");
    assert_ends(&standing(&fleet, &patch), "queued", "offline");

    fleet.start_worker("web1");
    held.let_go();
    wait(&fleet, &patch).success();
    assert_ends(&standing(&fleet, &ordinary), "queued", "drained");
}

#[test]
fn a_key_with_limits_may_not_override_a_drain() {
    let fleet = Fleet::new();
    fleet.keygen("limited");
    fleet.write(
        "key.pub",
        format!("{}modules=\"ping\" {}", fleet.read("key.pub"), fleet.read("limited.pub")),
    );
    fleet.start_worker("web1");
    drain(&fleet, "web1");
    let ping = || fleet.hostq("run web1 -d -m ping --even-if-drained".split(' '));
    let job = ping().env("HOSTQ_KEY", "limited").run().success().line();
    assert_ends(&outcome(&fleet, &job), "rejected", "may not override a drain");
    wait(&fleet, &ping().run().success().line()).success();
}

#[test]
fn drain_wait_returns_only_when_every_host_has_said_that_it_is_idle() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let held = Held::start(&fleet, "web1", &[]);
    stop(&fleet, "web2");
    let late = hostq(&fleet, "hosts drain all --wait --for 200ms").exits(3);
    late.says("still busy: web1; offline or not answering: web2");
    hostq(&fleet, "hosts drain web2 --wait --for 0").exits(3);
    hostq(&fleet, "hosts drain all --for 1s").exits(2);

    let mut waiter = fleet.hostq(["hosts", "drain", "all", "--wait"]).spawn();
    eventually("it waits", || waiter.stderr().contains("waiting until"));
    fleet.start_worker("web2");
    drain(&fleet, "web2");
    fleet.restart_worker("web1");
    assert!(!waiter.has_ended());
    held.let_go();
    assert_eq!(waiter.wait().success().line(), "web[1-2] are drained and idle");
    held.assert_is_true(&standing(&fleet, &held.job));
}

#[test]
fn drain_wait_fails_if_the_host_is_enabled_meanwhile() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _held = Held::start(&fleet, "web1", &[]);
    let mut waiter = fleet.hostq(["hosts", "drain", "web1", "--wait"]).spawn();
    eventually("it waits", || waiter.stderr().contains("waiting until"));
    hostq(&fleet, "hosts enable web1").success();
    waiter.wait().exits(1).says("web1 is not drained");
}

#[test]
fn hosts_says_who_drained_a_host_and_when_after_a_restart_too() {
    let fleet = Fleet::new();
    hostq(&fleet, "keygen alice --comment on-call").success();
    fleet.write("key.pub", fleet.read("key.pub") + &fleet.read("alice.pub"));
    fleet.start_worker("web1");
    let before = hostq_shared::wire::now();
    hostq(&fleet, "hosts drain web1 --wait --key alice").success();
    let drained = host(&fleet, "web1");
    assert_eq!(drained["drained_by"]["comment"], "on-call");
    assert_has(&drained["drained_by"]["user"], "@");
    assert_has(&drained["drained_by"]["fingerprint"], "SHA256:");
    assert!(time(&drained["drained_at"]) >= before);

    fleet.kill_worker("web1");
    fleet.await_offline("web1");
    fleet.start_worker("web1");
    for field in ["drained_by", "drained_at"] {
        assert_eq!(host(&fleet, "web1")[field], drained[field]);
    }
    assert!(hostq(&fleet, "hosts").line().contains(r#"(key "on-call", SHA256:"#));
    hostq(&fleet, "hosts enable web1").success();
    eventually("it is nobody's drain", || host(&fleet, "web1")["drained_by"].is_null());
}

#[test]
fn hosts_says_when_an_offline_host_was_last_seen_and_whether_that_is_exact() {
    let fleet = Fleet::with_workers(&["stopped", "killed"]);
    assert_eq!(host(&fleet, "stopped")["last_seen"], Value::Null);
    let before = hostq_shared::wire::now();
    stop(&fleet, "stopped");
    fleet.kill_worker("killed");
    fleet.await_offline("killed");
    let [stopped, killed] = ["stopped", "killed"].map(|name| host(&fleet, name));
    assert!(stopped["stopped"] == true && time(&stopped["last_seen"]) >= before, "{stopped}");
    assert!(killed["stopped"] == false && time(&killed["last_seen"]) <= before, "{killed}");

    for (name, ending) in [("stopped", "when it stopped"), ("killed", "or later")] {
        let line = fleet.run(["hosts", name]).line();
        let cells: Vec<_> = line.split_whitespace().take(7).collect();
        assert_eq!(cells, [name, "offline", env!("CARGO_PKG_VERSION"), "-", "-", "last", "seen"]);
        assert!(line.ends_with(ending), "{line}");
    }
}
