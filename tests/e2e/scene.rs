//! What the fault tests share: a task that waits to be let go, and mounts of a worker's own.

use std::path::{Path, PathBuf};

use hostq_tests::{Background, Fleet, eventually, hostq_binary};
use nix::{sys::signal, unistd};
use serde_json::Value;

/// Submits shell text that runs in the fleet's folder, and gives the job's ID.
#[track_caller]
pub fn fire(fleet: &Fleet, target: &str, options: &[&str], shell: &str) -> String {
    let call = fleet.hostq(["run", target, "-d", "--shell", shell, "--cwd"]).arg(fleet.dir());
    call.args(options).run().success().line()
}

/// Waits for a job, and gives its first task.
#[track_caller]
pub fn outcome(fleet: &Fleet, job: &str) -> Value {
    fleet.run(["wait", "--json", job]).json()["tasks"][0].take()
}

/// A job's first task, as it stands now.
pub fn standing(fleet: &Fleet, job: &str) -> Value {
    fleet.run(["status", "--json", job]).json()["tasks"][0].take()
}

/// [`fire`], then [`outcome`].
#[track_caller]
pub fn run(fleet: &Fleet, target: &str, options: &[&str], shell: &str) -> Value {
    outcome(fleet, &fire(fleet, target, options, shell))
}

#[track_caller]
pub fn assert_ends(task: &Value, state: &str, reason: &str) {
    let said = task["reason"].as_str().unwrap_or_default();
    assert!(task["state"] == state && said.contains(reason), "not {state} ({reason}): {task}");
}

/// Waits for a file to hold a line of process IDs.
pub fn pids_in(fleet: &Fleet, file: &str) -> Vec<u32> {
    eventually(&format!("{file} is written"), || fleet.read(file).ends_with('\n'));
    fleet.read(file).split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

pub fn kill(pid: u32) {
    signal::kill(unistd::Pid::from_raw(pid.cast_signed()), signal::SIGKILL).unwrap();
}

/// A running task that has printed "before". Once let go, it prints "after" and exits 7.
pub struct Held<'a> {
    fleet: &'a Fleet,
    pub job: String,
    pub pid: u32,
    pub supervisor: u32,
}

impl<'a> Held<'a> {
    pub fn start(fleet: &'a Fleet, target: &str, options: &[&str]) -> Self {
        let shell = "echo before; echo $$ $PPID >>$HOSTQ_JOB.starts
            until [ -e $HOSTQ_JOB.go ]; do sleep 0.1; done; echo after; echo grumble >&2; exit 7";
        let job = fire(fleet, target, options, shell);
        let pids = pids_in(fleet, &format!("{job}.starts"));
        Self { fleet, job, pid: pids[0], supervisor: pids[1] }
    }

    /// Returns once the process has exited.
    pub fn let_go(&self) {
        self.fleet.write(&format!("{}.go", self.job), "");
        eventually("the task has exited", || !hostq_tests::is_running(self.pid));
    }

    pub fn await_output(&self) {
        let is_kept = || self.fleet.run(["logs", &self.job]).stdout == "before\n";
        eventually("the host has the first line", is_kept);
    }

    pub fn starts(&self) -> usize {
        self.fleet.read(&format!("{}.starts", self.job)).lines().count()
    }

    #[track_caller]
    pub fn assert_true_answer(&self) {
        self.assert_is_true(&outcome(self.fleet, &self.job));
    }

    #[track_caller]
    pub fn assert_is_true(&self, task: &Value) {
        assert_ends(task, "failed", "exit code 7");
        assert!(task["stdout"] == "before\nafter\n" && task["stderr"] == "grumble\n", "{task}");
        assert!(task["exit_code"] == 7 && task["attempts"] == 1, "{task}");
        assert_eq!(self.starts(), 1);
    }
}

/// Writes a program. A child does it, since a file that this process had open for writing could
/// still be open in another thread's fork, and then cannot be run.
pub fn executable(fleet: &Fleet, name: &str, text: &str) -> PathBuf {
    let write = fleet.command("sh").args(["-c", r#"cat >"$0" && chmod +x "$0""#, name]);
    write.stdin(text).run().success();
    fleet.path(name)
}

/// A mount namespace, which lasts through its worker's restarts.
pub struct Mounts {
    holder: Background,
    /// Runs hostq in the namespace.
    pub hostq: PathBuf,
}

impl Mounts {
    /// `setup` is shell text, run in the fleet's folder.
    pub fn new(fleet: &Fleet, setup: &str) -> Self {
        let is_root = unistd::geteuid().is_root();
        let mut holder = fleet
            .command("unshare")
            .args((!is_root).then_some("--map-root-user"))
            .args(["--mount", "sh", "-ec", &format!("{setup}; echo ready; exec sleep 3600")])
            .spawn();
        eventually("the mounts are made", || {
            assert!(!holder.has_ended(), "this test must mount: it needs root or user namespaces");
            holder.stdout() == "ready\n"
        });
        let user = if is_root { "" } else { "--user --preserve-credentials" };
        let (pid, binary) = (holder.pid(), hostq_binary().display());
        let enter = format!("#!/bin/sh\nexec nsenter -t {pid} --mount {user} '{binary}' \"$@\"\n");
        Self { holder, hostq: executable(fleet, "hostq-in-mounts", &enter) }
    }

    /// The way from outside to what the worker sees at `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.pid(), path.display()).into()
    }
}
