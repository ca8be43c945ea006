//! The client and its settings. Other files add its methods, one topic each.

use std::{
    collections::HashSet,
    env,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use hostq_link::{Broker, BrokerError, Link, Outage};
use hostq_shared::{
    ConnectLater, JobId, Key, PoolName, PublicKey, Signing, fold::JobFold, trust::Trust,
};
use hostq_system::machine;

use crate::{
    Error,
    batcher::Batcher,
    history::{Scanner, Tail},
    roster::Roster,
    server::Answers,
    shared_watches::SharedWatches,
};

/// A connection to hostq. Clones are cheap, and share the connection and one reader of results.
///
/// After the broker has been away, the next call connects again. A call made while it is away
/// fails in bounded time, except that a [`Watch`](crate::Watch) waits for it to come back.
#[derive(Clone)]
pub struct Client {
    pub(crate) inner: Arc<Inner>,
    pub(crate) identity: Arc<Identity>,
}

/// Whom a client acts for. A server has many of these on one connection.
pub(crate) struct Identity {
    pub(crate) submitter: String,
    pub(crate) trust: Trust,
    /// A server signs another key's work in that key's name, and so lends it none of its own rights.
    pub(crate) is_server: bool,
}

pub(crate) struct Inner {
    pub(crate) link: Link,
    pub(crate) key: Option<Key>,
    pub(crate) batcher: Batcher,
    pub(crate) answers: Answers,
    pub(crate) roster: Roster,
    pub(crate) tail: Tail,
    pub(crate) scanner: Scanner,
    pub(crate) shared_watches: SharedWatches,
    pub(crate) known_pools: Mutex<HashSet<PoolName>>,
    pub(crate) may_send_batches: tokio::sync::OnceCell<bool>,
    outage: tokio::sync::Mutex<Outage>,
}

/// The settings of a [`Client`].
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder {
    broker: Broker,
    key: Option<Key>,
    trust_file: Option<PathBuf>,
}

impl ClientBuilder {
    /// The key that signs jobs, cancels and log requests. Reading results needs none.
    pub fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    /// Other people's keys, whose jobs this client may retry and resume under its own.
    pub fn trust_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust_file = Some(path.into());
        self
    }

    /// Connects, so that a wrong address or password shows at once.
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.connect_later()?;
        client.link().connect().await?;
        Ok(client)
    }
}

impl ConnectLater for ClientBuilder {
    type Client = Client;
    type Error = Error;

    fn connect_later(self) -> Result<Client, Error> {
        let trust = self.trust_file.as_deref().map(Trust::read).transpose();
        let trust = trust.map_err(|error| Error::Invalid(error.to_string()))?.unwrap_or_default();
        let submitter = format!("{}@{}", machine::own_user_name(), machine::host_name());
        let link = Link::new(self.broker, &format!("hostq client {submitter}"));
        let inner = Inner {
            scanner: Scanner::start(link.clone()),
            link,
            key: self.key,
            batcher: Batcher::default(),
            answers: Answers::default(),
            roster: Roster::default(),
            tail: Tail::default(),
            shared_watches: SharedWatches::default(),
            known_pools: Mutex::default(),
            may_send_batches: Default::default(),
            outage: Default::default(),
        };
        Ok(Client {
            inner: Arc::new(inner),
            identity: Arc::new(Identity { submitter, trust, is_server: false }),
        })
    }
}

impl Client {
    /// Starts the settings of a client of `broker`.
    pub fn builder(broker: Broker) -> ClientBuilder {
        ClientBuilder { broker, key: None, trust_file: None }
    }

    /// Connects to [`Broker::from_env`], with the key file `HOSTQ_KEY` if that is set.
    pub async fn from_env() -> Result<Self, Error> {
        let builder = Self::builder(Broker::from_env()?);
        match env::var_os("HOSTQ_KEY").filter(|path| !path.is_empty()) {
            Some(path) => builder.key(Key::read(path)?).connect().await,
            None => builder.connect().await,
        }
    }

    /// Says goodbye to the broker, which otherwise logs a warning when the process exits.
    pub async fn close(self) {
        self.inner.link.close().await;
    }

    pub(crate) fn link(&self) -> &Link {
        &self.inner.link
    }

    pub(crate) fn key(&self) -> Result<&Key, Error> {
        self.inner.key.as_ref().ok_or(Error::NoKey)
    }

    pub(crate) fn key_comment(&self) -> Option<String> {
        self.inner.key.as_ref()?.comment().map(String::from)
    }

    /// Fails unless `signer` is this client's key, or a key with no limits in its trust file.
    /// Signing anyone else's work again would give it this client's rights on the hosts.
    pub(crate) fn require_trusted_signer(
        &self,
        job: JobId,
        signer: Option<PublicKey>,
    ) -> Result<(), Error> {
        let own = self.key()?.public();
        let trusted =
            |signer| self.identity.trust.grant(&signer).is_some_and(|grant| grant.is_unlimited());
        signer
            .filter(|signer| *signer == own || trusted(*signer))
            .map(drop)
            .ok_or(Error::Untrusted(job))
    }

    /// As [`Client::require_trusted_signer`], before sending tasks to the hosts that a record names. A client
    /// with no key signs nothing, and so lends them no authority.
    pub(crate) fn require_trusted_record(&self, fold: &JobFold) -> Result<(), Error> {
        if self.inner.key.is_some() {
            self.require_trusted_signer(fold.id(), fold.signer())
        } else {
            Ok(())
        }
    }

    /// Backs off. All who wait share one outage, so that it is logged once.
    pub(crate) async fn back_off(&self, error: &BrokerError) {
        match self.inner.outage.try_lock() {
            Ok(mut outage) => outage.wait(error).await,
            Err(_) => drop(self.inner.outage.lock().await),
        }
    }

    pub(crate) async fn recovered(&self) {
        self.inner.outage.lock().await.over();
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Client({:?})", self.inner.link.broker())
    }
}
