//! Choosing between batches and single orders for a pool's tasks.

use hostq_link::{BrokerError, BrokerErrorKind};
use hostq_shared::{PoolName, topology::PoolQueue, wire::Record};

use crate::{Client, orders::Payload};

/// Fewer tasks save too little to be worth asking the broker about the pool.
const FEWEST_TASKS: u32 = 8;
/// Whatever a worker hands back of a batch repeats the whole body, so that must be small.
const LARGEST_WORK: usize = 24 * 1024;

impl Client {
    /// Whether to send the job's tasks in batches, as its pool is now.
    pub(crate) async fn sends_batches(
        &self,
        record: &Record,
        payload: &Payload,
    ) -> Result<bool, BrokerError> {
        let secrets = payload.secrets.iter().map(|(name, value)| name.len() + value.len());
        let is_small = payload.work.as_str().len() + secrets.sum::<usize>() <= LARGEST_WORK;
        let suits = record.size() >= FEWEST_TASKS && record.rollout.is_none() && is_small;
        let Some(pool) = record.pool.as_ref().filter(|_| suits) else { return Ok(false) };
        // Boxed, or every submit's future would be this much larger.
        Box::pin(self.takes_batches(pool)).await
    }

    async fn takes_batches(&self, pool: &PoolName) -> Result<bool, BrokerError> {
        let link = self.link();
        let consumers = async |queue: PoolQueue| match link
            .inspect(&queue.name(link.namespace(), pool))
            .await
        {
            Err(error) if error.kind() == BrokerErrorKind::Refused => Ok(0),
            state => state.map(|state| state.map_or(0, |state| state.consumers)),
        };
        // A worker that takes only single orders would stand idle beside a queue of batches.
        let takers = consumers(PoolQueue::Workers).await?;
        if takers == 0 || takers < consumers(PoolQueue::Orders).await? {
            return Ok(false);
        }
        self.inner.may_send_batches.get_or_try_init(|| link.may_send_batches()).await.copied()
    }
}
