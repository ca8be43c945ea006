//! What all requests share.

use std::{path::PathBuf, sync::Arc, time::Duration};

use axum::http::StatusCode;
use hostq_link::Link;
use hostq_producer::{Client, Host, JobId, Key, Pool};
use hostq_shared::{PoolsExt, ServerExt, trust::Trust};
use hostq_store::{JobDetail, Reader, Token};
use tokio::{sync::watch, time::timeout};

use crate::{
    access::Access,
    cached::Cached,
    condition::Condition,
    pages::Live,
    problem::{Problem, Result},
    public_url::PublicUrl,
    stores::Stores,
    webhooks::Webhook,
};

/// A page that only looks does not wait longer than this for the broker.
const BROKER_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct App {
    /// For looking. Whatever changes something goes through [`App::client_for`].
    pub(crate) reader: Client,
    pub(crate) key: Option<Key>,
    pub(crate) link: Link,
    pub(crate) stores: Stores,
    pub(crate) public_url: PublicUrl,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) access: Access,
    pub(crate) condition: Condition,
    pub(crate) live: Live,
    /// Set once this server takes requests from the broker, or has found that it cannot or need not.
    pub(crate) is_ready: watch::Sender<bool>,
    pub(crate) trust_file: Option<PathBuf>,
    hosts: Cached<Result<Arc<[Host]>>>,
    pools: Cached<Result<Arc<[Pool]>>>,
}

impl App {
    pub(crate) fn new(
        reader: Client,
        key: Option<Key>,
        link: Link,
        stores: Stores,
        trust_file: Option<PathBuf>,
        public_url: PublicUrl,
        webhooks: Vec<Webhook>,
    ) -> Self {
        let (access, condition, live, hosts, pools) = Default::default();
        Self {
            reader,
            key,
            link,
            stores,
            public_url,
            webhooks,
            access,
            condition,
            live,
            is_ready: watch::Sender::new(false),
            trust_file,
            hosts,
            pools,
        }
    }

    /// A client whose jobs and requests name `token`, and which may sign the work of `trust` again.
    pub(crate) fn client_for(&self, token: &Token, trust: Trust) -> Result<Client> {
        if self.key.is_none() {
            let why = "this server has no key, so it only reads; start it with --key";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        Ok(self.reader.acting_for(format!("token:{}", token.name), trust))
    }

    /// The trust file as it is now, so that a removed key counts for nothing at once.
    pub(crate) fn trust(&self) -> Trust {
        self.trust_file.as_deref().map(|file| Trust::read_good_lines(file).0).unwrap_or_default()
    }

    /// Every host, as it was at most `age` ago.
    pub(crate) async fn hosts(&self, age: Duration) -> Result<Arc<[Host]>> {
        self.hosts.get(age, self.ask_broker(self.reader.hosts())).await
    }

    /// Every pool, as it was at most `age` ago.
    pub(crate) async fn pools(&self, age: Duration) -> Result<Arc<[Pool]>> {
        let load = async {
            let backlogs = self.stores.read(Reader::backlogs).await?;
            self.ask_broker(self.reader.pools_with(backlogs)).await
        };
        self.pools.get(age, load).await
    }

    /// Has the next page show what an action has just changed.
    pub(crate) async fn forget_fleet(&self) {
        tokio::join!(self.hosts.forget(), self.pools.forget());
    }

    async fn ask_broker<T>(
        &self,
        question: impl Future<Output = Result<Vec<T>, hostq_producer::Error>>,
    ) -> Result<Arc<[T]>> {
        self.condition.require_broker()?;
        let silent = |_| Problem::unavailable("the broker did not answer in time");
        Ok(timeout(BROKER_LIMIT, Box::pin(question)).await.map_err(silent)??.into())
    }

    /// A job from the store. One that is not there may have been submitted a moment ago.
    pub(crate) async fn job(&self, id: JobId) -> Result<JobDetail> {
        let read = || self.stores.read(move |reader| reader.job(id));
        if let Some(job) = read().await? {
            return Ok(job);
        }
        let is_current = self.catch_up().await;
        read().await?.ok_or_else(|| match is_current {
            true => Problem::not_found(format!("no job {id} is known here, or it has been pruned")),
            false => Problem::unavailable(format!(
                "the store does not have job {id}, but it may lack the latest; try again"
            )),
        })
    }
}
