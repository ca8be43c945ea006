//! `hostq sandbox`.

use std::fs::{self, File};
use std::io::Write;

use hostq_tests::{Background, Call, Fleet, Signal, eventually, is_running};
use nix::pty::openpty;
use nix::unistd::ttyname;

/// A fleet that lends only its folder and variables. Nothing listens at its address.
fn outside() -> Fleet {
    let fleet = Fleet::at("amqp://127.0.0.1:1");
    fs::create_dir(fleet.path("tmp")).unwrap();
    fleet
}

/// Lets the sandbox find RabbitMQ as this process does, and keeps its files where we can look.
fn confined(fleet: &Fleet, call: Call) -> Call {
    let places = ["HOME", "XDG_CACHE_HOME", "HOSTQ_RABBITMQ"];
    let inherited = places.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    inherited
        .fold(call, |call, (name, value)| call.env(name, value))
        .env("TMPDIR", fleet.path("tmp"))
}

fn sandbox(fleet: &Fleet, hosts: &str, script: &str) -> Call {
    confined(fleet, fleet.hostq(["sandbox", "--hosts", hosts, "--", "sh", "-c", script]))
}

/// Takes the handle, because dropping it would kill the evidence.
fn assert_nothing_left(fleet: &Fleet, _still_held: &Background) {
    let tmp = fleet.path("tmp");
    assert_eq!(fs::read_dir(&tmp).unwrap().count(), 0);
    for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        let about = ["cmdline", "environ"]
            .map(|file| fs::read(process.join(file)).unwrap_or_default())
            .concat();
        let about = String::from_utf8_lossy(&about);
        assert!(
            !about.contains(&format!("{}/hostq-sandbox-", tmp.display())),
            "{process:?} is left: {about}"
        );
    }
}

#[test]
fn stdout_and_the_exit_code_are_the_commands_alone() {
    let fleet = outside();
    fleet.write("config/hostq/config.toml", "the user's own settings, which are not even TOML");
    let mut sandbox = sandbox(&fleet, "3", "hostq run all --json -- echo hi; exit 42")
        .env("XDG_CONFIG_HOME", fleet.path("config"))
        .spawn();

    let job = sandbox.wait().exits(42).json();
    let answers: Vec<_> = job["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| [&task["host"], &task["stdout"]])
        .collect();
    assert_eq!(answers, [["host1", "hi\n"], ["host2", "hi\n"], ["host3", "hi\n"]]);
    assert_nothing_left(&fleet, &sandbox);
}

#[test]
fn sigterm_ends_even_a_command_and_a_task_that_ignore_it() {
    let fleet = outside();
    fleet.write(
        "task",
        format!("trap '' TERM; echo $$ >'{}'; exec sleep 600", fleet.path("task.pid").display()),
    );
    let script =
        r#"hostq run host1 -d -- sh "$PWD/task"; trap '' TERM; echo $$ >command.pid; sleep 600"#;
    let mut sandbox = sandbox(&fleet, "1", script).spawn();
    let pids = || ["task.pid", "command.pid"].map(|file| fleet.read(file).trim().parse().ok());
    eventually("both are running", || pids().iter().all(|pid| pid.is_some_and(is_running)));

    sandbox.signal(Signal::SIGTERM);
    sandbox.wait().exits(143);
    assert!(!pids().into_iter().flatten().any(is_running));
    assert_nothing_left(&fleet, &sandbox);
}

#[test]
fn an_interrupt_while_the_broker_starts_leaves_nothing() {
    let fleet = outside();
    let mut sandbox = sandbox(&fleet, "1", "echo ran").spawn();
    eventually("RabbitMQ is starting", || {
        fs::read_dir(fleet.path("tmp"))
            .unwrap()
            .flatten()
            .any(|folder| folder.path().join("rabbitmq1/log").exists())
    });

    sandbox.signal(Signal::SIGINT);
    assert_eq!(sandbox.wait().exits(130).stdout, "");
    assert_nothing_left(&fleet, &sandbox);
}

#[test]
fn ctrl_c_in_the_shell_does_not_end_the_sandbox() {
    let fleet = outside();
    let terminal = openpty(None, None).unwrap();
    let on_terminal = r#"exec setsid --ctty hostq sandbox --hosts 1 <>"$0" >&0 2>&0"#;
    let call = fleet.command("sh").args(["-c", on_terminal]).arg(ttyname(&terminal.slave).unwrap());
    let mut sandbox = confined(&fleet, call).env("SHELL", "/bin/sh").spawn();
    let mut keyboard = File::from(terminal.master);

    // Without job control, the sandbox stays in the foreground and gets the signal too.
    keyboard.write_all(b"set +m\nsh -c 'echo $$ >sleeper; exec sleep 600'\n").unwrap();
    eventually("the shell is busy", || fleet.read("sleeper").ends_with('\n'));
    keyboard.write_all(b"\x03").unwrap();
    eventually("the sleep is interrupted", || {
        !is_running(fleet.read("sleeper").trim().parse().unwrap())
    });
    // Longer than the grace that a signal from elsewhere would start.
    keyboard.write_all(b"\nsleep 4; hostq hosts --json >hosts; exit 7\n").unwrap();

    sandbox.wait().exits(7);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&fleet.read("hosts")).unwrap()["online"],
        true
    );
    assert_nothing_left(&fleet, &sandbox);
}

#[test]
fn a_folder_without_rabbitmq_is_named() {
    let fleet = outside();
    let mut sandbox = sandbox(&fleet, "1", "echo ran").env("HOSTQ_RABBITMQ", fleet.home()).spawn();
    let output = sandbox.wait().says("HOSTQ_RABBITMQ").says("holds no RabbitMQ");
    assert_ne!(output.code, 0);
    assert_nothing_left(&fleet, &sandbox);
}

#[test]
fn a_temporary_folder_that_would_hang_rabbitmq_is_refused() {
    let fleet = outside();
    fs::create_dir(fleet.path("it's")).unwrap();
    let output =
        sandbox(&fleet, "1", "echo ran").env("TMPDIR", fleet.path("it's")).run().says("set TMPDIR");
    assert_ne!(output.code, 0);
}
