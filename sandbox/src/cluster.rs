use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use uuid::Uuid;

use crate::error::{Context, Error};
use crate::folder::{self, Folder};
use crate::installation::Installation;
use crate::port::Port;
use crate::signals;
use crate::tether::Tethered;

/// For every Erlang process, RabbitMQ's short-lived helpers included: start no daemon, listen on
/// loopback alone, and sleep when idle, since spinning starves the workers on a small machine.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none";

const PLUGINS: &str = "plugins";

/// Erlang spends time and memory on each possible descriptor, and some containers allow a billion.
const MOST_DESCRIPTORS: u64 = 1 << 20;

/// Only a machine in real trouble takes this long to start a server.
pub(crate) const START_LIMIT: Duration = Duration::from_secs(120);

/// What the nodes of one cluster share: a folder, Erlang's port mapper and cookie, and a password.
#[derive(Debug)]
pub(crate) struct Cluster {
    _epmd: Tethered,
    epmd_port: Port,
    installation: Installation,
    pub password: String,
    pub folder: Arc<Folder>,
}

impl Cluster {
    pub fn open(folder: Arc<Folder>) -> Result<Self, Error> {
        // RabbitMQ pastes its folder into a shell command to run `df`, and hangs on a stray quote.
        if folder.path().to_string_lossy().contains(['\'', '"', '`', '$', '\\', '\n']) {
            return Err(Error::UnsafeFolder(folder.path().to_owned()));
        }
        let installation = Installation::find()?;
        installation.link_core_into(&folder.path().join(PLUGINS)).trying_to(format!(
            "link the libraries of the RabbitMQ in {:?}",
            installation.scripts
        ))?;
        let cookie = folder.path().join(".erlang.cookie");
        folder::write(&cookie, &secret())?;
        fs::set_permissions(&cookie, Permissions::from_mode(0o400))
            .trying_to("protect Erlang's cookie")?;

        let epmd_port = Port::claim()?;
        let log = folder.path().join("epmd.log");
        let mut command = Tethered::command(installation.epmd());
        command.env_clear().args([
            "-address",
            "127.0.0.1",
            "-port",
            &epmd_port.number().to_string(),
        ]);
        folder::log_to(&mut command, &log)?;
        let mut epmd = Tethered::spawn(command, &folder)?;
        await_listening("Erlang's port mapper", &mut epmd, &epmd_port, &log)?;
        Ok(Self { _epmd: epmd, epmd_port, installation, password: secret(), folder })
    }

    /// One of RabbitMQ's scripts, cut off from the user's and the system's settings.
    pub fn script(&self, name: &str) -> Command {
        let mut command = Tethered::command(self.installation.scripts.join(name));
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", self.installation.search_path())
            .env("HOME", self.folder.path())
            .env("LANG", "C.UTF-8")
            .env("RABBITMQ_PLUGINS_DIR", self.folder.path().join(PLUGINS))
            .env("ERL_AFLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_PORT", self.epmd_port.number().to_string())
            .env("ERL_CRASH_DUMP_SECONDS", "0");
        // SAFETY: the closure makes only async-signal-safe system calls, and does not allocate.
        unsafe {
            command.pre_exec(|| {
                let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
                Ok(setrlimit(Resource::RLIMIT_NOFILE, hard.min(MOST_DESCRIPTORS), hard)?)
            });
        }
        command
    }
}

/// Waits until `server` accepts connections on `port`.
pub(crate) fn await_listening(
    name: &str,
    server: &mut Tethered,
    port: &Port,
    log: &Path,
) -> Result<(), Error> {
    let started = Instant::now();
    while TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).is_err() {
        signals::check()?;
        if let Some(code) = server.wait(Duration::from_millis(10)) {
            return Err(Error::process(
                format!("{name} exited with code {code} as it started"),
                log,
            ));
        }
        if started.elapsed() > START_LIMIT {
            return Err(Error::process(
                format!("{name} did not start within {START_LIMIT:?}"),
                log,
            ));
        }
    }
    Ok(())
}

/// A random password or cookie, since every user of the machine can connect to loopback.
fn secret() -> String {
    Uuid::new_v4().simple().to_string()
}
