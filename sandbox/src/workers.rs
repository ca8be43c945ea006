use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::START_LIMIT;
use crate::error::{Context, Error};
use crate::folder::{self, Folder};
use crate::signals;
use crate::tether::Tethered;

/// A worker's config file under which `--reboot` fails, and the machine stays up.
pub const NO_REBOOT_CONFIG: &str = r#"[worker]
reboot_command = ["/bin/sh", "-c", "echo 'a sandbox does not reboot the machine' >&2; exit 1"]
"#;

const POLL: Duration = Duration::from_millis(20);

/// The hostq side of a sandbox: its key, its settings, its workers and its server.
pub(crate) struct Workers<'a> {
    exe: &'a Path,
    folder: &'a Folder,
    url: String,
    running: Vec<(String, Tethered)>,
    server: Option<Server>,
}

struct Server {
    process: Tethered,
    token: String,
    /// Known once it listens.
    url: Option<String>,
}

impl<'a> Workers<'a> {
    /// Makes the key, and starts `count` workers and the server without waiting for them.
    pub fn start(
        exe: &'a Path,
        folder: &'a Folder,
        url: String,
        count: usize,
    ) -> Result<Self, Error> {
        let mut workers = Self { exe, folder, url, running: Vec::new(), server: None };
        folder::write(&workers.file("config.toml"), "")?;
        folder::write(&workers.file("worker.toml"), NO_REBOOT_CONFIG)?;
        let mut keygen = workers.hostq("keygen");
        keygen.arg(workers.file("key"));
        workers.output_of("keygen", keygen)?;

        for name in (1..=count).map(|number| format!("host{number}")) {
            signals::check()?;
            let mut command = workers.hostq("worker");
            command.args(["--name", &name, "--state-dir"]).arg(workers.file(&name));
            command.arg("--trust").arg(workers.file("key.pub"));
            command.args(["--pool", "default", "--config"]).arg(workers.file("worker.toml"));
            folder::log_to(&mut command, &workers.log_of(&name))?;
            workers.running.push((name, Tethered::spawn(command, folder)?));
        }
        workers.start_server().map(|()| workers)
    }

    fn start_server(&mut self) -> Result<(), Error> {
        let mut token = self.hostq("token");
        token.args(["add", "sandbox", "--role", "operator", "--db"]).arg(self.file("server.db"));
        let printed = self.output_of("token", token)?;
        let token = printed.lines().find(|line| line.starts_with("hostq_")).unwrap_or_default();
        let mut serve = self.hostq("serve");
        serve.args(["--listen", "127.0.0.1:0", "--db"]).arg(self.file("server.db"));
        serve.arg("--key").arg(self.file("key")).arg("--trust").arg(self.file("key.pub"));
        folder::log_to(serve.env_remove("RUST_LOG"), &self.log_of("server"))?;
        let process = Tethered::spawn(serve, self.folder)?;
        self.server = Some(Server { process, token: token.into(), url: None });
        Ok(())
    }

    /// Waits until the server takes requests, and gives a link that logs in.
    pub fn await_server(&mut self) -> Result<String, Error> {
        let (started, log) = (Instant::now(), self.log_of("server"));
        while let Some(server) = self.server.as_mut().filter(|_| started.elapsed() < START_LIMIT) {
            signals::check()?;
            let said = fs::read_to_string(&log).unwrap_or_default();
            let rest = said.split_once("listening on ").and_then(|(_, it)| it.split_once('\n'));
            if let Some((url, _)) = rest {
                server.url = Some(url.into());
                return Ok(format!("{url}/login?token={}", server.token));
            } else if let Some(code) = server.process.wait(POLL) {
                return Err(Error::process(format!("the server exited with code {code}"), &log));
            }
        }
        Err(Error::process(format!("the server did not start within {START_LIMIT:?}"), &log))
    }

    pub fn await_online(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        while !self.running.is_empty() {
            let mut hosts = self.hostq("hosts");
            hosts.arg("--json");
            // It may fail until the first worker has declared the topology.
            let listing = self.output_of("hosts", hosts);
            signals::check()?;
            let online = listing.as_deref().map(online_hosts).unwrap_or_default();
            let ended = self
                .running
                .iter_mut()
                .find_map(|(name, worker)| Some((name.clone(), worker.wait(Duration::ZERO)?)));
            if let Some((name, code)) = ended {
                return Err(Error::process(
                    format!("worker {name} exited with code {code}"),
                    &self.log_of(&name),
                ));
            }
            let Some((late, _)) = self.running.iter().find(|(name, _)| !online.contains(name))
            else {
                break;
            };
            if started.elapsed() > START_LIMIT {
                listing?;
                let what = format!("worker {late} was not online within {START_LIMIT:?}");
                return Err(Error::process(what, &self.log_of(late)));
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// Points `command`, and any hostq that it runs, at this sandbox and at nothing else.
    pub fn enter(&self, command: &mut Command) {
        let mut path = OsString::from(self.exe.parent().unwrap_or(Path::new("/")));
        path.push(":");
        path.push(
            env::var_os("PATH")
                .filter(|path| !path.is_empty())
                .unwrap_or_else(|| "/usr/bin:/bin".into()),
        );
        command
            .env("PATH", path)
            .env("HOSTQ_URL", &self.url)
            .env("HOSTQ_KEY", self.file("key"))
            .env("HOSTQ_NAMESPACE", "hostq")
            .env("HOSTQ_CONFIG", self.file("config.toml"));
        if let Some(Server { token, url: Some(url), .. }) = &self.server {
            command.env("HOSTQ_SERVER", url).env("HOSTQ_TOKEN", token);
        }
        for variable in hostq_link::TLS_VARIABLES {
            command.env_remove(variable);
        }
    }

    fn hostq(&self, verb: &str) -> Command {
        let mut command = Tethered::command(self.exe);
        self.enter(command.arg(verb));
        command
    }

    /// Runs a short command, and gives all that it printed.
    fn output_of(&self, verb: &str, mut command: Command) -> Result<String, Error> {
        let log = self.log_of(verb);
        folder::write(&log, "")?;
        folder::log_to(&mut command, &log)?;
        let mut process = Tethered::spawn(command, self.folder)?;
        let started = Instant::now();
        while started.elapsed() < START_LIMIT {
            signals::check()?;
            match process.wait(POLL) {
                Some(0) => return fs::read_to_string(&log).trying_to(format!("read {log:?}")),
                Some(code) => {
                    return Err(Error::process(
                        format!("hostq {verb} exited with code {code}"),
                        &log,
                    ));
                }
                None => {}
            }
        }
        Err(Error::process(format!("hostq {verb} did not end within {START_LIMIT:?}"), &log))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn log_of(&self, name: &str) -> PathBuf {
        self.file(&format!("{name}.log"))
    }
}

fn online_hosts(listing: &str) -> Vec<String> {
    listing
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|host| host["online"] == true)
        .filter_map(|host| Some(host["host"].as_str()?.to_owned()))
        .collect()
}
