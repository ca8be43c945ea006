//! A worker's settings, once they have been checked.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::PathBuf, time::Duration};

use hostq_shared::{Broker, HostName, PoolName, topology::Route};

use crate::{metrics::Metrics, modules::Modules, state_dir::StateDir, trust_file::TrustFile};

/// The settings that need no checking, at their defaults unless the builder changed them.
#[derive(Debug, Clone)]
pub(crate) struct Tuning {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) concurrency: usize,
    pub(crate) output_cap: u64,
    pub(crate) state_budget: u64,
    pub(crate) result_bytes: usize,
    pub(crate) kill_grace: Duration,
    pub(crate) pool_hold: Duration,
    pub(crate) reboot_command: Vec<String>,
    pub(crate) reboot_timeout: Duration,
    pub(crate) boot_id_file: PathBuf,
    pub(crate) metrics: Option<SocketAddr>,
    /// Where tasks start, in place of their user's home.
    pub(crate) folder: Option<PathBuf>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            labels: BTreeMap::new(),
            concurrency: 8,
            output_cap: 1 << 30,
            state_budget: 4 << 30,
            result_bytes: 64 * 1024,
            kill_grace: Duration::from_secs(5),
            pool_hold: Duration::from_secs(20 * 60),
            reboot_command: vec!["reboot".into()],
            reboot_timeout: Duration::from_secs(10 * 60),
            boot_id_file: "/proc/sys/kernel/random/boot_id".into(),
            metrics: None,
            folder: None,
        }
    }
}

/// What every part of a running worker shares.
pub(crate) struct Site {
    pub(crate) broker: Broker,
    pub(crate) name: HostName,
    /// Its own queue; an ephemeral worker has none.
    pub(crate) route: Option<Route>,
    pub(crate) pools: Vec<PoolName>,
    pub(crate) tuning: Tuning,
    pub(crate) state_dir: StateDir,
    pub(crate) trust: TrustFile,
    pub(crate) modules: Modules,
    pub(crate) metrics: Metrics,
}

impl Site {
    /// Whether this is a submitter's own temporary worker.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self.route, Some(Route::Local(_)))
    }

    pub(crate) fn boot_id(&self) -> String {
        fs::read_to_string(&self.tuning.boot_id_file).unwrap_or_default().trim().into()
    }
}
