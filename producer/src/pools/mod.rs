//! Pools: making one's queue and knowing that it is there, listing them, and their controls.

mod controls;
mod list;

use std::sync::PoisonError;

use hostq_link::BrokerErrorKind;
use hostq_shared::{
    PoolName,
    target::Announced,
    text::{quoted, suggestion},
    topology::Route,
};

pub use self::list::Pool;
use crate::{Client, Error};

impl Client {
    /// Makes a pool's queue, if it is not there, so that jobs can wait in it for the pool's first
    /// worker. Until this call or that worker, a job for the pool is [`Error::NoMatch`].
    pub async fn create_pool(&self, name: &str) -> Result<(), Error> {
        let pool = name.parse::<PoolName>().map_err(|error| Error::Invalid(error.to_string()))?;
        match self.link().declare_pool(&pool).await {
            // A submitter's broker user may not bind queues, but an administrator may have made it.
            Err(error) if error.kind() == BrokerErrorKind::Refused => {
                self.existing_pool(pool).await.map(drop).map_err(|_| error.into())
            }
            declared => Ok(declared?),
        }
    }

    pub(crate) async fn existing_pool(&self, pool: PoolName) -> Result<PoolName, Error> {
        let known = || self.inner.known_pools.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = Route::Pool(pool.clone()).queue(self.link().namespace());
        if known().contains(&pool) || self.link().inspect(&queue).await?.is_some() {
            known().insert(pool.clone());
            return Ok(pool);
        }
        let near = |roster: &Announced| {
            let served = roster.values().flat_map(|host| &host.pools);
            Ok(suggestion(pool.as_str(), served.map(PoolName::as_str)))
        };
        let hint = self.inner.roster.ask(self.link(), near).await?;
        Err(Error::NoMatch(format!(
            "the pool {} has no queue{hint}; a worker of the pool makes one when it connects",
            quoted(pool.as_str())
        )))
    }
}
