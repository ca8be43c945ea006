//! Settings: from flags, then variables, then config files.

mod file;
mod schema;

use std::{
    env,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, bail};
use hostq_link::BrokerSettings;
use hostq_producer::{Broker, Client, ClientBuilder, Error, Key, KeyError};

use self::schema::{Config, Urls};
use crate::{logging::LogFormat, show};

pub use self::schema::{CollectorSettings, WorkerSettings};

const PASSPHRASE_TRIES: usize = 3;

// The variables are not clap's to read: it would show their values, and take an empty one as set.
#[derive(Clone, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Settings", next_display_order = 1000)]
pub struct Flags {
    /// The broker, as amqp(s)://USER:PASSWORD@HOST:PORT/VHOST [env: HOSTQ_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The private key that signs jobs [env: HOSTQ_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The prefix of every queue and exchange; hostq by default [env: HOSTQ_NAMESPACE]
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// The config file, in place of those in /etc/hostq and ~/.config/hostq [env: HOSTQ_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to write log lines; text by default
    #[arg(long, global = true, value_name = "FORMAT")]
    #[serde(skip)]
    log_format: Option<LogFormat>,
}

/// Everything that is set. Nothing is opened or checked until a verb asks for it.
pub struct Settings {
    config: Config,
    /// Kept once it is open, so that its passphrase is asked for once.
    key: OnceLock<Key>,
    pub flags: Flags,
    pub log_format: LogFormat,
    pub worker: WorkerSettings,
    pub collector: CollectorSettings,
}

impl Settings {
    pub fn load(flags: Flags) -> Result<Self> {
        let given = flags.clone();
        let files = match flags.config.or_else(|| path_in("HOSTQ_CONFIG")) {
            Some(path) => file::read(&path)?,
            None => file::read_usual()?,
        };
        let [ca, cert, key] = hostq_link::TLS_VARIABLES.map(path_in);
        let mut config = Config {
            url: flags.url.or(text_in("HOSTQ_URL")?).map(Urls::One),
            key: flags.key.or_else(|| path_in("HOSTQ_KEY")),
            namespace: flags.namespace.or(text_in("HOSTQ_NAMESPACE")?),
            log_format: flags.log_format,
            tls: schema::Tls { ca, cert, key },
            ..Config::default()
        }
        .over(files);
        Ok(Self {
            log_format: config.log_format.unwrap_or_default(),
            worker: config.worker.take().unwrap_or_default(),
            collector: config.collector.take().unwrap_or_default(),
            config,
            key: OnceLock::new(),
            flags: given,
        })
    }

    pub fn broker(&self) -> Result<Broker> {
        let config = &self.config;
        let mut broker = match &config.url {
            Some(Urls::One(url)) => Broker::new(url),
            Some(Urls::Several(urls)) => Broker::new(&urls.join(",")),
            None => Broker::new(hostq_link::DEFAULT_URL),
        }?;
        if let Some(namespace) = &config.namespace {
            broker = broker.namespace(namespace)?;
        }
        if let Some(age) = config.history_age {
            broker = broker.history_age(age);
        }
        if let Some(bytes) = config.history_bytes {
            broker = broker.history_bytes(bytes);
        }
        let schema::Tls { ca, cert, key } = &config.tls;
        broker = broker.tls_files(ca.as_deref(), cert.as_deref(), key.as_deref())?;
        Ok(broker.classic_queues(config.classic_queues.unwrap_or(false)))
    }

    pub fn key_file(&self) -> Option<&Path> {
        self.config.key.as_deref()
    }

    /// Opens the signing key, asking for its passphrase if it has one.
    pub fn key(&self) -> Result<Key> {
        let path = self.key_file().ok_or(Error::NoKey)?;
        let key = match self.key.get().cloned().map_or_else(|| Key::read(path), Ok) {
            Err(KeyError::NeedsPassphrase(_)) => unlock(path)?,
            key => key?,
        };
        Ok(self.key.get_or_init(|| key).clone())
    }

    /// A client that only reads, and so leaves the key alone.
    pub fn reader(&self) -> Result<ClientBuilder> {
        Ok(Client::builder(self.broker()?))
    }

    /// A client that signs.
    pub fn signer(&self) -> Result<ClientBuilder> {
        Ok(self.reader()?.key(self.key()?))
    }

    /// A client that also signs again what the keys in a trust file have signed.
    pub fn signer_trusting(&self, flag: Option<PathBuf>) -> Result<ClientBuilder> {
        let signer = self.signer()?;
        Ok(match flag.or_else(|| self.config.trust.clone()) {
            Some(file) => signer.trust_file(file),
            None => signer,
        })
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn text_in(variable: &str) -> Result<Option<String>> {
    let text = |value: PathBuf| value.into_os_string().into_string().ok();
    path_in(variable)
        .map(|value| text(value).context(format!("{variable} is not UTF-8")))
        .transpose()
}

fn unlock(path: &Path) -> Result<Key> {
    let name = path.display().to_string();
    if !io::stdin().is_terminal() && !io::stderr().is_terminal() {
        bail!(
            "the key {name} has a passphrase, and there is no terminal to ask for it on; \
             for unattended use, make a key without one: `hostq keygen PATH`"
        );
    }
    for _ in 0..PASSPHRASE_TRIES {
        let prompt = format!("Passphrase for {}: ", show::one_line(&name));
        show::flush_stderr();
        let passphrase =
            rpassword::prompt_password(prompt).context("cannot read the passphrase")?;
        match Key::read_with_passphrase(path, &passphrase) {
            Err(wrong @ KeyError::WrongPassphrase(_)) => show::note(wrong),
            key => return Ok(key?),
        }
    }
    bail!("the key {name} stays locked, after {PASSPHRASE_TRIES} tries")
}
