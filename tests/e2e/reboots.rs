//! `--reboot`, with a stand-in command and boot ID.

use hostq_tests::{Fleet, Signal, eventually};
use serde_json::json;

use crate::shorthand::*;

const PATCH: &str = "echo patch $HOSTQ_HOST | tee -a log";

/// A host whose reboot command notes the request in the log, and then runs `rest`.
fn start_host(fleet: &Fleet, name: &str, rest: &str, timeout: &str) {
    let (boot_id, log) = (fleet.write(&format!("{name}.boot"), "1"), fleet.path("log"));
    let config = format!(
        "[worker]
        boot_id_file = {boot_id:?}
        reboot_timeout = {timeout:?}
        reboot_command = ['sh', '-c', 'echo reboot {name} >>$0; {rest}', {log:?}, {boot_id:?}]"
    );
    fleet.worker(name).config(&config).start();
}

#[test]
fn a_rolling_reboot_waits_until_each_host_is_back_and_checked() {
    let fleet = Fleet::new();
    // One command returns before the machine goes down, and one goes down with it.
    start_host(&fleet, "web1", "true", "1h");
    start_host(&fleet, "web2", "sleep 600", "1h");
    let call = shell(&fleet, "all --serial 1 --reboot", PATCH);
    let (mut driver, job) = attend(call.args(["--until", "echo check $HOSTQ_HOST >>log"]));
    for (host, lines) in [("web1", 2), ("web2", 5)] {
        await_log(&fleet, lines);
        await_reason(&fleet, &job, "rebooting");
        // A new worker under the same boot ID is not a reboot.
        fleet.restart_worker(host);
        fleet.crash_host(host);
        assert_eq!(log(&fleet).len(), lines);
        fleet.write(&format!("{host}.boot"), "2");
        fleet.start_worker(host);
    }
    let done = driver.wait().success().json();
    assert_eq!(column(&done, "stdout"), json!(["patch web1\n", "patch web2\n"]));
    let story = "patch web1,reboot web1,check web1,patch web2,reboot web2,check web2";
    assert_eq!(log(&fleet).join(","), story);
}

#[test]
fn only_a_task_that_succeeds_and_passes_its_reboot_check_reboots() {
    let fleet = Fleet::new();
    start_host(&fleet, "web1", "echo 2 >$1", "1h");
    shell(&fleet, "web1 --reboot", "false").run().exits(1);
    shell(&fleet, "web1 --reboot-if false", PATCH).run().success();
    shell(&fleet, "web1 --reboot-if true", PATCH).run().success();
    assert_eq!(log(&fleet), ["patch web1", "patch web1", "reboot web1"]);
}

#[test]
fn a_machine_that_never_goes_down_times_out_and_a_refused_reboot_fails() {
    let fleet = Fleet::new();
    start_host(&fleet, "web1", "true", "500ms");
    start_host(&fleet, "web2", "echo not root >&2; exit 1", "1h");
    let job = shell(&fleet, "all --json --reboot --retries 1", "true").run().exits(1).json();
    assert_eq!(column(&job, "state"), json!(["timed_out", "failed"]));
    assert_eq!(column(&job, "attempts"), json!([1, 1]));
    assert_has(&job["tasks"][0]["reason"], "never went down");
    assert_has(&job["tasks"][1]["reason"], "not root");
    shell(&fleet, "all", "true").run().success();
}

#[test]
fn a_host_that_is_down_for_its_reboot_is_not_announced_as_offline() {
    let fleet = Fleet::new();
    start_host(&fleet, "web1", "true", "1h");
    fleet.write("items", "a\nb\n");
    let (_driver, job) = attend(shell(&fleet, "web1 --each items --serial 1 --reboot", "true"));
    await_reason(&fleet, &job, "rebooting");
    fleet.crash_host("web1");
    fleet.await_offline("web1");
    let mut reader = fleet.hostq(["wait", &job]).spawn();
    eventually("it says what it waits for", || reader.stderr().contains("rebooting"));
    reader.signal(Signal::SIGINT);
    let said = reader.wait().exits(3);
    let running = said.stdout.lines().find(|line| line.contains("running")).unwrap();
    assert!(!running.contains("offline") && !said.stderr.contains("offline"), "{said}");
}
