//! Fetching whole outputs from hosts.

use std::{fs, time::Duration};

use hostq_tests::{Fleet, eventually, eventually_within};

use crate::scene::{Held, assert_ends, fire, outcome, pids_in, run};

#[test]
fn logs_give_every_byte_and_an_offline_host_gives_what_the_result_holds() {
    let fleet = Fleet::with_workers(&["web1"]);
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..1_300_000).map(|_| random.u8(..)).collect();
    fleet.write("bytes", &bytes);
    let job = fire(&fleet, "web1", &[], r"cat bytes; printf '\377\0no end' >&2");
    let task = outcome(&fleet, &job);
    fleet.restart_worker("web1");
    assert!(fleet.run(["logs", &job]).success().stdout_bytes == bytes);
    assert_eq!(fleet.run(["logs", &job, "--stderr"]).success().stdout_bytes, b"\xff\0no end");

    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    assert!(fleet.run(["logs", &job]).exits(3).says("web1 is offline").stdout == task["stdout"]);
}

#[test]
fn following_prints_each_byte_once_through_a_killed_worker_and_ends_with_the_task() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    let mut following = fleet.hostq(["logs", "-f", &held.job]).spawn();
    eventually("the first line has come", || following.stdout() == "before\n");
    fleet.kill_worker("web1");
    held.let_go();
    assert!(!following.has_ended());
    fleet.start_worker("web1");
    assert_eq!(following.wait().success().stdout, "before\nafter\n");
}

#[test]
fn following_several_hosts_puts_a_prefix_on_each_line() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let shell = "printf 'one\\ntw'; until [ -e go ]; do sleep 0.1; done; echo o";
    let mut following = fleet.hostq(["logs", "-f", &fire(&fleet, "all", &[], shell)]).spawn();
    eventually("both have printed", || following.stdout().matches("one\n").count() == 2);
    fleet.write("go", "");
    let stdout = following.wait().success().stdout;
    let mut lines: Vec<_> = stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["web1 | one", "web1 | two", "web2 | one", "web2 | two"]);
}

/// A figure in KiB from a process's status, or 0 once the process is gone.
fn kibibytes(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.map_or(0, |line| line.split_whitespace().next().unwrap().parse().unwrap())
}

fn print_and_fetch(megabytes: u32) {
    let fleet = Fleet::with_workers(&["web1"]);
    let print = format!("yes 0123456789 | head -c {megabytes}000000");
    let shell =
        format!("echo $PPID >pid; {print}; echo >printed; until [ -e go ]; do sleep 1; done");
    let job = fire(&fleet, "web1", &[], &shell);
    let (worker, supervisor) = (fleet.worker_pid("web1"), pids_in(&fleet, "pid")[0]);
    // The peak, less the program's own pages, of which a debug build has many.
    let peak = |pid| kibibytes(pid, "VmHWM:").saturating_sub(kibibytes(pid, "RssFile:"));
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    eventually("all is printed", || fleet.read("printed") == "\n");

    let fetch = format!("hostq logs {job} | {{ head -c 1000000; echo >begun; cat; }} | cksum");
    let mut fetching = fleet.command("sh").args(["-c", &fetch]).spawn();
    eventually("the fetch has begun", || fleet.read("begun") == "\n");
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    eventually_within(Duration::from_secs(900), "all is fetched", || fetching.has_ended());
    let expected = fleet.command("sh").args(["-c", &format!("{print} | cksum")]).run().line();
    assert_eq!(fetching.wait().line(), expected);

    let whole = [worker, supervisor].map(|pid| kibibytes(pid, "VmHWM:"));
    let data = peak(worker) + peak(supervisor);
    println!("peak KiB of the worker and the supervisor: {whole:?}, of which {data} is data");
    assert!((1..40 * 1024).contains(&data), "{data} KiB");
    fleet.write("go", "");
    assert_eq!(outcome(&fleet, &job)["truncated"], true);
}

#[test]
fn a_large_output_is_printed_and_fetched_in_little_memory_while_other_tasks_run() {
    print_and_fetch(60);
}

#[test]
#[ignore = "slow: scripts/test 900_megabytes -- --ignored --nocapture"]
fn so_are_900_megabytes() {
    print_and_fetch(900);
}
