//! What each kind of broker user may do.
//!
//! A worker may configure no queue that messages can reach. If it could, it would give that queue
//! a dead-letter key in another host's name, which RabbitMQ checks against no topic permission.

use hostq_link::{
    Broker,
    layout::{Layout, WAITS},
};
use hostq_shared::{
    HostName, Namespace, PoolName,
    topology::{
        CANCELS_KEY, CONTROLS_KEY, EPHEMERAL_SUFFIX, Exchange, FILES_KEY, LOOKUP_KEY, MARKER_KEY,
        PoolQueue, REMAINDERS_KEY, ROLL_CALL_KEY, Route, SERVER_KEY, Stream,
    },
};

use crate::error::{Error, Result};

/// A job's ID or a reader's token. It has no room for a binding's wildcards.
const ID: &str = "[0-9a-f-]{36}";
const REPLY_QUEUE: &str = r"reply\.[0-9a-f]+";

/// Whom a broker user is for.
#[derive(Clone)]
pub enum Role {
    /// One host's worker, with the pools that it serves. [`Role::host`] checks the name.
    Host(HostName, Vec<PoolName>),
    /// Any number of ephemeral workers of these pools.
    Ephemeral(Vec<PoolName>),
    /// Someone who runs, cancels and reads jobs.
    Submitter(HostName),
    /// Someone who only reads jobs and lists hosts.
    Reader(HostName),
    /// `hostq collect`.
    Collector(HostName),
    /// `hostq serve`.
    Server(HostName),
}

/// One user's permissions, as RabbitMQ's regular expressions.
pub struct Permissions {
    pub configure: String,
    pub write: String,
    pub read: String,
    pub topics: [TopicPermissions; 4],
}

/// The keys that a user may publish with and bind to on one exchange.
pub struct TopicPermissions {
    pub exchange: String,
    pub write: String,
    pub read: String,
}

/// Patterns for queues, without the namespace, and for routing keys.
#[derive(Default)]
struct Grants {
    configure: Vec<String>,
    write: Vec<String>,
    read: Vec<String>,
    publish: Vec<(Exchange, String)>,
    bind: Vec<(Exchange, String)>,
}

impl Role {
    /// A host's role. It refuses the names under which submitters and ephemeral workers answer.
    pub fn host(name: HostName, pools: Vec<PoolName>) -> Result<Self> {
        if name == HostName::localhost() || name.as_str().ends_with(EPHEMERAL_SUFFIX) {
            let why = format!("other users may answer as {name}; give the host another name");
            return Err(Error::Invalid(why));
        }
        Ok(Self::Host(name, pools))
    }

    pub(super) fn user(&self, namespace: &Namespace) -> String {
        let (kind, name) = match self {
            Self::Host(name, _) => ("host", name.to_string()),
            Self::Ephemeral(pools) => {
                ("ephemeral", pools.iter().map(PoolName::as_str).collect::<Vec<_>>().join("~"))
            }
            Self::Submitter(name) => ("submitter", name.to_string()),
            Self::Reader(name) => ("reader", name.to_string()),
            Self::Collector(name) => ("collector", name.to_string()),
            Self::Server(name) => ("server", name.to_string()),
        };
        format!("{namespace}-{kind}-{name}")
    }

    /// The queues that it needs and may not make.
    pub(super) fn queues(&self, broker: &Broker) -> Vec<Layout> {
        let (host, pools) = match self {
            Self::Host(name, pools) => (Some(Route::Host(name.clone())), pools),
            Self::Ephemeral(pools) => (None, pools),
            Self::Submitter(_) => return vec![Layout::of_stream(broker, Stream::Files)],
            _ => return Vec::new(),
        };
        let mut layouts = Vec::from_iter(host.map(|route| Layout::of_route(broker, &route)));
        layouts.push(Layout::of_stream(broker, Stream::Files));
        for pool in pools {
            let queues =
                [PoolQueue::Orders, PoolQueue::Lease].into_iter().chain(PoolQueue::FOR_BATCHES);
            layouts.extend(queues.map(|queue| Layout::of_pool(broker, pool, queue)));
            for to in [PoolQueue::Orders, PoolQueue::Batches] {
                layouts.extend(WAITS.map(|seconds| Layout::of_wait(broker, pool, to, seconds)));
            }
            layouts.extend(
                [Stream::Remainders, Stream::Controls].map(|of| Layout::of_stream(broker, of)),
            );
        }
        layouts
    }

    pub(super) fn permissions(&self, namespace: &Namespace) -> Permissions {
        let mut may = Grants::default();
        match self {
            Self::Host(name, pools) => {
                may.be_host(&literal(name));
                pools.iter().for_each(|pool| may.serve(pool));
            }
            Self::Ephemeral(pools) => {
                let name = format!(".+{}", literal(EPHEMERAL_SUFFIX));
                may.publish.push((Exchange::Results, format!(r"{ID}\.{name}")));
                may.publish.push((Exchange::Replies, format!(r"reply\.{ID}\.{name}")));
                may.read_stream("roster", Exchange::Hosts, MARKER_KEY);
                for pool in pools {
                    may.serve(pool);
                    may.publish.push((Exchange::Hosts, format!(r"ephemeral\.{}", literal(pool))));
                }
            }
            Self::Submitter(_) => {
                may.look_up();
                may.submit();
            }
            Self::Reader(_) => may.look_up(),
            Self::Collector(_) => may.collect(),
            Self::Server(_) => {
                may.collect();
                may.submit();
                may.receive_replies(SERVER_KEY.into());
            }
        }
        may.into_permissions(namespace)
    }
}

impl Grants {
    fn be_host(&mut self, name: &str) {
        self.work(&format!(r"host\.{name}"), name, name);
        self.bind.push((Exchange::Tasks, ROLL_CALL_KEY.into()));
        self.publish.push((Exchange::Hosts, format!(r"host\.{name}")));
    }

    /// Takes tasks from `route` under the lock `lock`, and answers as `name`.
    fn work(&mut self, route: &str, lock: &str, name: &str) {
        self.publish_to(route);
        self.read.push(route.into());
        self.read.push(FILES_KEY.into());
        self.lock(&format!("{lock}(:[0-9a-f]+)*"));
        self.publish.push((Exchange::Results, format!(r"{ID}\.{name}")));
        self.publish.push((Exchange::Replies, format!(r"reply\.{ID}\.{name}")));
    }

    fn serve(&mut self, pool: &PoolName) {
        let pool = literal(pool);
        self.publish_to(&format!(r"(pool|batch|returned|lease|(batch)?wait\.[0-9]+)\.{pool}"));
        self.read.push(format!(r"(pool|batch|returned|lease|workers)\.{pool}"));
        self.publish.push((Exchange::Tasks, format!(r"{REMAINDERS_KEY}\.{pool}")));
        self.read.push(FILES_KEY.into());
        self.read_stream("remainders", Exchange::Tasks, REMAINDERS_KEY);
        self.read_stream("cancels", Exchange::Tasks, CANCELS_KEY);
        self.read_stream("controls", Exchange::Tasks, CONTROLS_KEY);
    }

    fn look_up(&mut self) {
        self.read_stream("history", Exchange::Results, MARKER_KEY);
        self.read_stream("roster", Exchange::Hosts, MARKER_KEY);
        self.read_stream("controls", Exchange::Tasks, CONTROLS_KEY);
        self.publish.push((Exchange::Replies, format!("{LOOKUP_KEY}|{SERVER_KEY}")));
        self.receive_replies(format!(r"reply\.{ID}"));
        // From RabbitMQ 4.3.1, counting a queue's consumers needs some permission on it. This one
        // gives the least: it shows no message and deletes none.
        self.write.push(r"(host|pool|batch|returned|workers|local)\..+".into());
    }

    fn collect(&mut self) {
        // It reads more than the history only for the metrics of pools.
        self.look_up();
        self.receive_replies(LOOKUP_KEY.into());
        self.publish.push((Exchange::Replies, format!(r"reply\.{ID}")));
    }

    fn submit(&mut self) {
        self.publish.push((Exchange::Tasks, format!(r"(host|pool|batch)\..+|{CANCELS_KEY}")));
        self.publish.push((Exchange::Results, ID.into()));
        self.lock(&format!(r"driver\.{ID}(:[0-9]+)?"));
        // `hostq copy`
        self.read_stream("files", Exchange::Tasks, FILES_KEY);
        // `hostq logs` and `hostq fetch`
        self.bind.push((Exchange::Replies, format!(r"reply\.{ID}\..+")));
        // `hostq hosts forget`
        self.configure.push(r"host\..+".into());
        self.publish.push((Exchange::Hosts, r"forget\..+".into()));
        // The target `localhost`
        let local = format!(r"local\.{ID}");
        self.work(&local, &local, HostName::localhost().as_str());
        self.configure.push(local);
    }

    /// Binds, and publishes to, the queues that are named after these keys.
    fn publish_to(&mut self, keys: &str) {
        self.write.push(keys.into());
        self.bind.push((Exchange::Tasks, keys.into()));
        self.publish.push((Exchange::Tasks, keys.into()));
    }

    fn lock(&mut self, name: &str) {
        self.configure.push(format!(r"lock\.{name}"));
        self.read.push(format!(r"lock\.{name}"));
    }

    fn read_stream(&mut self, name: &str, exchange: Exchange, marker: &str) {
        self.read.push(name.into());
        self.publish.push((exchange, marker.into()));
    }

    fn receive_replies(&mut self, keys: String) {
        for queues in [&mut self.configure, &mut self.write, &mut self.read] {
            queues.push(REPLY_QUEUE.into());
        }
        self.bind.push((Exchange::Replies, keys));
    }

    fn into_permissions(self, namespace: &Namespace) -> Permissions {
        let prefix = format!("{namespace}.");
        let names = |queues: Vec<String>, keys: &[(Exchange, String)]| {
            let exchanges = keys.iter().map(|(on, _)| on.name(namespace).split_off(prefix.len()));
            any_of(&literal(&prefix), queues.into_iter().chain(exchanges))
        };
        // Every exchange gets topic permissions, since RabbitMQ takes none to mean any key.
        let topics = Exchange::ALL.map(|exchange| {
            let keys = |keys: &[(Exchange, String)]| {
                any_of(
                    "",
                    keys.iter().filter(|(on, _)| *on == exchange).map(|(_, key)| key.clone()),
                )
            };
            let (write, read) = (keys(&self.publish), keys(&self.bind));
            TopicPermissions { exchange: exchange.name(namespace), write, read }
        });
        Permissions {
            configure: names(self.configure, &[]),
            write: names(self.write, &self.publish),
            read: names(self.read, &self.bind),
            topics,
        }
    }
}

/// Of the characters in a checked name, only the dot means something in a pattern. Names are
/// written out because RabbitMQ 3.10 does not escape `{username}`.
fn literal(name: impl ToString) -> String {
    name.to_string().replace('.', r"\.")
}

fn any_of(prefix: &str, patterns: impl Iterator<Item = String>) -> String {
    let mut patterns: Vec<_> = patterns.collect();
    patterns.sort();
    patterns.dedup();
    if patterns.is_empty() { "^$".into() } else { format!("^{prefix}({})$", patterns.join("|")) }
}
