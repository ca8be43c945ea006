//! Settings: from flags, then variables, then config files.

mod file;
mod schema;

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use hostq_link::BrokerSettings;
use hostq_producer::{Broker, Client, ClientBuilder, Key, KeyError};
use serde::{Deserialize, Serialize};

pub use self::schema::{
    CollectorSettings, LogFormat, ServerSettings, WebhookFormat, WebhookSettings, WebhookSubject,
    WorkerSettings, parse_size,
};
use self::{
    file::path_in,
    schema::{Config, Urls},
};
use crate::error::{Error, Result};

/// The settings that were given as flags, which win over variables and files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overrides {
    /// The broker's URL.
    pub url: Option<String>,
    /// The file of the signing key.
    pub key: Option<PathBuf>,
    /// The prefix of every queue and exchange.
    pub namespace: Option<String>,
    /// The config file to read in place of the usual ones.
    pub config: Option<PathBuf>,
    /// The worker for `localhost` does not inherit it, since its last log line is shown as text.
    #[serde(skip)]
    pub log_format: Option<LogFormat>,
}

/// Opens a key file that has a passphrase, as by asking for it on a terminal.
pub type Unlock = fn(&Path) -> Result<Key>;

/// Everything that is set. Nothing is opened or checked until a verb asks for it.
pub struct Settings {
    config: Config,
    /// Kept once it is open, so that its passphrase is asked for once.
    key: OnceLock<Key>,
    unlock: Unlock,
    pub(crate) overrides: Overrides,
    /// How to write log lines.
    pub log_format: LogFormat,
    /// The `[worker]` table.
    pub worker: WorkerSettings,
    /// The `[collector]` table.
    pub collector: CollectorSettings,
    /// The `[server]` table.
    pub server: ServerSettings,
}

impl Settings {
    /// Reads the variables and the config files.
    pub fn load(flags: Overrides, unlock: Unlock) -> Result<Self> {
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
            server: config.server.take().unwrap_or_default(),
            config,
            key: OnceLock::new(),
            unlock,
            overrides: given,
        })
    }

    /// The broker, with its namespace and TLS files.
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

    /// The file of the signing key, if one is set.
    pub fn key_file(&self) -> Option<&Path> {
        self.config.key.as_deref()
    }

    /// Opens the signing key, asking for its passphrase if it has one.
    pub fn key(&self) -> Result<Key> {
        let path = self.key_file().ok_or(hostq_producer::Error::NoKey)?;
        let key = self.key.get().cloned().map_or_else(|| self.open_key(path), Ok)?;
        Ok(self.key.get_or_init(|| key).clone())
    }

    /// The server's key. A person's own key counts only if the flag names it, since every operator's
    /// token gets its rights.
    pub fn server_key(&self) -> Result<Option<Key>> {
        self.server_key_file().map(|path| self.open_key(path)).transpose()
    }

    pub(crate) fn server_key_file(&self) -> Option<&Path> {
        self.overrides.key.as_deref().or(self.server.key.as_deref())
    }

    fn open_key(&self, path: &Path) -> Result<Key> {
        match Key::read(path) {
            Err(KeyError::NeedsPassphrase(_)) => (self.unlock)(path),
            key => Ok(key?),
        }
    }

    /// A client that only reads, and so leaves the key alone.
    pub fn reader(&self) -> Result<ClientBuilder> {
        Ok(Client::builder(self.broker()?))
    }

    /// A client that signs.
    pub fn signer(&self) -> Result<ClientBuilder> {
        Ok(self.reader()?.key(self.key()?))
    }

    /// A client that may also retry and resume the jobs of the keys in a trust file.
    pub fn signer_trusting(&self, flag: Option<PathBuf>) -> Result<ClientBuilder> {
        Ok(self.trusting(self.signer()?, flag))
    }

    /// Gives a client the trust file that `flag` names, or else the one that is set.
    pub fn trusting(&self, client: ClientBuilder, flag: Option<PathBuf>) -> ClientBuilder {
        match flag.or_else(|| self.config.trust.clone()) {
            Some(file) => client.trust_file(file),
            None => client,
        }
    }
}

fn text_in(variable: &str) -> Result<Option<String>> {
    let text = |value: PathBuf| value.into_os_string().into_string().ok();
    path_in(variable)
        .map(|value| text(value).ok_or_else(|| Error::Invalid(format!("{variable} is not UTF-8"))))
        .transpose()
}
