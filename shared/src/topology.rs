//! The name of every exchange, queue and routing key.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{HostName, JobId, Namespace, PoolName};

/// The key of a message that only marks a place in a stream.
pub const MARKER_KEY: &str = "marker";
/// The key, on the tasks exchange, that asks every host for its announcement and recent results.
pub const ROLL_CALL_KEY: &str = "rollcall";
/// The key, on the tasks exchange, of the stream of pools' cancels.
pub const CANCELS_KEY: &str = "cancels";
/// The key, on the tasks exchange, of a marker in the stream of remainders.
pub const REMAINDERS_KEY: &str = "remainder";
/// The key, on the tasks exchange, of the stream of pools' pauses and rates.
pub const CONTROLS_KEY: &str = "controls";
/// The key, on the tasks exchange, of the stream of large copies' chunks.
pub const FILES_KEY: &str = "files";
/// The key, on the replies exchange, that collectors answer.
pub const LOOKUP_KEY: &str = "lookup";
/// The key, on the replies exchange, that the leading server answers.
pub const SERVER_KEY: &str = "server";
/// Ends the name of an ephemeral worker, so that a broker user can be held to such names.
pub const EPHEMERAL_SUFFIX: &str = ".ephemeral";
/// Stands for the job in the key of a message about a whole host.
pub const NO_JOB: &str = "00000000-0000-0000-0000-000000000000";

/// One of the four topic exchanges.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    /// Orders and requests, on their way to workers.
    Tasks,
    /// Records and events, keyed by job ID.
    Results,
    /// Hosts' announcements.
    Hosts,
    /// Logs and look-ups, which nothing keeps.
    Replies,
}

impl Exchange {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Tasks, Self::Results, Self::Hosts, Self::Replies];

    /// Its name on the broker.
    pub fn name(self, namespace: &Namespace) -> String {
        let suffix = match self {
            Self::Tasks => "tasks",
            Self::Results => "results",
            Self::Hosts => "hosts",
            Self::Replies => "replies",
        };
        format!("{namespace}.{suffix}")
    }
}

/// The key of a message on the hosts exchange.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RosterKey {
    /// A host's own announcement.
    Host(HostName),
    /// The announcement of an ephemeral worker. A pool's workers share one key, so that readers
    /// keep one announcement however many workers come and go.
    Ephemeral(PoolName),
    /// A submitter's word that the host is gone.
    Forget(HostName),
    /// Word that a task queue has been made anew.
    Queue(Route),
    /// Word that one of a pool's queues for batches has been made anew.
    BatchQueue(PoolName),
}

impl RosterKey {
    /// The pool that it is about.
    pub fn pool(self) -> Option<PoolName> {
        match self {
            Self::Ephemeral(pool) | Self::BatchQueue(pool) | Self::Queue(Route::Pool(pool)) => {
                Some(pool)
            }
            _ => None,
        }
    }

    /// `None` for any other key.
    pub fn parse(key: &str) -> Option<Self> {
        match key.split_once('.')? {
            ("host", name) => name.parse().ok().map(Self::Host),
            ("ephemeral", pool) => pool.parse().ok().map(Self::Ephemeral),
            ("forget", name) => name.parse().ok().map(Self::Forget),
            ("queue", route) => match route.strip_prefix("batch.") {
                Some(pool) => pool.parse().ok().map(Self::BatchQueue),
                None => route.parse().ok().map(Self::Queue),
            },
            _ => None,
        }
    }
}

impl fmt::Display for RosterKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(name) => write!(formatter, "host.{name}"),
            Self::Ephemeral(pool) => write!(formatter, "ephemeral.{pool}"),
            Self::Forget(name) => write!(formatter, "forget.{name}"),
            Self::Queue(route) => write!(formatter, "queue.{route}"),
            Self::BatchQueue(pool) => write!(formatter, "queue.batch.{pool}"),
        }
    }
}

/// One of the streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Everything published to the results exchange.
    History,
    /// Everything published to the hosts exchange.
    Roster,
    /// Cancels of pool tasks, and the questions of pools' workers about modules.
    Cancels,
    /// What is left of the batches that workers hold.
    Remainders,
    /// Pools' pauses and rates. It is the only one that drops nothing for its age.
    Controls,
    /// The encrypted chunks of large copies.
    Files,
}

impl Stream {
    /// Those that every namespace has. The others come with its first pool or large copy.
    pub const ALL: [Self; 3] = [Self::History, Self::Roster, Self::Cancels];

    /// Its name on the broker.
    pub fn name(self, namespace: &Namespace) -> String {
        let suffix = match self {
            Self::History => "history",
            Self::Roster => "roster",
            Self::Cancels => "cancels",
            Self::Remainders => "remainders",
            Self::Controls => "controls",
            Self::Files => "files",
        };
        format!("{namespace}.{suffix}")
    }

    /// The exchange and binding key that feed it.
    pub fn source(self) -> (Exchange, &'static str) {
        match self {
            Self::History => (Exchange::Results, "#"),
            Self::Roster => (Exchange::Hosts, "#"),
            Self::Cancels => (Exchange::Tasks, CANCELS_KEY),
            Self::Remainders => (Exchange::Tasks, "remainder.#"),
            Self::Controls => (Exchange::Tasks, CONTROLS_KEY),
            Self::Files => (Exchange::Tasks, FILES_KEY),
        }
    }

    /// The routing key of a marker in it.
    pub fn marker_key(self) -> &'static str {
        match self {
            Self::History | Self::Roster => MARKER_KEY,
            Self::Cancels => CANCELS_KEY,
            Self::Remainders => REMAINDERS_KEY,
            Self::Controls => CONTROLS_KEY,
            Self::Files => FILES_KEY,
        }
    }
}

/// A task queue, written as its routing key: `host.web1`, `pool.build` or `local.<ID>`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum Route {
    /// One host's queue.
    Host(HostName),
    /// A pool's queue.
    Pool(PoolName),
    /// The queue of the temporary worker of one job or play.
    Local(JobId),
}

impl Route {
    /// The queue of a host, in a job whose `localhost` is the temporary worker of `local_scope`.
    pub fn to_host(host: &HostName, local_scope: Option<JobId>) -> Self {
        match local_scope {
            Some(scope) if *host == HostName::localhost() => Self::Local(scope),
            _ => Self::Host(host.clone()),
        }
    }

    /// The name under which the queue's worker answers; none for a pool.
    pub fn host(&self) -> Option<HostName> {
        match self {
            Self::Host(host) => Some(host.clone()),
            Self::Local(_) => Some(HostName::localhost()),
            Self::Pool(_) => None,
        }
    }

    /// The queue's name on the broker.
    pub fn queue(&self, namespace: &Namespace) -> String {
        format!("{namespace}.{self}")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(formatter, "host.{host}"),
            Self::Pool(pool) => write!(formatter, "pool.{pool}"),
            Self::Local(scope) => write!(formatter, "local.{scope}"),
        }
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(key: &str) -> Result<Self, String> {
        let route = match key.split_once('.') {
            Some(("host", name)) => name.parse().map(Self::Host).ok(),
            Some(("pool", name)) => name.parse().map(Self::Pool).ok(),
            Some(("local", scope)) => scope.parse().map(Self::Local).ok(),
            _ => None,
        };
        route.ok_or_else(|| "a target is host.NAME or pool.NAME".into())
    }
}

impl TryFrom<String> for Route {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        key.parse()
    }
}

impl From<Route> for String {
    fn from(route: Route) -> Self {
        route.to_string()
    }
}

/// Who speaks in the history, and about what. Readers believe this, never the body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topic {
    /// `<job>`: a submitter, about a job.
    Submitter(JobId),
    /// `<job>.<host>`: a host, about its tasks in a job.
    Tasks(JobId, HostName),
    /// `00000000-….<host>`: a host, about itself.
    Host(HostName),
}

impl Topic {
    /// Reads a routing key of the results exchange.
    pub fn parse(key: &str) -> Option<Self> {
        let (job, host) = key.split_at_checked(NO_JOB.len())?;
        let job_id = || Uuid::try_parse(job).ok().and_then(|_| job.parse().ok());
        if host.is_empty() {
            return job_id().map(Self::Submitter);
        }
        let host = host.strip_prefix('.')?.parse().ok()?;
        if job == NO_JOB { Some(Self::Host(host)) } else { Some(Self::Tasks(job_id()?, host)) }
    }

    /// The job spoken of.
    pub fn job(&self) -> Option<JobId> {
        match self {
            Self::Submitter(job) | Self::Tasks(job, _) => Some(*job),
            Self::Host(_) => None,
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Submitter(job) => write!(formatter, "{job}"),
            Self::Tasks(job, host) => write!(formatter, "{job}.{host}"),
            Self::Host(host) => write!(formatter, "{NO_JOB}.{host}"),
        }
    }
}

/// The key of an answer to the reader that chose `token`: from a host, or from a collector.
pub fn reply_key(token: Uuid, host: Option<&HostName>) -> String {
    match host {
        Some(host) => format!("reply.{token}.{host}"),
        None => format!("reply.{token}"),
    }
}

/// The key, on the replies exchange, of requests to ephemeral workers, which have no task queue
/// of their own: to the one of a name, or to all that serve a pool.
pub fn ephemeral_key(target: &Route) -> String {
    format!("ephemeral.{target}")
}

/// One of a pool's queues. The kind comes first in its name, since a pool's name may hold dots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolQueue {
    /// Orders of one task, which every worker takes.
    Orders,
    /// Batches, as submitters send them.
    Batches,
    /// What workers hand back of batches. They take from it first.
    Returned,
    /// Always empty. Its consumers are the workers that take batches, however busy they are.
    Workers,
    /// Delivers to one consumer at a time. In a pool with a rate, only that worker starts tasks.
    Lease,
}

impl PoolQueue {
    /// Those that a pool has only once a worker has taken batches.
    pub const FOR_BATCHES: [Self; 3] = [Self::Batches, Self::Returned, Self::Workers];

    /// Its routing key.
    pub fn key(self, pool: &PoolName) -> String {
        let kind = match self {
            Self::Orders => "pool",
            Self::Batches => "batch",
            Self::Returned => "returned",
            Self::Workers => "workers",
            Self::Lease => "lease",
        };
        format!("{kind}.{pool}")
    }

    /// Its name on the broker.
    pub fn name(self, namespace: &Namespace, pool: &PoolName) -> String {
        format!("{namespace}.{}", self.key(pool))
    }

    /// The key of the queue in which a message waits for `seconds`, and then comes to this one.
    /// Only `Orders` and `Batches` have such queues.
    pub fn wait_key(self, pool: &PoolName, seconds: u32) -> String {
        let kind = if self == Self::Orders { "wait" } else { "batchwait" };
        format!("{kind}.{seconds}.{pool}")
    }
}

/// The key of the remainders of a pool's batches.
pub fn remainder_key(pool: &PoolName) -> String {
    format!("{REMAINDERS_KEY}.{pool}")
}
