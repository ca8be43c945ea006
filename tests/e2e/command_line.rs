//! Settings, keys, refusals and the small verbs.

use std::fs;

use hostq_tests::{Fleet, Relay, Signal, eventually, shared_broker};

use crate::main_job::id_in;

/// Nothing listens there, so a command that gets as far as connecting exits 5.
const NOWHERE: &str = "amqp://ops:hunter2@127.0.0.1:1";

#[test]
fn bad_input_exits_2_with_its_cause_and_needs_no_broker() {
    let fleet = Fleet::at(NOWHERE);
    fleet.write("crlf.sh", "#!/bin/sh\r\ntrue\r\n");
    fleet.write("bom.sh", "\u{feff}#!/bin/sh\ntrue\n");
    fleet.write("blank", "\n \n");
    fleet.write("latin1", b"a\ncaf\xe9\n");
    for (line, cause) in [
        ("run all", "say what to run"),
        ("run all uptime", "a program goes after `--`"),
        ("run all --shell a -- b", "cannot be used with"),
        ("run all --script crlf.sh", "CRLF"),
        ("run all --script bom.sh", "byte order mark"),
        ("run all --script /dev/zero", "limit of 10 MiB"),
        ("run all --stdin /dev/zero -- cat", "limit of 10 MiB"),
        ("run all --each /dev/zero -- true", "limit of 64 KiB"),
        ("run all --each missing -- true", "cannot read missing"),
        ("run all --each blank -- true", "no items"),
        ("run all --each latin1 -- true", "line 2 is not UTF-8"),
        ("run all --each - --stdin - -- true", "only once"),
        ("run all --timeout soon -- true", "not a duration"),
        ("run all --env A -- true", "KEY=VALUE"),
        ("run all --secret-env UNSET -- true", "is not set"),
        ("run all --secret-env A=hunter2 -- true", "a name alone"),
        ("run localhost --serial 1 -d -- true", "leave out -d"),
        ("run all --max-failures 1 -- true", "--serial"),
        ("run all --until-tries 2 -- true", "--until"),
        ("run all --id 17 -- true", "not a job ID"),
        ("run all -m ping -a dta=x", "it takes only data; nothing was submitted"),
        ("run all -a x=1 -- true", "needs a module"),
        ("run pool:a --lock apt -- true", "is a pool; nothing was submitted"),
        ("status item.ansible_job_id", "lacks its {{ }}"),
        ("wait 17", "32 hex digits"),
        ("logs 17", "not a job ID"),
        ("jobs --state faild", "failed"),
        ("hosts --namespace a*", "not a valid namespace"),
        ("hosts --config missing", "cannot use the config file missing"),
        ("hosts --config /dev/zero", "limit of 1 MiB"),
    ] {
        let refusal = fleet.run(line.split(' ')).exits(2).says(cause);
        assert!(refusal.stdout.is_empty() && !refusal.stderr.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_wrong_address_or_password_exits_5_and_says_which() {
    let fleet = Fleet::at(NOWHERE);
    let job = fleet.run(["id"]).line();
    let wrong_password = format!("amqp://ops:hunter2@127.0.0.1:{}", shared_broker().port());
    let verbs =
        ["status", "wait", "logs", "cancel", "retry", "resume"].map(|verb| vec![verb, &job]);
    fleet.write("play.yml", "- hosts: all\n  tasks:\n    - ping:\n");
    let others = ["hosts", "jobs", "run all -- true", "play play.yml", "collect --db store.db"];
    for args in verbs.into_iter().chain(others.map(|line| line.split(' ').collect())) {
        let nowhere = fleet.run(&args).exits(5).says("127.0.0.1:1");
        let refused = fleet.hostq(&args).env("HOSTQ_URL", &wrong_password).run().exits(5);
        assert!(!format!("{nowhere}{}", refused.says("password")).contains("hunter2"));
    }
    assert_eq!(fleet.run(["status", "--json", &job]).exits(5).json()["job"], job);
}

#[test]
fn flags_outrank_variables_and_variables_outrank_the_file() {
    let fleet = Fleet::at("amqp://127.0.0.1:2");
    fleet.write("home/.config/hostq/config.toml", "\u{feff}url = 'amqp://127.0.0.1:3'\r\n");
    fleet.write("xdg/hostq/config.toml", "url = ['amqp://127.0.0.1:4', 'amqp://127.0.0.1:5']");
    fleet.write("named.toml", "url = 'amqp://127.0.0.1:6'");
    let unset = || fleet.hostq(["hosts"]).env("HOSTQ_URL", "");
    for (call, address) in [
        (fleet.hostq(["--url", "amqp://127.0.0.1:1", "hosts"]), "127.0.0.1:1"),
        (fleet.hostq(["hosts"]), "127.0.0.1:2"),
        (unset(), "127.0.0.1:3"),
        (unset().env("XDG_CONFIG_HOME", fleet.path("xdg")), "127.0.0.1:5"),
        (unset().env("HOSTQ_CONFIG", "named.toml"), "127.0.0.1:6"),
        (unset().env("HOSTQ_CONFIG", "missing").args(["--config", "named.toml"]), "127.0.0.1:6"),
    ] {
        call.run().exits(5).says(address);
    }
}

#[test]
fn a_path_in_a_config_file_is_relative_to_that_file() {
    let fleet = Fleet::at(NOWHERE);
    fleet.write("etc/hostq.toml", "key = 'ops.key'");
    let call = fleet.hostq(["run", "all", "--config", "etc/hostq.toml", "--", "true"]);
    call.env_remove("HOSTQ_KEY").run().exits(2).says("etc/ops.key");
}

#[test]
fn only_verbs_that_sign_need_the_key() {
    let fleet = Fleet::with_workers(&["web1"]);
    let job = id_in(&fleet.run(["run", "all", "--", "echo", "hi"]).success().stdout);
    for args in [&["status", &job][..], &["wait", &job], &["logs", &job], &["jobs"], &["hosts"]] {
        fleet.hostq(args).env("HOSTQ_KEY", "missing").run().success();
    }
    let signing: [&[&str]; 5] = [
        &["run", "all", "--", "true"],
        &["cancel", &job],
        &["retry", &job],
        &["resume", &job],
        &["hosts", "drain", "all"],
    ];
    for args in signing {
        fleet.hostq(args).env_remove("HOSTQ_KEY").run().exits(2).says("hostq keygen PATH");
    }
}

#[test]
fn no_log_level_and_no_help_shows_the_password_a_secret_or_the_work() {
    let fleet = Fleet::with_workers(&["web1"]);
    let url = fleet.url();
    let password = url.rsplit_once('@').unwrap().0.rsplit_once(':').unwrap().1;
    let as_numbers = |text: &str| format!("{:?}", text.as_bytes()).replace(['[', ']'], "");
    for line in ["--help", "run --help", "run all --secret-env TOKEN -- true sesame"] {
        let call = fleet.hostq(line.split(' ')).env("RUST_LOG", "trace").env("TOKEN", "swordfish");
        let output = call.run().success();
        for secret in [password, "swordfish", "sesame"] {
            let all = format!("{}{}", output.stdout, output.stderr);
            assert!(!all.contains(secret) && !all.contains(&as_numbers(secret)), "{output}");
        }
    }
}

#[test]
fn ctrl_c_before_the_broker_answers_says_that_nothing_was_submitted() {
    let relay = Relay::to(shared_broker().port());
    relay.silence();
    let fleet = Fleet::at(&shared_broker().url_at(relay.port()));
    let mut run = fleet.hostq(["run", "all", "--", "true"]).spawn();
    eventually("it is connecting", || relay.accepted() > 0);
    run.signal(Signal::SIGINT);
    run.wait().exits(3).says("nothing was submitted");
}

#[test]
fn a_submit_that_breaks_off_prints_its_id_and_can_be_repeated() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.stop_worker("web2");
    fleet.amqp().delete_queue(&format!("{}.host.web2", fleet.namespace()));
    let text = format!("echo >>'{}'", fleet.path("runs").display());
    let broken = fleet.run(["run", "all", "-d", "--shell", &text]).exits(5);
    let job = broken.line();
    broken.says("may have gone out").says(&format!("--id {job}"));

    fleet.start_worker("web2");
    fleet.run(["run", "all", "--id", &job, "--shell", &text]).success();
    assert_eq!(fleet.read("runs").len(), 2);
}

#[test]
fn a_closed_pipe_ends_a_verb_quietly_and_a_full_disk_loudly() {
    let fleet = Fleet::with_workers(&["web1"]);
    let job = id_in(&fleet.run(["run", "all", "--", "seq", "500000"]).success().stdout);
    let shell = |text: &str| fleet.command("bash").args(["-o", "pipefail", "-c", text, &job]).run();

    let cut = shell("hostq logs $0 | head -1").exits(141);
    assert_eq!((cut.stdout.as_str(), cut.stderr.as_str()), ("1\n", ""));
    shell("hostq status $0 >/dev/full").exits(74).says("cannot write to stdout");
    shell("hostq run all -d -- true >/dev/full").exits(74).says("the broker has job");
    shell("hostq run all -- true 2>/dev/full").success();
}

#[test]
fn logs_are_the_exact_bytes_of_one_task_and_prefixed_lines_of_several() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let ran = fleet.run(["run", "all", "--shell", r"printf '\377\033[m\r\n\0end'; echo err >&2"]);
    let job = id_in(&ran.success().stdout);
    let logs = |args: &[&str]| fleet.hostq(["logs", &job]).args(args).run();

    assert_eq!(logs(&["--host", "web2"]).success().stdout_bytes, b"\xff\x1b[m\r\n\0end");
    assert_eq!(logs(&["--stderr"]).success().stdout, "web1 | err\nweb2 | err\n");
    assert!(logs(&[]).success().stdout.ends_with("\r\nweb2 | \0end\n"));
    logs(&["--task", "2"]).exits(4).says("has no task 2");
}

#[test]
fn completions_and_manual_pages_need_no_settings() {
    let fleet = Fleet::at(NOWHERE);
    fleet.write("home/.config/hostq/config.toml", "not TOML");
    let complete = "source <(hostq completions bash); COMP_WORDS=(hostq resu) COMP_CWORD=1; \
        _hostq hostq resu hostq; echo ${COMPREPLY[@]}";
    assert_eq!(fleet.command("bash").args(["-c", complete]).run().success().line(), "resume");
    fleet.run(["man", "pages"]).success();
    assert!(fs::read_to_string(fleet.path("pages/hostq-run.1")).unwrap().contains("Examples"));
}
