//! Where the broker is, and how hostq lays itself out there.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use hostq_shared::{NameError, Namespace};
use lapin::uri::{AMQPScheme, AMQPUri};

/// Where the broker is, if no setting says.
pub const DEFAULT_URL: &str = "amqp://127.0.0.1:5672";
/// The variables that name the CA, the client's certificate and its key.
pub const TLS_VARIABLES: [&str; 3] = ["HOSTQ_TLS_CA", "HOSTQ_TLS_CERT", "HOSTQ_TLS_KEY"];
const HEARTBEAT_SECONDS: u16 = 10;

/// How to reach RabbitMQ. Printing it never shows the password.
#[derive(Clone)]
pub struct Broker {
    pub(crate) addresses: Vec<AMQPUri>,
    pub(crate) tls: Tls,
    pub(crate) namespace: Namespace,
    pub(crate) retention: Duration,
    pub(crate) history_bytes: u64,
    pub(crate) classic_queues: bool,
}

/// The texts of the PEM files for TLS.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub(crate) ca: Option<String>,
    /// The client's certificate chain, and its key.
    pub(crate) identity: Option<(String, String)>,
}

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl From<NameError> for SettingsError {
    fn from(error: NameError) -> Self {
        Self(error.to_string())
    }
}

impl Broker {
    /// One `amqp://` or `amqps://` URL, or those of a cluster's nodes with commas between them.
    pub fn new(urls: &str) -> Result<Self, SettingsError> {
        Ok(Self {
            addresses: split_urls(urls).map(parse_url).collect::<Result<_, _>>()?,
            tls: Tls::default(),
            namespace: Namespace::default(),
            retention: Duration::from_secs(7 * 24 * 3600),
            history_bytes: 8 << 30,
            classic_queues: false,
        })
    }

    /// Reads `HOSTQ_URL` (by default `amqp://127.0.0.1:5672`), `HOSTQ_NAMESPACE`, and the PEM
    /// files `HOSTQ_TLS_CA`, `HOSTQ_TLS_CERT` and `HOSTQ_TLS_KEY`.
    pub fn from_env() -> Result<Self, SettingsError> {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let broker = Self::new(set("HOSTQ_URL").as_deref().unwrap_or(DEFAULT_URL))?;
        let [ca, cert, key] = TLS_VARIABLES.map(|name| set(name).map(PathBuf::from));
        let broker = broker.tls_files(ca.as_deref(), cert.as_deref(), key.as_deref())?;
        match set("HOSTQ_NAMESPACE") {
            Some(namespace) => broker.namespace(&namespace),
            None => Ok(broker),
        }
    }

    /// The prefix of every exchange and queue; `hostq` by default.
    pub fn namespace(mut self, namespace: &str) -> Result<Self, SettingsError> {
        self.namespace = namespace.parse()?;
        Ok(self)
    }

    /// Trusts the certificate authorities in a PEM file, besides any that the system has.
    pub fn tls_ca(mut self, file: impl AsRef<Path>) -> Result<Self, SettingsError> {
        self.tls.ca = Some(read_pem(file.as_ref(), "CERTIFICATE")?);
        Ok(self)
    }

    /// Presents a client certificate, from PEM files. The key has no passphrase.
    pub fn tls_identity(
        mut self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self, SettingsError> {
        let certificate = read_pem(certificate.as_ref(), "CERTIFICATE")?;
        self.tls.identity = Some((certificate, read_pem(key.as_ref(), "PRIVATE KEY")?));
        Ok(self)
    }

    /// How long the history keeps results; 7 days by default. It caps start deadlines, and is how
    /// long a worker remembers tasks and keeps outputs. It applies to the history only when this
    /// program is the one that creates it.
    pub fn history_age(mut self, age: Duration) -> Self {
        self.retention = age.max(Duration::from_secs(1));
        self
    }

    /// The size past which the history drops its oldest results; 8 GiB by default. It applies
    /// only when this program is the one that creates the history. The stream that holds large
    /// copies has the same size and age.
    pub fn history_bytes(mut self, bytes: u64) -> Self {
        self.history_bytes = bytes;
        self
    }

    /// Creates task queues as classic queues, which are lighter than quorum queues but are neither
    /// replicated nor fsynced before the confirm.
    pub fn classic_queues(mut self, classic: bool) -> Self {
        self.classic_queues = classic;
        self
    }
}

/// What hostq's own crates need of a [`Broker`]. The public crates do not export this trait.
pub trait BrokerSettings: Sized {
    /// [`Broker::tls_ca`] and [`Broker::tls_identity`], for whichever files are set.
    fn tls_files(
        self,
        ca: Option<&Path>,
        certificate: Option<&Path>,
        key: Option<&Path>,
    ) -> Result<Self, SettingsError>;
    /// The namespace.
    fn names(&self) -> &Namespace;
    /// How long the history keeps results.
    fn retention(&self) -> Duration;
    /// The size past which the stream of files drops its oldest chunks.
    fn files_bytes(&self) -> u64;
    /// The broker user of the first address.
    fn user(&self) -> &str;
    /// The virtual host of the first address.
    fn vhost(&self) -> &str;
    /// Whether every address is `amqps://`.
    fn uses_tls(&self) -> bool;
}

impl BrokerSettings for Broker {
    fn tls_files(
        self,
        ca: Option<&Path>,
        certificate: Option<&Path>,
        key: Option<&Path>,
    ) -> Result<Self, SettingsError> {
        let broker = ca.into_iter().try_fold(self, Self::tls_ca)?;
        match (certificate, key) {
            (Some(certificate), Some(key)) => broker.tls_identity(certificate, key),
            (None, None) => Ok(broker),
            _ => Err(SettingsError(
                "a client certificate needs both tls.cert and tls.key, and only one is set".into(),
            )),
        }
    }

    fn names(&self) -> &Namespace {
        &self.namespace
    }

    fn retention(&self) -> Duration {
        self.retention
    }

    fn files_bytes(&self) -> u64 {
        self.history_bytes
    }

    fn user(&self) -> &str {
        self.addresses.first().map_or("", |uri| &uri.authority.userinfo.username)
    }

    fn vhost(&self) -> &str {
        self.addresses.first().map_or("/", |uri| &uri.vhost)
    }

    fn uses_tls(&self) -> bool {
        self.addresses.iter().all(|uri| uri.scheme == AMQPScheme::AMQPS)
    }
}

/// Splits only where another URL begins, since a password may hold a comma.
fn split_urls(urls: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(urls);
    std::iter::from_fn(move || {
        let text = rest?;
        let begins_url = |after: &str| ["amqp://", "amqps://"].iter().any(|s| after.starts_with(s));
        let comma = text.match_indices(',').find(|(at, _)| begins_url(text[at + 1..].trim_start()));
        rest = comma.map(|(at, _)| &text[at + 1..]);
        Some(&text[..comma.map_or(text.len(), |(at, _)| at)])
    })
}

fn parse_url(url: &str) -> Result<AMQPUri, SettingsError> {
    let invalid = |why: &str| {
        SettingsError(format!(
            "the broker URL is not valid ({why}); write amqp://USER:PASSWORD@HOST:PORT/VHOST, \
             with any of @ / # ? % in the password percent-encoded"
        ))
    };
    // lapin's messages leave the URL, and so the password, out.
    let mut uri: AMQPUri = url.parse().map_err(|why: String| invalid(&why))?;
    // Otherwise the pieces of a password with a slash in it would be shown as port and vhost.
    let after_authority = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?']));
    if after_authority.is_some_and(|(_, rest)| rest.contains('@')) {
        return Err(invalid("it has an @ after the host"));
    }
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(uri)
}

fn read_pem(path: &Path, label: &str) -> Result<String, SettingsError> {
    let unusable = |why| SettingsError(format!("cannot use {}: {why}", path.display()));
    let text = fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    if label == "PRIVATE KEY" && text.contains("ENCRYPTED") {
        Err(unusable("it has a passphrase; `openssl pkey` writes it without one".into()))
    } else if text.contains(&format!("{label}-----")) {
        // OpenSSL takes byte order marks, stray spaces and an older label, and rustls does not.
        let text = text.replace('\u{feff}', "").replace("X509 CERTIFICATE", "CERTIFICATE");
        Ok(text.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
    } else {
        Err(unusable(format!("it holds no {label} in PEM form")))
    }
}

pub(crate) fn address(uri: &AMQPUri) -> String {
    format!("{}://{}:{}", uri.scheme, uri.authority.host, uri.authority.port)
}

impl fmt::Display for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.addresses.iter().map(address).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Broker({self}, namespace {})", self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_urls_are_split_but_a_password_is_not() {
        let broker = Broker::new("amqp://u:a,b@one:1/, amqps://u:p@two").unwrap();
        assert_eq!(broker.to_string(), "amqp://one:1, amqps://two:5671");
        assert_eq!(broker.addresses[0].authority.userinfo.password, "a,b");
        assert_eq!(broker.addresses[0].vhost, "/");
    }

    #[test]
    fn the_password_is_in_no_message() {
        assert!(!format!("{:?}", Broker::new("amqp://u:hunter2@h").unwrap()).contains("hunter2"));
        for bad in
            ["amqp://u:hunter2@h:x", "u:hunter2@h", "amqp://u:1/hunter2@h", "amqp://u:hunter2#@h"]
        {
            assert!(!Broker::new(bad).unwrap_err().to_string().contains("hunter2"), "{bad}");
        }
    }
}
