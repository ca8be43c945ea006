//! Listing pools, with their workers, backlogs and controls.

use std::collections::BTreeSet;

use hostq_shared::{
    PoolName, PoolsExt, Rate,
    listing::{Backlog, Backlogs},
    topology::Route,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Client, Error, roster::Contents};

/// A pool as it is now. It serializes as the lines of `hostq pools --json`.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Pool {
    /// Its name.
    #[serde(rename = "pool")]
    pub name: PoolName,
    /// The workers that take its tasks, ephemeral ones too. A drained or stuck one does not count.
    pub workers: u32,
    /// Its tasks that are due, and wait for a worker.
    pub ready: u64,
    /// Its tasks that wait for their delay to end, or for their next attempt.
    pub delayed: u64,
    /// Its tasks that are running.
    pub running: u64,
    /// Whether it is paused.
    pub paused: bool,
    /// How often its tasks may start.
    #[schemars(with = "Option<String>")]
    pub rate: Option<Rate>,
    /// How many workers take its tasks though it is paused: they are too old, or do not obey the key.
    pub disobeying: u32,
}

impl Client {
    /// Every pool, by name. The tasks are counted by a collector if one follows, and otherwise by a
    /// scan of the history.
    pub async fn pools(&self) -> Result<Vec<Pool>, Error> {
        self.pools_with(self.backlogs().await?).await
    }
}

impl PoolsExt for Client {
    type Pool = Pool;
    type Error = Error;

    async fn pools_with(&self, backlogs: Backlogs) -> Result<Vec<Pool>, Error> {
        let named = |roster: &Contents| Ok::<_, Error>(roster.pools.clone());
        let mut names: BTreeSet<_> = self.inner.roster.look_up(self.link(), named).await?;
        names.extend(backlogs.keys().cloned());
        let queues = self.queues(names.iter().cloned().map(Route::Pool).collect()).await?;
        let all_controls = self.read_controls().await?;
        let describe = |name: PoolName| {
            let queue = queues.get(&Route::Pool(name.clone()))?;
            let (takers_of_orders, controls) = (queue.state?.consumers, all_controls.of(&name));
            let Backlog { ready, delayed, running } =
                backlogs.get(&name).copied().unwrap_or_default();
            let stands_still = queue.batches.workers > 0 && takers_of_orders == 0 && running == 0;
            if let Some(signer) = all_controls.overruled_pause(&name)
                && stands_still
                && controls.rate().is_none()
            {
                tracing::warn!(
                    "the workers of {name} take no tasks: {} paused it, and they may not obey the key that resumed it",
                    signer.fingerprint()
                );
            }
            Some(Pool {
                name,
                workers: takers_of_orders.max(queue.batches.workers),
                ready,
                delayed,
                running,
                paused: controls.is_paused(),
                rate: controls.rate(),
                disobeying: if controls.is_paused() { takers_of_orders } else { 0 },
            })
        };
        Ok(names.into_iter().filter_map(describe).collect())
    }
}
