//! How a task's process starts, and how it and its descendants end.

use std::{fs, path::Path};

use hostq_tests::{Fleet, eventually, hostq_binary, is_running};
use serde_json::Value;

use crate::scene::{Held, Mounts, assert_ends, executable, fire, outcome, pids_in, run};

/// A child, an orphan in a session of its own that ignores TERM, and a stopped child.
const FAMILY: &str = r#"
    echo so far
    sleep 600 & child=$!
    orphan=$(setsid sh -c 'trap "" TERM; sleep 600 >/dev/null & echo $!')
    sleep 600 & stopped=$!; kill -STOP $stopped
    trap 'echo asked to end; exit 0' TERM
    echo $$ $child $orphan $stopped >$HOSTQ_JOB.pids
    wait
"#;

fn with_short_grace() -> Fleet {
    let fleet = Fleet::new();
    fleet.worker("web1").config("worker.kill_grace = '2s'").start();
    fleet
}

#[track_caller]
fn assert_family_ended(fleet: &Fleet, job: &str, state: &str, reason: &str) {
    let task = outcome(fleet, job);
    assert_ends(&task, state, reason);
    assert_eq!(task["stdout"], "so far\nasked to end\n");
    let family = pids_in(fleet, &format!("{job}.pids"));
    assert_eq!(family.iter().map(|pid| is_running(*pid)).collect::<Vec<_>>(), [false; 4]);
}

fn answer(fleet: &Fleet, args: &[&str]) -> Value {
    fleet.hostq(["run", "web1", "--json"]).args(args).run().json()["tasks"][0].take()
}

#[test]
fn a_time_limit_ends_the_whole_tree_even_with_no_worker() {
    let fleet = with_short_grace();
    let job = fire(&fleet, "web1", &["--timeout", "6s"], FAMILY);
    let family = pids_in(&fleet, &format!("{job}.pids"));
    fleet.kill_worker("web1");
    eventually("all have ended", || !family.iter().any(|pid| is_running(*pid)));
    fleet.start_worker("web1");
    assert_family_ended(&fleet, &job, "timed_out", "time limit of 6s");
}

#[test]
fn a_cancel_ends_the_whole_tree_of_its_task_alone_whether_adopted_or_not() {
    let fleet = with_short_grace();
    let adopted = fire(&fleet, "web1", &[], FAMILY);
    pids_in(&fleet, &format!("{adopted}.pids"));
    fleet.kill_worker("web1");
    fleet.start_worker("web1");
    let (own, bystander) = (fire(&fleet, "web1", &[], FAMILY), Held::start(&fleet, "web1", &[]));
    pids_in(&fleet, &format!("{own}.pids"));
    for job in [&adopted, &own] {
        fleet.run(["cancel", job]).success();
        assert_family_ended(&fleet, job, "cancelled", "on request");
    }
    bystander.let_go();
    bystander.assert_true_answer();
}

#[test]
fn a_cancel_sent_while_the_host_is_offline_wins_and_a_late_task_expires() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--concurrency", "1"]).start();
    let held = Held::start(&fleet, "web1", &[]);
    let in_journal = fire(&fleet, "web1", &[], "echo >>starts");
    held.await_output();
    fleet.stop_worker("web1");
    held.let_go();
    let late = fire(&fleet, "web1", &["--start-within", "1ms"], "echo >>starts");
    let in_queue = fire(&fleet, "web1", &[], "echo >>starts");
    // More than the worker takes in at once, between the task and its cancel.
    let (amqp, tasks) = (fleet.amqp(), format!("{}.tasks", fleet.namespace()));
    (0..100).for_each(|_| assert!(amqp.publish(&tasks, "host.web1", b"{}")));
    for job in [&in_journal, &in_queue] {
        fleet.run(["cancel", job]).success();
    }

    fleet.start_worker("web1");
    for job in [&in_journal, &in_queue] {
        assert_ends(&outcome(&fleet, job), "cancelled", "before it started");
    }
    assert_ends(&outcome(&fleet, &late), "expired", "the host's clock says");
    assert_eq!(fleet.read("starts"), "");
}

#[test]
fn a_task_that_leaves_a_daemon_is_finished_and_the_daemon_writes_on_into_nothing() {
    let fleet = with_short_grace();
    let daemon = "(until [ -e go ]; do sleep 0.1; done
        head -c 30000000 /dev/zero && echo >&2 && echo >wrote; exec sleep 600) &
        echo $! >daemon; echo started";
    let task = run(&fleet, "web1", &[], daemon);
    assert!(task["state"] == "succeeded" && task["stdout"] == "started\n", "{task}");

    // Neither the end of the next task in its slot nor that of the worker concerns it.
    assert_ends(&run(&fleet, "web1", &["--timeout", "1ms"], "sleep 600"), "timed_out", "");
    fleet.stop_worker("web1");
    fleet.write("go", "");
    eventually("the daemon has written", || fleet.read("wrote") == "\n");
    assert!(is_running(pids_in(&fleet, "daemon")[0]));
    assert_eq!(fs::read_dir(fleet.state_dir("web1").join("output")).unwrap().count(), 0);
}

#[test]
fn a_task_starts_clean_whatever_the_worker_inherited() {
    let fleet = Fleet::new();
    let soiled = format!(
        "#!/bin/sh\ntrap '' HUP PIPE USR1 QUIT; umask 077; exec 3</dev/zero 7>leak </dev/zero\n\
         exec env --block-signal=USR2,ALRM TOKEN=secret '{}' \"$@\"\n",
        hostq_binary().display()
    );
    fleet.worker("web1").binary(executable(&fleet, "soiled", &soiled)).start();
    let stdout = |args: &[&str]| answer(&fleet, args)["stdout"].as_str().unwrap().to_owned();

    let variables = stdout(&["--", "env"]);
    let mut names: Vec<_> = variables.lines().filter_map(|line| line.split('=').next()).collect();
    names.sort_unstable();
    assert_eq!(
        names.join(" "),
        "HOME HOSTQ_ATTEMPT HOSTQ_HOST HOSTQ_JOB HOSTQ_TASK LANG LOGNAME PATH SHELL USER"
    );
    assert_eq!(
        stdout(&["--", "grep", "-E", "^(Umask|SigBlk|SigIgn)", "/proc/self/status"]),
        "Umask:\t0022\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"
    );
    // The fourth is the folder that `ls` reads.
    assert_eq!(stdout(&["--", "ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
    assert_eq!(stdout(&["--shell", r#"wc -c; [ "$PWD" = "$HOME" ] && echo home"#]), "0\nhome\n");
}

#[test]
fn another_user_gets_its_own_groups_home_script_and_outputs() {
    assert!(nix::unistd::geteuid().is_root(), "only root can run a task as another user");
    let fleet = Fleet::new();
    fleet.write("passwd", "root:x:0:0::/:/bin/sh\nalice:x:4242:4243::/home/alice:/bin/sh\n");
    fleet.write("group", "root:x:0:\nstaff:x:4243:\nops:x:4244:alice\n");
    let mounts = Mounts::new(
        &fleet,
        "mount -B passwd /etc/passwd; mount -B group /etc/group; mkdir -p homes/alice
         chmod 755 homes homes/alice; mount -B homes /home",
    );
    fleet.worker("web1").binary(&mounts.hostq).start();
    fleet.write("input", "typed\n");
    fleet.write(
        "script",
        "id -u; id -G; echo $USER $HOME; pwd; cat /dev/stdin >/dev/stdout; echo oh >/dev/stderr",
    );
    let task = answer(&fleet, &["--user", "alice", "--script", "script", "--stdin", "input"]);
    assert_eq!(
        task["stdout"], "4242\n4243 4244\nalice /home/alice\n/home/alice\ntyped\n",
        "{task}"
    );
    assert_eq!(task["stderr"], "oh\n");
    assert_ends(&run(&fleet, "web1", &["--user", "alice"], "true"), "failed", "cannot enter");
}

/// The binary and the state directory, which may be under /tmp, get mounts of their own.
fn with_tmp_mounted(fleet: &Fleet, option: &str) -> Mounts {
    let (binary, folder) = (hostq_binary().display(), fleet.dir().display());
    let setup = format!(
        "mount -R /tmp /tmp; mount -B '{binary}' '{binary}'; mount -B '{folder}' '{folder}'
         mount -o remount,bind,noexec '{folder}'; mount -o remount,bind,{option} /tmp"
    );
    Mounts::new(fleet, &setup)
}

#[test]
fn a_script_is_a_real_file_while_it_runs_or_else_stays_in_memory() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("script", r#"cat "$(realpath "$0")" >/dev/null && printf %s "$0""#);
    let task = answer(&fleet, &["--script", "script"]);
    assert_ends(&task, "succeeded", "");
    assert!(!Path::new(task["stdout"].as_str().unwrap()).parent().unwrap().exists());

    fleet.stop_worker("web1");
    let mounts = with_tmp_mounted(&fleet, "ro");
    fleet.worker("web1").binary(&mounts.hostq).start();
    fleet.write("script", "dirname $0");
    assert_eq!(answer(&fleet, &["--script", "script"])["stdout"], "/proc/self/fd\n");
}

#[test]
fn a_script_runs_where_the_state_and_temporary_folders_are_noexec() {
    let fleet = Fleet::new();
    let mounts = with_tmp_mounted(&fleet, "noexec");
    fleet.worker("web1").binary(&mounts.hostq).start();
    for text in ["echo $1", "#!/bin/sh -e\necho $1", "#!/usr/bin/env bash\necho ${1:0}"] {
        fleet.write("script", text);
        assert_eq!(answer(&fleet, &["--script", "script", "--", "hi"])["stdout"], "hi\n", "{text}");
    }
    assert_eq!(answer(&fleet, &["--script", "/bin/echo", "--", "hi"])["stdout"], "hi\n");
}

#[test]
fn what_is_missing_is_named_and_a_death_by_signal_is_told_as_one() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("script", "#!/no/such/perl\n");
    for (args, reason) in [
        (&["--", "no-such-program"][..], r#"the program "no-such-program" was not found"#),
        (&["--cwd", "/no/such", "--", "true"], r#"the folder "/no/such" does not exist"#),
        (&["--user", "no-such-user", "--", "true"], r#"there is no user "no-such-user""#),
        (&["--script", "script"], "/no/such/perl"),
        (&["--", "/etc/passwd"], r#""/etc/passwd": Permission denied"#),
    ] {
        let task = answer(&fleet, args);
        assert_ends(&task, "failed", reason);
        assert!(task["exit_code"].is_null() && task["signal"].is_null(), "{task}");
    }
    // Process 0 is the task's own group, which holds no part of hostq.
    let task = answer(&fleet, &["--shell", "echo last words; kill -KILL 0"]);
    assert_ends(&task, "failed", "killed by signal 9 (SIGKILL)");
    assert!(task["signal"] == 9 && task["exit_code"].is_null(), "{task}");
    assert_eq!(task["stdout"], "last words\n");
}
