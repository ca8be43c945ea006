use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use hostq_sandbox::NO_REBOOT_CONFIG;
use nix::sys::signal::Signal;
use toml::Table;

use crate::binary::hostq_binary;
use crate::call::{Background, Call};
use crate::fleet::Fleet;
use crate::output::Output;
use crate::waiting::eventually;

/// How a worker is started, and started again.
#[derive(Clone, Default)]
struct Settings {
    binary: Option<PathBuf>,
    trust: Option<PathBuf>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    config: Table,
}

/// Every worker process that one name has had. Each owns the supervisors and tasks it started.
#[derive(Default)]
pub(crate) struct Host {
    settings: Settings,
    processes: Vec<Background>,
}

impl Host {
    fn latest(&mut self) -> &mut Background {
        self.processes.last_mut().expect("this worker was never started")
    }
}

/// A worker that has not started yet. The fleet keeps these settings for its restarts.
#[must_use]
pub struct WorkerSetup<'a> {
    fleet: &'a Fleet,
    name: String,
    settings: Settings,
}

impl WorkerSetup<'_> {
    /// Adds arguments, such as `["--pool", "build"]`.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.settings.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.settings.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Connects to another address than the fleet's, such as a relay's.
    pub fn url(self, url: &str) -> Self {
        self.env("HOSTQ_URL", url)
    }

    /// Sets the config file's text. Without `worker.reboot_command`, it gets one that fails.
    pub fn config(mut self, toml: &str) -> Self {
        self.settings.config = toml.parse().expect("the worker's config is not TOML");
        self
    }

    /// Uses another trust file than the fleet's.
    pub fn trust(mut self, file: impl AsRef<Path>) -> Self {
        self.settings.trust = Some(file.as_ref().to_owned());
        self
    }

    /// Runs another binary, such as a copy that a task will replace.
    pub fn binary(mut self, file: impl AsRef<Path>) -> Self {
        self.settings.binary = Some(file.as_ref().to_owned());
        self
    }

    /// Starts it, and waits until it is online.
    pub fn start(self) {
        let (fleet, name) = (self.fleet, self.name.clone());
        self.spawn();
        fleet.await_online(&name);
    }

    /// Starts it without waiting.
    pub fn spawn(self) {
        self.fleet.with_host(&self.name, |host| host.settings = self.settings);
        self.fleet.spawn_worker(&self.name);
    }

    /// Its command, which the fleet will not manage: for a second worker of one name, say.
    pub fn call(self) -> Call {
        self.fleet.worker_call(&self.name, self.settings)
    }
}

impl Fleet {
    /// Begins a worker with settings of its own.
    pub fn worker(&self, name: &str) -> WorkerSetup<'_> {
        WorkerSetup { fleet: self, name: name.to_owned(), settings: Settings::default() }
    }

    /// Starts a worker, with the settings and state it had before if any, and waits until it is online.
    pub fn start_worker(&self, name: &str) {
        self.start_workers(&[name]);
    }

    /// [`start_worker`](Self::start_worker) for several at once.
    pub fn start_workers(&self, names: &[&str]) {
        names.iter().for_each(|name| self.spawn_worker(name));
        names.iter().for_each(|name| self.await_online(name));
    }

    /// [`start_worker`](Self::start_worker) without the wait.
    pub fn spawn_worker(&self, name: &str) {
        self.with_host(name, |host| {
            assert!(
                host.processes.last_mut().is_none_or(Background::has_ended),
                "worker {name} is already running"
            );
            host.processes.push(self.worker_call(name, host.settings.clone()).spawn());
        });
    }

    /// Sends SIGTERM and waits for the exit. Tasks run on. The broker may take a moment to notice:
    /// see [`await_offline`](Self::await_offline).
    pub fn stop_worker(&self, name: &str) -> Output {
        self.signal_worker(name, Signal::SIGTERM);
        self.await_worker_exit(name)
    }

    /// Sends SIGKILL to the worker alone, and waits for the exit. Tasks run on.
    pub fn kill_worker(&self, name: &str) {
        self.signal_worker(name, Signal::SIGKILL);
        self.await_worker_exit(name);
    }

    /// Stops the worker if it is running, starts it again, and waits until it is online.
    pub fn restart_worker(&self, name: &str) {
        self.stop_worker(name);
        self.await_offline(name);
        self.start_worker(name);
    }

    /// Kills the worker with all its supervisors and tasks, as a power cut would. Its log goes too.
    pub fn crash_host(&self, name: &str) {
        self.kill_worker(name);
        self.with_host(name, |host| host.processes.clear());
    }

    /// Sends a signal to the worker alone.
    pub fn signal_worker(&self, name: &str, signal: Signal) {
        self.with_host(name, |host| host.latest().signal(signal));
    }

    /// Waits until the worker's process ends.
    pub fn await_worker_exit(&self, name: &str) -> Output {
        self.with_host(name, |host| host.latest().wait())
    }

    /// Waits until `hostq hosts` shows the worker online. Fails at once if it exits.
    pub fn await_online(&self, name: &str) {
        eventually(&format!("{name} is online"), || {
            assert!(
                !self.with_host(name, |host| host.latest().has_ended()),
                "worker {name} has exited"
            );
            self.online(name) == Some(true)
        });
    }

    /// Waits until `hostq hosts` shows the host offline.
    pub fn await_offline(&self, name: &str) {
        eventually(&format!("{name} is offline"), || self.online(name) == Some(false));
    }

    /// The ID of the worker's latest process.
    pub fn worker_pid(&self, name: &str) -> u32 {
        self.with_host(name, |host| host.latest().pid())
    }

    /// What the worker has written to stderr, over all its starts.
    pub fn worker_log(&self, name: &str) -> String {
        self.with_host(name, |host| host.processes.iter().map(Background::stderr).collect())
    }

    /// The worker's `--state-dir`.
    pub fn state_dir(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}.state"))
    }

    fn online(&self, name: &str) -> Option<bool> {
        let hosts = self.run(["hosts", "--json"]).json_lines();
        let named = |host: &&serde_json::Value| {
            host["host"].as_str().is_some_and(|host| host.eq_ignore_ascii_case(name))
        };
        hosts.iter().find(named)?["online"].as_bool()
    }

    fn worker_call(&self, name: &str, mut settings: Settings) -> Call {
        let stand_in: Table = NO_REBOOT_CONFIG.parse().unwrap();
        let section = settings.config.entry("worker").or_insert(Table::new().into());
        let section = section.as_table_mut().expect("`worker` is not a table");
        section.entry("reboot_command").or_insert(stand_in["worker"]["reboot_command"].clone());
        let config = self.write(&format!("{name}.toml"), settings.config.to_string());

        let call = self
            .command(settings.binary.as_deref().unwrap_or(hostq_binary()))
            .args(["worker", "--name", name, "--state-dir"])
            .arg(self.state_dir(name))
            .arg("--trust")
            .arg(settings.trust.unwrap_or_else(|| self.trust_file()))
            .arg("--config")
            .arg(config)
            .args(settings.args);
        settings.env.into_iter().fold(call, |call, (name, value)| call.env(name, value))
    }

    fn with_host<T>(&self, name: &str, action: impl FnOnce(&mut Host) -> T) -> T {
        let host: Arc<Mutex<Host>> =
            self.hosts.lock().unwrap().entry(name.to_owned()).or_default().clone();
        action(&mut host.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
