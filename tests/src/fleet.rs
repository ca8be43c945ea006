use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hostq_sandbox::{Broker, Folder};

use crate::amqp::Amqp;
use crate::binary::hostq_binary;
use crate::brokers::{shared_broker, unique_name};
use crate::call::Call;
use crate::output::Output;
use crate::worker::Host;

/// One test's world: a namespace, a folder, a key, an empty home and any number of workers.
///
/// Dropping it kills the workers with all their supervisors and tasks. If the test has failed, it
/// prints their logs first. Threads may share it.
pub struct Fleet {
    pub(crate) hosts: Mutex<BTreeMap<String, Arc<Mutex<Host>>>>,
    url: Mutex<String>,
    namespace: String,
    folder: Arc<Folder>,
}

impl Fleet {
    /// A fleet with no workers yet, on the shared broker.
    #[expect(clippy::new_without_default, reason = "it starts processes, which no default should")]
    pub fn new() -> Self {
        Self::on(shared_broker())
    }

    /// A fleet on the shared broker, with these workers online.
    pub fn with_workers(names: &[&str]) -> Self {
        let fleet = Self::new();
        fleet.start_workers(names);
        fleet
    }

    /// A fleet with no workers yet, on `broker`.
    pub fn on(broker: &Broker) -> Self {
        Self::at(&broker.url())
    }

    /// A fleet with no workers yet, whose commands and workers use `url`.
    pub fn at(url: &str) -> Self {
        let fleet = Self {
            hosts: Mutex::default(),
            url: Mutex::new(url.to_owned()),
            namespace: unique_name(),
            folder: Arc::new(Folder::new("hostq-test-").unwrap()),
        };
        fs::create_dir(fleet.home()).unwrap();
        fleet.keygen("key");
        fleet
    }

    /// The same fleet in a fixed namespace, which no other test may use.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.to_owned();
        self
    }

    /// The broker's address.
    pub fn url(&self) -> String {
        self.url.lock().unwrap().clone()
    }

    /// Changes the address for commands and workers that start from now on.
    pub fn set_url(&self, url: &str) {
        *self.url.lock().unwrap() = url.to_owned();
    }

    /// The start of the name of each of this fleet's queues and exchanges.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The fleet's folder, where commands run. Only its owner can enter it.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// A path in the fleet's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file in the fleet's folder, making its parents.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Reads a file in the fleet's folder. One that does not exist yet is empty.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// `HOME` for commands and workers. It starts empty.
    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// The private key that commands sign with.
    pub fn key(&self) -> PathBuf {
        self.path("key")
    }

    /// The workers' trust file, which holds that key.
    pub fn trust_file(&self) -> PathBuf {
        self.path("key.pub")
    }

    /// Makes the key files `name` and `name.pub`, and gives the first.
    pub fn keygen(&self, name: &str) -> PathBuf {
        self.run(["keygen", name]).success();
        self.path(name)
    }

    /// Runs `hostq` to its end.
    #[track_caller]
    pub fn run(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.hostq(args).run()
    }

    /// A `hostq` command to adjust, or to run in the background.
    pub fn hostq(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Call {
        self.command(hostq_binary()).args(args)
    }

    /// Any program, with only the fleet's variables, and with `hostq` first on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Call {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let folders = hostq_binary()
            .parent()
            .map(Path::to_owned)
            .into_iter()
            .chain(env::split_paths(&inherited));
        Call::new(program, &self.folder)
            .env_clear()
            .env("PATH", env::join_paths(folders).unwrap())
            .env("HOME", self.home())
            .env("LANG", "C.UTF-8")
            .env("HOSTQ_URL", self.url())
            .env("HOSTQ_KEY", self.key())
            .env("HOSTQ_NAMESPACE", &self.namespace)
    }

    /// A new plain connection to the fleet's broker.
    pub fn amqp(&self) -> Amqp {
        Amqp::connect(&self.url())
    }
}
