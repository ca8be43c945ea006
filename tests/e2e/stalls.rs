//! A reader of stdout or stderr that has stopped reading.

use std::{
    collections::HashSet,
    fs::File,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
};

use hostq_tests::{Background, Fleet, Signal, eventually, hostq_binary};
use nix::{fcntl::OFlag, sys::stat::Mode, unistd::mkfifo};
use serde_json::Value;

use crate::{
    collector::results,
    main_job::{await_starts, gate, id_in},
    scene::{executable, fire},
};

/// The named pipe `pipe` in the fleet's folder. It starts full, so the first write to it blocks.
struct FullPipe {
    file: File,
    received: Vec<u8>,
}

impl FullPipe {
    fn new(fleet: &Fleet) -> Self {
        mkfifo(&fleet.path("pipe"), Mode::S_IRWXU).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(OFlag::O_NONBLOCK.bits());
        let mut file = options.open(fleet.path("pipe")).unwrap();
        while file.write(&[0; 4096]).is_ok() {}
        Self { file, received: Vec::new() }
    }

    /// Reads what there is, and gives all that the command has written so far.
    fn read(&mut self) -> String {
        // It ends with an error once the pipe is empty.
        let _ = self.file.read_to_end(&mut self.received);
        String::from_utf8_lossy(&self.received).trim_start_matches('\0').into()
    }

    fn read_until_exit(&mut self, command: &mut Background) -> String {
        eventually("the command has ended", || {
            self.read();
            command.has_ended()
        });
        self.read()
    }
}

fn spawn(fleet: &Fleet, redirect: &str, args: &[&str]) -> Background {
    let script = format!(r#"exec hostq "$@" {redirect}"#);
    fleet.command("sh").args(["-c", &script, "sh"]).args(args).spawn()
}

/// Starts web1 with its log in the pipe, and has it log a long line for each of `tasks`.
fn log_into_pipe(fleet: &Fleet, tasks: usize) {
    let script = format!("#!/bin/sh\nexec '{}' \"$@\" 2>pipe\n", hostq_binary().display());
    let worker = fleet.worker("web1").binary(executable(fleet, "stalled", &script));
    worker.args(["--log-format", "json"]).start();
    fleet.write("items", "x\n".repeat(tasks));
    fleet.run(["run", "web1", "--each", "items", "--", &"missing".repeat(30)]).exits(1);
}

#[test]
fn a_worker_whose_log_is_not_read_works_on_and_counts_the_lines_that_it_drops() {
    let fleet = Fleet::new();
    let mut pipe = FullPipe::new(&fleet);
    log_into_pipe(&fleet, 3000);
    eventually("the count comes", || pipe.read().contains("lines were dropped"));
    fleet.stop_worker("web1").success();

    let log = pipe.read();
    let lines: Vec<Value> = log.lines().map(|l| serde_json::from_str(l).expect(l)).collect();
    let count =
        |line: &Value| line["message"].as_str()?.split_once(" lines were")?.0.parse::<usize>().ok();
    let dropped: usize = lines.iter().filter_map(count).sum();
    assert_eq!(lines.iter().filter(|line| line["task"].is_u64()).count() + dropped, 3000);
}

#[test]
fn a_worker_whose_log_is_not_read_stops_on_sigterm() {
    let fleet = Fleet::new();
    let _pipe = FullPipe::new(&fleet);
    log_into_pipe(&fleet, 1);
    fleet.stop_worker("web1").success();
}

#[test]
fn a_rollout_goes_on_while_nobody_reads_and_then_prints_every_result_in_order() {
    let fleet = Fleet::with_workers(&["web1"]);
    let mut pipe = FullPipe::new(&fleet);
    fleet.write("go", "");
    fleet.write("items", "a\nb\nc\n");
    let work = format!("{}; echo said-$HOSTQ_ITEM", gate(&fleet));
    let args = ["run", "web1", "--serial", "1", "--each", "items", "--shell", &work];
    let mut rollout = spawn(&fleet, ">pipe 2>&1", &args);
    await_starts(&fleet, 3);

    let printed = pipe.read_until_exit(&mut rollout);
    rollout.wait().success();
    let places = ["has 3 tasks", "said-a", "said-b", "said-c", "3 succeeded"]
        .map(|text| printed.find(text).expect(&printed));
    assert!(places.is_sorted(), "{printed}");
}

#[test]
fn ctrl_c_pauses_a_rollout_that_nobody_reads() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _pipe = FullPipe::new(&fleet);
    fleet.write("items", "a\nb\nc\n");
    let work = format!("[ $HOSTQ_ITEM = a ] || {{ {}; }}", gate(&fleet));
    let args = ["run", "web1", "--serial", "1", "--each", "items", "--shell", &work];
    let mut rollout = spawn(&fleet, ">pipe", &args);
    await_starts(&fleet, 1);
    rollout.signal(Signal::SIGINT);
    rollout.wait().exits(3).says("`hostq resume ").says("the output is cut short");
}

#[test]
fn ctrl_c_ends_a_wait_that_nobody_reads_and_is_no_success() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _pipe = FullPipe::new(&fleet);
    let job = id_in(&fleet.run(["run", "web1", "--", "true"]).success().stdout);
    // The mistake is told once Ctrl-C is being caught and the job has been read.
    let mut wait = spawn(&fleet, ">pipe", &["wait", &job, "mistake"]);
    eventually("it has read the job", || wait.stderr().contains("mistake"));
    wait.signal(Signal::SIGINT);
    wait.wait().exits(3).says("the output is cut short");
}

#[test]
fn a_command_ends_while_nobody_reads_its_notes() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _pipe = FullPipe::new(&fleet);
    let ran = spawn(&fleet, "2>pipe", &["run", "web1", "--", "echo", "hello"]).wait().success();
    assert!(ran.stdout.contains("hello"), "{ran}");
}

#[test]
fn a_play_goes_on_while_nobody_reads_and_ctrl_c_ends_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _pipe = FullPipe::new(&fleet);
    let tasks = serde_json::json!([{"shell": "true"}, {"shell": gate(&fleet)}]);
    fleet.write("site.yml", format!("- {{hosts: all, gather_facts: false, tasks: {tasks}}}"));
    let mut play = spawn(&fleet, ">pipe", &["play", "site.yml"]);
    await_starts(&fleet, 1);
    play.signal(Signal::SIGINT);
    play.wait().exits(3).says("--resume");
}

#[test]
fn logs_that_nobody_reads_come_whole_afterwards() {
    let fleet = Fleet::with_workers(&["web1"]);
    let mut pipe = FullPipe::new(&fleet);
    let job = fire(&fleet, "web1", &[], "seq 100000");
    let mut logs = spawn(&fleet, ">pipe", &["logs", "-f", &job]);
    fleet.run(["wait", &job]).success();
    let expected: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert!(pipe.read_until_exit(&mut logs) == expected);
    logs.wait().success();
}

#[test]
fn a_collector_stores_and_stops_while_nobody_reads_and_no_line_is_lost() {
    let fleet = Fleet::with_workers(&["web1"]);
    let _pipe = FullPipe::new(&fleet);
    let collect = ["collect", "--db", "results.db", "--jsonl"];
    let mut collector = spawn(&fleet, "--follow >pipe 2>&1", &collect);
    let mut jobs = HashSet::new();
    for stored in 1..=3 {
        jobs.insert(Value::from(fire(&fleet, "web1", &[], "true")));
        eventually("the result is stored", || results(&fleet) == stored);
    }
    collector.signal(Signal::SIGTERM);
    collector.wait().success();
    let lines = fleet.run(collect).success().json_lines();
    assert_eq!(lines.iter().map(|line| line["job"].clone()).collect::<HashSet<_>>(), jobs);
}
