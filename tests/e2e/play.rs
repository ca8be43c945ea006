//! What `hostq play` does that Ansible has no part in: refusals, absent hosts, secrets, the extension.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use hostq_tests::{Call, Fleet, eventually};
use serde_json::{Value, json};

/// A play on every host, with no facts, and with `dir` naming the fleet's folder.
pub fn play(fleet: &Fleet, body: &str) -> Call {
    let indented = body.trim_matches('\n').replace('\n', "\n  ");
    fleet.write("site.yml", format!("- hosts: all\n  gather_facts: false\n  {indented}\n"));
    again(fleet)
}

pub fn again(fleet: &Fleet) -> Call {
    fleet.hostq(["play", "site.yml", "-e"]).arg(format!("dir={}", fleet.dir().display()))
}

fn results(events: &[Value]) -> Vec<&Value> {
    events.iter().filter(|event| event["event"] == "result").collect()
}

#[test]
fn a_mistake_is_found_with_no_broker_and_before_anything_runs() {
    let fleet = Fleet::with_workers(&["web1"]);
    let body =
        "tasks:\n- command: touch {{ dir }}/ran\n- async_status:\n    jid: job.ansible_job_id";
    play(&fleet, body)
        .run()
        .exits(2)
        .says("site.yml:6:12")
        .says("jid: \"{{ job.ansible_job_id }}\"");
    assert!(!fleet.path("ran").exists());
    let check = |body| {
        play(&fleet, body)
            .arg("--syntax-check")
            .env_remove("HOSTQ_URL")
            .env_remove("HOSTQ_KEY")
            .run()
    };
    check(body).exits(2).says("jid: job.ansible_job_id");
    check("tasks: [ping: ]").success();
}

#[test]
fn a_limit_takes_the_ranges_that_reports_print() {
    let fleet = Fleet::new();
    let limited = play(&fleet, "tasks: [debug: ]").args(["-l", "web[10-11,20]", "--json"]);
    fleet.write("hosts", "web[0:20]\n");
    let events = limited.args(["-i", "hosts"]).run().success().json_lines();
    assert_eq!(events[1]["hosts"], json!(["web10", "web11", "web20"]));
}

#[test]
fn a_pattern_that_names_nothing_stops_even_the_plays_before_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write(
        "site.yml",
        "- hosts: web1\n  tasks: [command: 'touch {{ dir }}/ran']\n- hosts: wbe1\n",
    );
    again(&fleet).run().exits(4).says("did you mean `web1`?");
    assert!(!fleet.path("ran").exists());
}

#[test]
fn variables_limits_and_tags_come_from_the_command_line() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--label", "role=web"]).start();
    fleet.start_worker("db1");
    fleet.write("more.yml", "\u{feff}c: [1]\r\n");
    let body = "
vars: [{a: old}, {d: listed}]
tasks:
- {debug: {msg: '{{ [a, b, c, d, group_names] }}'}, tags: show}
- {fail: , tags: 'show, skip'}
- fail:";
    let args = [
        "-e",
        "a='x y'",
        "-e",
        "{\"b\": 2}",
        "-e",
        "@more.yml",
        "-l",
        "role=web",
        "-t",
        "show",
        "--skip-tags",
        "skip",
        "--json",
    ];
    let events = play(&fleet, body).args(args).run().success().json_lines();
    let said: Vec<_> =
        results(&events).iter().map(|r| json!([r["host"], r["result"]["msg"]])).collect();
    assert_eq!(said, [json!(["web1", ["x y", 2, [1], "listed", ["role_web"]]])]);
    assert_eq!(events.last().unwrap()["hosts"]["web1"]["ok"], 1);
}

#[test]
fn hosts_with_the_same_work_share_a_job_that_a_later_run_can_collect() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let body = "tasks: [{shell: 'until [ -e {{ dir }}/go ]; do sleep 0.05; done; echo $HOSTQ_HOST', async: 60, poll: 0}]";
    let events = play(&fleet, body).arg("--json").run().success().json_lines();
    let ids: Vec<_> =
        results(&events).iter().map(|r| r["result"]["ansible_job_id"].as_str().unwrap()).collect();
    assert_eq!(ids[0], ids[1]);
    fleet.run(["status", ids[0]]).exits(3);
    // A delay that was slept out in full would outlast the test.
    let body = "
tasks:
- {async_status: 'jid={{ jid }}', register: early}
- command: touch {{ dir }}/go
- {async_status: 'jid={{ jid }}', register: late, until: late is finished, delay: 600}
- assert: {that: [early is not finished, late.stdout == inventory_hostname, late.rc == 0]}";
    play(&fleet, body).arg("-e").arg(format!("jid={}", ids[0])).run().success();
}

#[test]
fn a_host_that_is_offline_or_unknown_is_reported_and_the_others_go_on() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.stop_worker("web2");
    fleet.await_offline("web2");
    let body = "tasks: [shell: 'echo $HOSTQ_HOST >> {{ dir }}/log']";
    let output = play(&fleet, body).args(["-i", "web1,web2,web3"]).run().exits(1);
    assert!(
        output.stdout.contains("fatal: [web2]: UNREACHABLE!\n    msg: the host is offline"),
        "{}",
        output.stdout
    );
    assert!(output.stdout.contains("no worker is named web3"), "{}", output.stdout);
    fleet.start_worker("web2");
    fleet.run(["run", "web2", "--", "true"]).success();
    assert_eq!(fleet.read("log"), "web1\n");
}

#[test]
fn giving_up_on_a_host_cancels_its_waiting_task() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let body = "
tasks:
- {shell: 'touch {{ dir }}/here; until [ -e {{ dir }}/go ]; do sleep 0.05; done', when: inventory_hostname == 'web1'}
- shell: echo stop $HOSTQ_HOST >> {{ dir }}/log";
    let mut running = play(&fleet, body).args(["--offline-after", "1s", "--json"]).spawn();
    eventually("the play has begun", || fleet.path("here").exists());
    fleet.kill_worker("web2");
    fleet.write("go", "");
    let events = running.wait().exits(1).json_lines();
    let given_up =
        results(&events).into_iter().find(|result| result["status"] == "unreachable").unwrap();
    fleet.start_worker("web2");
    let job = fleet.run(["wait", "--json", given_up["job"].as_str().unwrap()]).exits(1).json();
    assert_eq!(job["tasks"][1]["state"], "cancelled");
    assert_eq!(fleet.read("log"), "stop web1\n");
}

#[test]
fn a_task_outlives_a_restart_of_its_worker() {
    let fleet = Fleet::with_workers(&["web1"]);
    let body = "tasks: [shell: 'echo once >> {{ dir }}/log; until [ -e {{ dir }}/go ]; do sleep 0.05; done']";
    let mut running = play(&fleet, body).spawn();
    eventually("the task has begun", || fleet.path("log").exists());
    fleet.restart_worker("web1");
    fleet.write("go", "");
    running.wait().success();
    assert_eq!(fleet.read("log"), "once\n");
}

#[test]
fn after_a_failure_the_handlers_that_did_not_run_are_named() {
    let fleet = Fleet::with_workers(&["web1"]);
    let body = "
tasks:
- {command: 'true', notify: start nginx}
- shell: printf 'a\\033[2J\\nok [web9]\\n' >&2; exit 3
handlers: [{name: start nginx, command: 'true'}]";
    let stdout = play(&fleet, body).run().exits(1).stdout;
    assert!(stdout.contains("HANDLER NOT RUN [start nginx] on web1"), "{stdout}");
    assert!(stdout.contains("    rc: 3\n    stderr: a\\x1b[2J\n        ok [web9]\n"), "{stdout}");
}

#[test]
fn what_no_log_hides_is_in_no_output_and_no_history() {
    let fleet = Fleet::with_workers(&["web1"]);
    let body = "
tasks:
- {shell: 'echo {{ item }}; exit 1', with_lines: 'echo sw''''ordfish', no_log: true, register: out, ignore_errors: true}
- assert: {that: 'out.results[0].stdout | length == 9'}";
    let (amqp, copy) = (fleet.amqp(), format!("{}.copy", fleet.namespace()));
    amqp.declare_queue(&copy, "classic");
    amqp.bind(&copy, &format!("{}.results", fleet.namespace()), "#");
    let output =
        play(&fleet, body).args(["--json", "-v", "-e", "unused=swordfish"]).run().success();
    assert!(!format!("{}{}", output.stdout, output.stderr).contains("swordfish"));
    let messages = std::iter::from_fn(|| amqp.take(&copy));
    let kept: String =
        messages.map(|message| String::from_utf8_lossy(&message.data).into_owned()).collect();
    assert!(kept.contains("exit_code"), "{kept}");
    assert!(!kept.contains("swordfish"), "{kept}");
}

#[test]
fn a_hosts_facts_cannot_move_its_tasks_to_the_submitter() {
    let fleet = Fleet::new();
    let module = fleet.write("modules/claim", "#!/bin/sh\necho '{\"ansible_facts\": {\"ansible_connection\": \"local\", \"x\": \"{{ 1 }}\"}}'\n");
    fleet.command("chmod").arg("+x").arg(&module).run().success();
    let config = format!("[worker]\nmodule_dir = {:?}\n", module.parent().unwrap());
    fleet.worker("web1").config(&config).start();
    let body = "tasks:\n- claim:\n- {shell: echo $HOSTQ_HOST, register: at}\n- assert: {that: [at.stdout == 'web1', x | length == 7]}";
    play(&fleet, body).run().success();
}

#[test]
fn become_runs_a_task_as_another_user_or_says_why_not() {
    let fleet = Fleet::with_workers(&["web1"]);
    let body = "become: true\nbecome_user: nobody\ntasks:\n- {command: id -un, register: id, failed_when: id.stdout != 'nobody'}";
    let output = play(&fleet, body).run();
    if nix::unistd::geteuid().is_root() {
        output.success();
    } else {
        assert!(output.exits(1).stdout.contains("nobody"));
    }
}

#[test]
fn reboot_waits_until_the_host_is_back_under_a_new_boot_id() {
    let fleet = Fleet::new();
    let (boot, asked) = (fleet.write("boot", "first"), fleet.path("asked"));
    let config =
        format!("[worker]\nboot_id_file = {boot:?}\nreboot_command = ['touch', {asked:?}]\n");
    fleet.worker("web1").config(&config).start();
    let body = "tasks:\n- {reboot: {test_command: 'true'}, register: down}\n- assert: {that: down.rebooted}";
    let mut running = play(&fleet, body).args(["--offline-after", "1ms"]).spawn();
    eventually("the reboot is asked for", || asked.exists());
    fleet.crash_host("web1");
    eventually("the play waits for the host", || running.stderr().contains("the host is offline"));
    fleet.write("boot", "second");
    fleet.start_worker("web1");
    running.wait().success();
}

fn start_vms(fleet: &Fleet, backups: Option<&str>) -> Call {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/vms");
    fleet.command("cp").arg("-R").arg(example).arg("vms").run().success();
    backups.map(|list| fleet.write("vms/backups", list));
    fleet.hostq(["play", "vms/vms.yml", "-e", "pause=0"]).env("CLOUD_STATE", fleet.dir())
}

fn came_up(vm: &str) -> String {
    format!("start {vm}\n{vm} is BUILD\n{vm} is BUILD\n{vm} is ACTIVE\n")
}

#[test]
fn the_vm_example_starts_each_vm_only_after_the_last_is_active() {
    let fleet = Fleet::new();
    start_vms(&fleet, None).run().success();
    assert_eq!(
        fleet.read("log"),
        ["master-1", "master-2", "backup-1", "backup-2"].map(came_up).concat()
    );
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/playbooks.md");
    let docs = std::fs::read_to_string(docs).unwrap();
    assert!(docs.contains(&fleet.read("vms/vms.yml")), "the docs show another playbook");
}

#[test]
fn the_vm_example_stops_at_a_vm_that_never_comes_up() {
    let fleet = Fleet::new();
    start_vms(&fleet, Some("broken\r\nbackup-2\r\n")).run().exits(1);
    let stuck = format!("start broken\n{}", "broken is BUILD\n".repeat(6));
    assert_eq!(fleet.read("log"), came_up("master-1") + &came_up("master-2") + &stuck);
}

#[test]
fn throttle_holds_under_the_free_strategy() {
    let fleet = Fleet::with_workers(&["web1", "web2", "web3"]);
    let alone = "mkdir {{ dir }}/turn && sleep 0.2 && rmdir {{ dir }}/turn";
    play(&fleet, &format!("strategy: free\ntasks: [{{shell: '{alone}', throttle: 1}}]"))
        .run()
        .success();
}

#[test]
fn check_mode_does_not_run_a_workers_own_module() {
    let fleet = Fleet::new();
    let module =
        fleet.write("modules/deploy", format!("#!/bin/sh\ntouch {:?}\n", fleet.path("ran")));
    fs::set_permissions(module, Permissions::from_mode(0o755)).unwrap();
    fleet
        .worker("web1")
        .config(&format!("worker.module_dir = {:?}", fleet.path("modules")))
        .start();
    let output = play(&fleet, "tasks: [{deploy: , check_mode: true}]").run().exits(1);
    assert!(output.stdout.contains("no check mode") && !fleet.path("ran").exists());
}

#[test]
fn an_output_that_lost_its_middle_fails_its_task_and_leaves_the_host_reachable() {
    let fleet = Fleet::new();
    fleet.worker("web1").config("worker.output_cap = '1MiB'").start();
    let body = "
tasks:
- {shell: yes | head -c 3000000, register: large, ignore_errors: true}
- assert: {that: [large is failed, \"'lost its middle' in large.msg\"]}";
    play(&fleet, body).run().success();
}

#[test]
fn stray_files_among_the_variables_are_passed_over_and_a_needed_one_is_not() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("group_vars/README.md", "These are: the: variables.");
    fleet.write("group_vars/prod/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n00");
    fleet.write("group_vars/all/main.yml", "a: new");
    fleet.write("group_vars/all/main.yml.bak", "a: old");
    fleet.write("group_vars/all/more/b.yml", "b: nested");
    let body = "tasks: [assert: {that: \"[a, b] == ['new', 'nested']\"}]";
    play(&fleet, body).args(["-i", "web1,"]).run().success().says("vault");
    fleet.write("prod.ini", "[prod]\nweb1\n");
    again(&fleet).args(["-i", "prod.ini"]).run().exits(2).says("vault");
}

#[test]
fn odd_input_ends_in_an_error_and_not_in_a_hang() {
    let fleet = Fleet::with_workers(&["web1"]);
    play(&fleet, "tasks: [ping: ]").args(["-l", ""]).run().exits(4).says("is empty");
    let huge =
        "tasks: [debug: {msg: \"{% for i in range(9999) %}{{ 'x' * 9999999 }}{% endfor %}\"}]";
    let endless = "
tasks: [{debug: , changed_when: true, notify: me}]
handlers:
- {name: me, debug: , changed_when: true, notify: me, loop: [1], loop_control: {flush_handlers: true}}";
    for (body, why) in [
        ("serial: nan\ntasks: [ping: ]", "cannot be `nan`"),
        (huge, "16 MiB"),
        (endless, "without end"),
    ] {
        let output = play(&fleet, body).run().exits(1);
        assert!(format!("{}{}", output.stdout, output.stderr).contains(why), "{body}");
    }
}
