//! A worker's own shortage or damage is never a task's result.

use std::fs;

use hostq_tests::{Fleet, eventually, hostq_binary, is_running};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::json;

use crate::{
    pools::join,
    scene::{Held, assert_ends, executable, outcome, pids_in, standing},
    shorthand::*,
};

#[track_caller]
fn await_problem(fleet: &Fleet, host: &str, part: &str) {
    eventually(&format!("{host} says {part:?}"), || {
        fleet.run(["hosts", host, "--json"]).json()["problem"].to_string().contains(part)
    });
}

#[track_caller]
fn await_recovery(fleet: &Fleet, host: &str) {
    await_problem(fleet, host, "null");
}

fn limit_descriptors(fleet: &Fleet, host: &str, limit: u32) {
    let args = [format!("--pid={}", fleet.worker_pid(host)), format!("--nofile={limit}:")];
    fleet.command("prlimit").args(args).run().success();
}

/// Starts a worker whose clock is off by what the file `skew` says, such as `+2d`.
fn start_with_skew(fleet: &Fleet, host: &str, skew: &str, options: &[&str]) {
    let (skew, hostq) = (fleet.write("skew", skew), hostq_binary());
    let script = format!(
        "#!/bin/sh
        export LD_PRELOAD=$(faketime -m -f +0 printenv LD_PRELOAD) FAKETIME_TIMESTAMP_FILE={skew:?}
        FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 exec {hostq:?} \"$@\""
    );
    fleet.worker(host).binary(executable(fleet, "skewed", &script)).args(options).start();
}

#[test]
fn a_worker_whose_state_directory_is_removed_fails_no_task_and_puts_it_back() {
    let fleet = Fleet::new();
    join(&fleet, "damaged", "--pool p");
    join(&fleet, "sound", "--pool p");
    let held = Held::start(&fleet, "damaged", &["--lock", "one"]);
    let waiting = detach(&fleet, "damaged --lock one", "echo waited >>log");
    shell(&fleet, "damaged", "true").run().success();

    fs::remove_dir_all(fleet.state_dir("damaged")).unwrap();
    fleet.write("items", "x\n".repeat(50));
    shell(&fleet, "pool:p --each items", "true").run().success();
    shell(&fleet, "damaged", "true").run().success();
    assert!(fleet.worker_log("damaged").contains("taking no work: its state directory"));

    // The next worker finds all that this one knew, except how the running task ends.
    fleet.kill_worker("damaged");
    fleet.start_worker("damaged");
    assert_ends(&outcome(&fleet, &held.job), "lost", "unknown");
    assert_ends(&outcome(&fleet, &waiting), "succeeded", "");
    assert_eq!((held.starts(), log(&fleet).len()), (1, 1));
}

#[test]
fn a_worker_that_is_out_of_descriptors_says_so_and_runs_its_tasks_later() {
    let fleet = Fleet::new();
    join(&fleet, "short", "--pool p");
    eventually("it is connected", || fleet.worker_log("short").contains("is connected"));
    limit_descriptors(&fleet, "short", 3);
    let jobs = ["short", "pool:p"].map(|target| detach(&fleet, target, "echo $HOSTQ_HOST >>log"));
    await_problem(&fleet, "short", "Too many open files");
    assert_eq!(standing(&fleet, &jobs[0])["state"], "queued");

    join(&fleet, "sound", "--pool p");
    wait(&fleet, &jobs[1]).success();
    limit_descriptors(&fleet, "short", 1024);
    assert_eq!(column(&wait(&fleet, &jobs[0]).success().json(), "attempts"), json!([1]));
    assert_eq!(log(&fleet), ["sound", "short"]);
    await_recovery(&fleet, "short");
}

#[test]
fn a_worker_that_cannot_read_its_trust_file_or_modules_rejects_nothing() {
    let fleet = Fleet::new();
    fs::create_dir(fleet.path("modules")).unwrap();
    executable(&fleet, "modules/one", "#!/bin/sh\necho 1");
    join(&fleet, "web1", "--pool p --module-dir modules");
    for (file, problem) in [("key.pub", "its trust file"), ("modules", "its module directory")] {
        // A link to itself cannot be read, even by root.
        let [file, aside] = [file, "aside"].map(|name| fleet.path(name));
        std::os::unix::fs::symlink(&file, &aside).unwrap();
        let swap =
            || renameat2(AT_FDCWD, &file, AT_FDCWD, &aside, RenameFlags::RENAME_EXCHANGE).unwrap();
        swap();
        let submit = |target| fleet.run(["run", target, "-d", "-m", "one"]).success().line();
        let jobs = ["web1", "pool:p"].map(submit);
        await_problem(&fleet, "web1", problem);
        swap();
        fs::remove_file(aside).unwrap();
        fleet.hostq(["wait"]).args(jobs).run().success();
        await_recovery(&fleet, "web1");
    }
}

#[test]
fn a_pool_worker_whose_clock_is_ahead_expires_nothing_and_works_once_it_is_set() {
    let fleet = Fleet::new();
    start_with_skew(&fleet, "early", "+2d", &["--pool", "p"]);
    fleet.write("items", "x\n".repeat(50));
    let job = detach(&fleet, "pool:p --each items", "true");
    await_problem(&fleet, "early", "ahead of the broker's");
    assert_eq!(column(&status(&fleet, &job), "state"), json!(vec!["queued"; 50]));
    fs::rename(fleet.write("set", "+0"), fleet.path("skew")).unwrap();
    wait(&fleet, &job).success();

    // A task that really is late still expires.
    fleet.stop_worker("early");
    let late = detach(&fleet, "pool:p --start-within 1ms", "true");
    fleet.start_worker("early");
    assert_ends(&outcome(&fleet, &late), "expired", "");
}

#[test]
fn a_host_whose_clock_is_an_hour_off_runs_its_tasks_and_doctor_names_it() {
    for skew in ["+1h", "-1h"] {
        let fleet = Fleet::new();
        start_with_skew(&fleet, "web1", skew, &[]);
        let text = "[ $HOSTQ_ATTEMPT = 2 ]";
        let job = detach(&fleet, "web1 --retries 1 --retry-delay 1ms --timeout 1m", text);
        wait(&fleet, &job).success();
        assert!(fleet.run(["doctor"]).exits(1).stdout.contains("this machine's clock: web1"));
    }
}

#[test]
fn a_journal_that_turns_out_to_be_damaged_ends_the_worker_and_is_not_taken_for_a_full_disk() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &["--lock", "one"]);
    detach(&fleet, "web1 --lock one", "echo waited");
    shell(&fleet, "web1", "true").run().success();
    fleet.stop_worker("web1");
    let journal = rusqlite::Connection::open(fleet.state_dir("web1").join("journal.db")).unwrap();
    assert_eq!(
        journal.execute("UPDATE orders SET work = '{' WHERE work LIKE '%waited%'", []),
        Ok(1)
    );
    drop(journal);
    held.let_go();
    fleet.spawn_worker("web1");
    let left = fleet.await_worker_exit("web1").exits(2).says("journal.db: it is damaged");
    assert!(!left.stderr.contains("is full"), "{left}");
}

#[test]
fn a_worker_does_not_start_without_a_boot_id_and_keeps_the_one_it_has_read() {
    let fleet = Fleet::new();
    let config = format!("worker.boot_id_file = {:?}", fleet.path("boot"));
    let worker = || fleet.worker("web1").config(&config);
    worker().call().run().exits(2).says("cannot read the boot ID");
    fleet.write("boot", "\n");
    worker().call().run().exits(2).says("the file is empty");

    fleet.write("boot", "1");
    worker().start();
    fs::remove_file(fleet.path("boot")).unwrap();
    let held = Held::start(&fleet, "web1", &[]);
    crate::scene::kill(held.supervisor);
    assert_ends(&outcome(&fleet, &held.job), "lost", "its supervisor was killed");
}

#[test]
fn a_slow_search_for_ansible_holds_up_no_result() {
    let fleet = Fleet::new();
    fs::create_dir(fleet.path("bin")).unwrap();
    executable(&fleet, "bin/ansible", "#!/bin/sh");
    let slow = format!("#!/bin/sh\necho $$ >{:?}; exec sleep 600", fleet.path("python"));
    executable(&fleet, "bin/python3", &slow);
    let path = format!("{}:/usr/bin:/bin", fleet.path("bin").display());
    fleet.worker("web1").env("PATH", path).start();
    let held = Held::start(&fleet, "web1", &[]);

    // These make the order large enough to come in parts.
    let padding = ["A", "B", "C"].map(|name| format!("--env={name}={}", "x".repeat(100_000)));
    fleet.hostq(["run", "web1", "-d", "-m", "stat"]).args(padding).run().success();
    let python = pids_in(&fleet, "python")[0];
    held.let_go();
    held.assert_true_answer();
    assert!(is_running(python), "the result waited for the search to be given up");
}

#[test]
fn a_cancel_is_obeyed_behind_an_order_that_waits_for_a_missing_module_directory() {
    let fleet = Fleet::new();
    fs::create_dir(fleet.path("modules")).unwrap();
    fleet.worker("h").args(["--module-dir", fleet.path("modules").to_str().unwrap()]).start();
    let held = Held::start(&fleet, "h", &[]);
    fs::remove_dir(fleet.path("modules")).unwrap();
    await_problem(&fleet, "h", "module directory");
    let waiting = fleet.run(["run", "h", "-d", "-m", "nosuch"]).success().stdout.trim().to_owned();

    fleet.run(["cancel", &held.job]).success();
    assert_ends(&outcome(&fleet, &held.job), "cancelled", "");
    fs::create_dir(fleet.path("modules")).unwrap();
    assert_ends(&outcome(&fleet, &waiting), "rejected", "nosuch");
}

#[test]
fn a_slot_file_that_cannot_be_used_is_named_and_the_task_runs_once_it_can() {
    let fleet = Fleet::new();
    fleet.start_worker("h");
    let slot = fleet.state_dir("h").join("slots/0");
    fs::remove_file(&slot).unwrap();
    fs::create_dir(&slot).unwrap();
    let job = detach(&fleet, "h", "true");
    await_problem(&fleet, "h", "slots/0");

    fs::remove_dir(&slot).unwrap();
    assert_ends(&outcome(&fleet, &job), "succeeded", "");
    assert_eq!(fleet.worker_log("h").matches("taking no work").count(), 1);
}

#[test]
fn a_worker_that_was_started_through_the_loader_says_so_and_takes_no_work() {
    let fleet = Fleet::new();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-linux")).unwrap();
    fleet.write("trusted", "");
    let options = ["worker", "--name", "h", "--state-dir", "state", "--trust", "trusted"];
    let refused = fleet.command(loader).args([hostq_binary()]).args(options).run();
    assert!(refused.stderr.contains("started through ld.so"), "{}", refused.stderr);
}

#[test]
fn a_set_user_id_program_refuses_to_be_a_supervisor() {
    // Real and effective users that differ are what the kernel makes of a set-user-ID file.
    let output = std::process::Command::new("setpriv")
        .args(["--ruid", "65534"])
        .arg(hostq_binary())
        .env("HOSTQ_SUPERVISOR", "1")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(
        said.contains("cannot be a supervisor: the program is set-user-ID"),
        "this needs root: {said}"
    );
}
