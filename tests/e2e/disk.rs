//! A worker fills no disk, works on a full one, and never replaces a damaged journal.

use std::{fs, io, path::Path};

use hostq_tests::{Fleet, eventually, hostq_binary, is_running};

use crate::scene::{Held, Mounts, assert_ends, executable, fire, outcome, run, standing};

fn on_a_small_disk() -> (Fleet, Mounts) {
    let fleet = Fleet::new();
    let mounts = Mounts::new(&fleet, "mkdir web1.state; mount -t tmpfs -o size=32m no web1.state");
    fleet.worker("web1").binary(&mounts.hostq).start();
    let reserve = mounts.reach(&fleet.state_dir("web1")).join("reserve");
    eventually("there is a reserve", || fs::metadata(&reserve).is_ok_and(|file| file.len() > 0));
    (fleet, mounts)
}

fn fill(file: &Path) {
    let mut file = fs::File::options().create(true).append(true).open(file).unwrap();
    let error = io::copy(&mut io::repeat(0), &mut file).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(file) if file.is_file() => file.len(),
        _ => bytes_in(&entry.path()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

#[test]
fn past_its_cap_an_output_loses_its_middle_and_the_process_runs_on() {
    let fleet = Fleet::new();
    fleet.worker("web1").config("worker.output_cap = '1MiB'").start();
    let job = fire(&fleet, "web1", &[], "echo first; yes | head -c 20000000; echo last");
    let task = outcome(&fleet, &job);
    let stdout = task["stdout"].as_str().unwrap();
    assert!(task["state"] == "succeeded" && task["truncated"] == true, "{task}");
    assert!(stdout.starts_with("first\n") && stdout.ends_with("last\n") && stdout.len() <= 65536);
    assert!(bytes_in(&fleet.state_dir("web1").join("output")) <= 1 << 20);

    let logs = fleet.run(["logs", &job]);
    assert!(logs.stdout.starts_with("first\n") && logs.stdout.ends_with("last\n"));
    let dropped = 20_000_011 - logs.stdout.len();
    logs.exits(3).says(&format!("{dropped} bytes were dropped"));
}

#[test]
fn past_the_budget_the_oldest_finished_outputs_go_first() {
    let fleet = Fleet::new();
    fleet.worker("web1").config("worker.state_budget = '5MB'").start();
    let held = Held::start(&fleet, "web1", &[]);
    let jobs = [(); 3].map(|()| {
        let job = fire(&fleet, "web1", &[], "yes | head -c 2000000");
        outcome(&fleet, &job);
        job
    });
    eventually("it has tidied", || bytes_in(&fleet.state_dir("web1").join("output")) < 5_000_000);
    fleet.run(["logs", &jobs[0]]).exits(3).says("no longer has the output");
    assert_eq!(fleet.run(["logs", &jobs[2]]).success().stdout.len(), 2_000_000);
    held.let_go();
    held.assert_true_answer();
}

#[test]
fn output_larger_than_the_disk_leaves_room_on_it() {
    let (fleet, _mounts) = on_a_small_disk();
    let shell = "echo first; head -c 100000000 /dev/zero; echo last
        head -c 1000000 /dev/zero >web1.state/room";
    let task = run(&fleet, "web1", &[], shell);
    assert_ends(&task, "succeeded", "");
    let stdout = task["stdout"].as_str().unwrap();
    assert!(stdout.starts_with("first\n") && stdout.ends_with("last\n"));
    assert_eq!(task["truncated"], true);
}

#[test]
fn a_task_that_fills_the_disk_is_still_heard_to_say_so() {
    let (fleet, _mounts) = on_a_small_disk();
    let task = run(&fleet, "web1", &[], "cat /dev/zero >web1.state/hog");
    assert_ends(&task, "failed", "exit code 1");
    assert!(task["stderr"].as_str().unwrap().contains("No space left on device"), "{task}");
}

#[test]
fn output_that_could_not_be_written_is_counted_and_the_exit_is_still_true() {
    let (fleet, mounts) = on_a_small_disk();
    let (held, disk) = (Held::start(&fleet, "web1", &[]), mounts.reach(&fleet.state_dir("web1")));
    fleet.stop_worker("web1");
    fs::rename(disk.join("reserve"), disk.join("hog")).unwrap();
    fill(&disk.join("hog"));
    held.let_go();
    eventually("its supervisor has left", || !is_running(held.supervisor));
    fs::remove_file(disk.join("hog")).unwrap();
    fleet.start_worker("web1");
    let task = outcome(&fleet, &held.job);
    assert!(task["exit_code"] == 7 && task["truncated"] == true, "{task}");
    fleet.run(["logs", &held.job, "--stderr"]).says("8 bytes were dropped");
}

#[test]
fn a_clean_up_task_runs_on_a_full_disk_each_time_and_after_a_restart() {
    let (fleet, mounts) = on_a_small_disk();
    let disk = mounts.reach(&fleet.state_dir("web1"));
    for restarts in [false, true] {
        fill(&disk.join("hog"));
        if restarts {
            fleet.restart_worker("web1");
        }
        let task = run(&fleet, "web1", &[], "rm web1.state/hog");
        assert_ends(&task, "succeeded", "");
        let has_reserve = || fs::metadata(disk.join("reserve")).is_ok_and(|file| file.len() > 0);
        eventually("the reserve is back", has_reserve);
    }
}

#[test]
fn a_worker_that_cannot_write_its_journal_takes_nothing_says_why_and_recovers() {
    let (fleet, mounts) = on_a_small_disk();
    let (held, disk) = (Held::start(&fleet, "web1", &[]), mounts.reach(&fleet.state_dir("web1")));
    held.await_output();
    fs::rename(disk.join("reserve"), disk.join("hog")).unwrap();
    fs::write(disk.join("reserve"), "").unwrap();
    fill(&disk.join("hog"));
    // Too large for any room that the journal has within its own files.
    fleet.write("input", vec![b'x'; 1_000_000]);
    let job = fire(&fleet, "web1", &["--stdin", "input"], "wc -c >>starts");
    eventually("hosts says why", || fleet.run(["hosts"]).stdout.contains("disk is full"));
    assert_ends(&standing(&fleet, &job), "queued", "disk is full");
    assert_eq!(fleet.read("starts"), "");

    fs::remove_file(disk.join("hog")).unwrap();
    assert_ends(&outcome(&fleet, &job), "succeeded", "");
    assert_eq!(fleet.read("starts"), "1000000\n");
    eventually("it is well", || fleet.run(["hosts", "--json"]).json()["problem"].is_null());
    held.let_go();
    held.assert_true_answer();
}

#[test]
fn a_worker_works_on_when_its_own_log_cannot_be_written() {
    let fleet = Fleet::new();
    let mute = format!("#!/bin/sh\nexec '{}' \"$@\" 2>/dev/full\n", hostq_binary().display());
    fleet.worker("web1").binary(executable(&fleet, "mute", &mute)).start();
    assert_ends(&run(&fleet, "web1", &[], "exit 3"), "failed", "exit code 3");
}

#[test]
fn a_damaged_journal_is_left_as_it_is_and_the_worker_says_what_to_do() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.stop_worker("web1");
    let journal = fleet.state_dir("web1").join("journal.db");
    let sound = fs::read(&journal).unwrap();
    let scribbled = [&sound[..4096], &vec![0x55; sound.len() - 4096]].concat();
    for damaged in [b"not a database".to_vec(), Vec::new(), sound[..5000].to_vec(), scribbled] {
        fs::write(&journal, &damaged).unwrap();
        fleet.spawn_worker("web1");
        let refusal = fleet.await_worker_exit("web1").exits(2);
        refusal.says("journal.db: it is damaged").says("move it aside");
        assert!(fs::read(&journal).unwrap() == damaged);
    }
    fs::write(&journal, sound).unwrap();
    fleet.start_worker("web1");
    held.let_go();
    held.assert_true_answer();
}
