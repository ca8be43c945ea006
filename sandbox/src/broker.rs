use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::cluster::{Cluster, START_LIMIT, await_listening};
use crate::error::{Context, Error};
use crate::folder::{self, Folder};
use crate::port::Port;
use crate::tether::Tethered;

const USER: &str = "sandbox";

/// Settings for a [`Broker`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct BrokerBuilder {
    config: String,
}

impl BrokerBuilder {
    /// Adds lines to `rabbitmq.conf`, such as `heartbeat = 2`.
    pub fn config(mut self, lines: &str) -> Self {
        self.config.push_str(lines);
        self.config.push('\n');
        self
    }

    /// Starts one node, and waits until it takes connections.
    pub fn start(self) -> Result<Broker, Error> {
        self.start_in(Arc::new(Folder::new("hostq-broker-")?))
    }

    /// Starts a cluster, and waits until every node has joined it.
    pub fn start_cluster(self, nodes: usize) -> Result<Vec<Broker>, Error> {
        let cluster = Arc::new(Cluster::open(Arc::new(Folder::new("hostq-broker-")?))?);
        let mut config =
            self.config + "cluster_formation.peer_discovery_backend = classic_config\n";
        // One at a time, each told only of those before it, so that all join the first.
        (1..=nodes)
            .map(|number| {
                config += &format!(
                    "cluster_formation.classic_config.nodes.{number} = {}\n",
                    node_name(number)
                );
                Broker::start_node(cluster.clone(), number, config.clone())
            })
            .collect()
    }

    pub(crate) fn start_in(self, folder: Arc<Folder>) -> Result<Broker, Error> {
        Broker::start_node(Arc::new(Cluster::open(folder)?), 1, self.config)
    }
}

/// A private RabbitMQ node on free loopback ports, with its data in a temporary folder.
///
/// It needs no root, has no plugins, and shares nothing with a system RabbitMQ. It is killed, and
/// its folder removed, when this value is dropped or its process dies.
///
/// The installation is `$HOSTQ_RABBITMQ` (a prefix or an `sbin` folder), or else the first of
/// `${XDG_CACHE_HOME:-~/.cache}/hostq/rabbitmq`, `PATH` and `/usr/lib/rabbitmq/bin` that has one.
#[derive(Debug)]
pub struct Broker {
    server: Option<Tethered>,
    name: String,
    home: PathBuf,
    config: String,
    port: Port,
    distribution_port: Port,
    cluster: Arc<Cluster>,
}

impl Broker {
    /// Begins a broker or a cluster.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// The AMQP address, with an administrator's name and random password.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The same address with another loopback port, such as a relay's.
    pub fn url_at(&self, port: u16) -> String {
        format!("amqp://{USER}:{}@127.0.0.1:{port}/%2f", self.cluster.password)
    }

    /// The AMQP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The Erlang node's name, as `rabbitmqctl` prints it.
    pub fn node(&self) -> &str {
        &self.name
    }

    /// The file that holds what the node has logged since its latest start.
    pub fn log_file(&self) -> PathBuf {
        self.home.join("log")
    }

    /// Kills the node with SIGKILL, and waits until it is gone. Its data stays.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kills the node if it is running, and starts it on the same data and port.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.kill();
        let config = format!(
            "listeners.tcp.1 = 127.0.0.1:{}\ndistribution.listener.interface = 127.0.0.1\n\
             default_user = {USER}\ndefault_pass = {password}\nlog.console.use_colors = off\n{}",
            self.port(),
            self.config,
            password = self.cluster.password,
        );
        folder::write(&self.home.join("rabbitmq.conf"), &config)?;
        folder::write(&self.log_file(), "")?;
        let mut command = self.script("rabbitmq-server");
        folder::log_to(&mut command, &self.log_file())?;
        let mut server = Tethered::spawn(command, &self.cluster.folder)?;
        await_listening("RabbitMQ", &mut server, &self.port, &self.log_file())?;
        self.server = Some(server);
        Ok(())
    }

    /// Runs `rabbitmqctl` on this node and gives its stdout. A failure is an error.
    pub fn ctl(&self, args: &[&str]) -> Result<String, Error> {
        self.tool("rabbitmqctl", args)
    }

    /// Like [`ctl`](Self::ctl), for another of RabbitMQ's tools, such as `rabbitmq-queues`.
    pub fn tool(&self, tool: &str, args: &[&str]) -> Result<String, Error> {
        // The tool is an Erlang node too, and listens. Its port also names its output files.
        let claim = Port::claim()?;
        let port = claim.number().to_string();
        let [stdout, stderr] =
            ["out", "err"].map(|kind| self.home.join(format!("tool-{port}.{kind}")));
        let create = |path| File::create(path).trying_to(format!("create {path:?}"));
        let mut command = self.script(tool);
        command
            .args(args)
            .env("RABBITMQ_CTL_DIST_PORT_MIN", &port)
            .env("RABBITMQ_CTL_DIST_PORT_MAX", &port)
            .stdin(Stdio::null())
            .stdout(create(&stdout)?)
            .stderr(create(&stderr)?);
        let code = Tethered::spawn(command, &self.cluster.folder)?.wait(START_LIMIT);
        let output = fs::read_to_string(&stdout).trying_to(format!("read the output of {tool}"))?;
        match code {
            Some(0) => Ok(output),
            Some(code) => {
                Err(Error::process(format!("{tool} {args:?} exited with code {code}"), &stderr))
            }
            None => Err(Error::process(
                format!("{tool} {args:?} did not end within {START_LIMIT:?}"),
                &stderr,
            )),
        }
    }

    fn start_node(cluster: Arc<Cluster>, number: usize, config: String) -> Result<Self, Error> {
        let home = cluster.folder.path().join(format!("rabbitmq{number}"));
        fs::create_dir(&home).trying_to(format!("create {home:?}"))?;
        let mut broker = Self {
            server: None,
            name: node_name(number),
            home,
            config,
            port: Port::claim()?,
            distribution_port: Port::claim()?,
            cluster,
        };
        broker.restart()?;
        Ok(broker)
    }

    fn script(&self, name: &str) -> Command {
        let mut command = self.cluster.script(name);
        // Each default lies in /etc or /var. Most of these files need not exist.
        for (variable, file) in [
            ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONFIG_FILES", "conf.d"),
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "logs"),
        ] {
            command.env(variable, self.home.join(file));
        }
        command
            .env("RABBITMQ_NODENAME", &self.name)
            .env("RABBITMQ_DIST_PORT", self.distribution_port.number().to_string())
            .env("RABBITMQ_LOGS", "-")
            // Unbound: by default every broker pins its schedulers to the same cores.
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u");
        command
    }
}

fn node_name(number: usize) -> String {
    format!("rabbit{number}@localhost")
}
