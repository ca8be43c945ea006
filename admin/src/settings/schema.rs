//! What a config file may hold.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf, time::Duration};

use hostq_producer::{HostName, PoolName, State};
use hostq_shared::{spec::parse_duration, text::quoted};
use serde::{Deserialize, Deserializer, de::Error};

/// How log lines are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// For people.
    #[default]
    Text,
    /// One object a line.
    Json,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub url: Option<Urls>,
    pub key: Option<PathBuf>,
    pub namespace: Option<String>,
    pub trust: Option<PathBuf>,
    #[serde(deserialize_with = "duration")]
    pub history_age: Option<Duration>,
    #[serde(deserialize_with = "size")]
    pub history_bytes: Option<u64>,
    pub classic_queues: Option<bool>,
    pub log_format: Option<LogFormat>,
    pub tls: Tls,
    pub worker: Option<WorkerSettings>,
    pub collector: Option<CollectorSettings>,
    pub server: Option<ServerSettings>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a URL in quotes, or a list of them")]
pub enum Urls {
    One(String),
    Several(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tls] table")]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The `[worker]` table. What is not set takes the worker's own default.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [worker] table")]
#[expect(missing_docs, reason = "each field is the `Worker` option of the same name")]
pub struct WorkerSettings {
    pub name: Option<HostName>,
    pub state_dir: Option<PathBuf>,
    pub trust: Option<PathBuf>,
    pub labels: BTreeMap<String, String>,
    pub pools: Vec<PoolName>,
    pub concurrency: Option<usize>,
    pub module_dir: Option<PathBuf>,
    pub handlers: Option<Vec<String>>,
    /// A Python app, as `MODULE:NAME`, in place of `handlers`.
    pub app: Option<String>,
    pub processes: Option<usize>,
    pub recycle_after: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub recycle_above: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub output_cap: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub state_budget: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub result_bytes: Option<u64>,
    #[serde(deserialize_with = "duration")]
    pub kill_grace: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub stop_grace: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub pool_hold: Option<Duration>,
    pub reboot_command: Option<Vec<String>>,
    #[serde(deserialize_with = "duration")]
    pub reboot_timeout: Option<Duration>,
    pub boot_id_file: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
}

/// The `[collector]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [collector] table")]
pub struct CollectorSettings {
    /// The store: a SQLite file, or a `postgres://` URL.
    pub db: Option<PathBuf>,
    /// Where to serve `/metrics` and `/health`.
    pub metrics: Option<SocketAddr>,
    /// How long to keep finished jobs.
    #[serde(deserialize_with = "duration")]
    pub keep: Option<Duration>,
}

/// The `[server]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [server] table")]
pub struct ServerSettings {
    /// The store: a SQLite file, or a `postgres://` URL.
    pub db: Option<PathBuf>,
    /// Where to listen.
    pub listen: Option<SocketAddr>,
    /// The address at which people reach it, with any path prefix.
    pub public_url: Option<String>,
    /// The key that it signs with. Without one it only reads.
    pub key: Option<PathBuf>,
    /// The keys whose work it may sign.
    pub trust: Option<PathBuf>,
    /// Its certificate chain.
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key.
    pub tls_key: Option<PathBuf>,
    /// Where to serve the collector's `/metrics`.
    pub metrics: Option<SocketAddr>,
    /// How long to keep finished jobs.
    #[serde(deserialize_with = "duration")]
    pub keep: Option<Duration>,
    /// The `[[server.webhook]]` tables.
    pub webhook: Vec<WebhookSettings>,
}

/// One `[[server.webhook]]` table.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[server.webhook]] table")]
pub struct WebhookSettings {
    /// Identifies it across restarts.
    pub name: String,
    /// Where to post.
    pub url: String,
    /// The key of its signatures, as `whsec_` and base64.
    pub secret: String,
    /// What it is told about.
    #[serde(default)]
    pub on: WebhookSubject,
    /// What it is sent.
    #[serde(default)]
    pub format: WebhookFormat,
    /// Only for these states.
    #[serde(default)]
    pub states: Vec<State>,
    /// Only for jobs of this name.
    pub job_name: Option<String>,
    /// Only for jobs with all these tags.
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
}

/// What a webhook is told about.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookSubject {
    /// Each job that ends.
    #[default]
    Job,
    /// Each task that ends.
    Task,
}

/// What a webhook is sent.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    /// The job or task.
    #[default]
    Json,
    /// A line for a chat service.
    Text,
}

impl Config {
    /// Fills what is not set from `lower`. Each daemon's table counts as a whole.
    pub fn over(self, lower: Self) -> Self {
        Self {
            url: self.url.or(lower.url),
            key: self.key.or(lower.key),
            namespace: self.namespace.or(lower.namespace),
            trust: self.trust.or(lower.trust),
            history_age: self.history_age.or(lower.history_age),
            history_bytes: self.history_bytes.or(lower.history_bytes),
            classic_queues: self.classic_queues.or(lower.classic_queues),
            log_format: self.log_format.or(lower.log_format),
            tls: Tls {
                ca: self.tls.ca.or(lower.tls.ca),
                cert: self.tls.cert.or(lower.tls.cert),
                key: self.tls.key.or(lower.tls.key),
            },
            worker: self.worker.or(lower.worker),
            collector: self.collector.or(lower.collector),
            server: self.server.or(lower.server),
        }
    }

    /// Every path that is set.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { key, trust, tls, worker, collector, server, .. } = self;
        let of_worker = worker.iter_mut().flat_map(|worker| {
            let WorkerSettings { state_dir, trust, module_dir, boot_id_file, .. } = worker;
            [state_dir, trust, module_dir, boot_id_file]
        });
        let is_url = |db: &PathBuf| db.to_str().is_some_and(|db| db.contains("://"));
        let of_server = server.iter_mut().flat_map(|server| {
            let ServerSettings { db, key, trust, tls_cert, tls_key, .. } = server;
            [db, key, trust, tls_cert, tls_key]
        });
        let with_stores = collector.iter_mut().map(|collector| &mut collector.db).chain(of_server);
        let with_stores = with_stores.filter(move |db| !db.as_ref().is_some_and(is_url));
        let shared = [key, trust, &mut tls.ca, &mut tls.cert, &mut tls.key];
        shared.into_iter().chain(of_worker).chain(with_stores).flatten()
    }
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&spelling(from)?).map(Some).map_err(D::Error::custom)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parse_size(&spelling(from)?).map(Some).map_err(D::Error::custom)
}

/// `64KiB` or `1.5GB`. A bare number is bytes.
pub fn parse_size(typed: &str) -> Result<u64, String> {
    let parsed = typed.parse::<bytesize::ByteSize>().map(|size| size.0);
    parsed.map_err(|_| format!("{} is not a size like 64KiB or 1GiB", quoted(typed)))
}

/// A value as it would be typed after a flag, whether or not it is in quotes.
fn spelling<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_tell_binary_units_from_decimal_ones() {
        assert_eq!(
            [parse_size("1GiB"), parse_size("1 kB"), parse_size("12")],
            [Ok(1 << 30), Ok(1000), Ok(12)]
        );
        assert!(parse_size("-1").is_err() && parse_size("big").is_err());
    }
}
