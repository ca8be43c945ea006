//! The lock that keeps a rollout or a play to one driver.

use std::time::Duration;

use hostq_shared::{
    JobId,
    link::{BrokerErrorKind, Lock},
};
use tokio::time::{Instant, sleep};

use crate::{Client, Error};

/// The lock of a driver that has just been killed takes a moment to go.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
/// After a lost connection, the driver's own lock lasts until the broker misses its heartbeats.
const OWN_LOCK_PATIENCE: Duration = Duration::from_secs(60);

impl Client {
    pub(crate) async fn take_the_wheel(&self, job: JobId) -> Result<Lock, Error> {
        self.lock_within(job, LOCK_PATIENCE).await
    }

    pub(crate) async fn take_the_wheel_back(&self, job: JobId) -> Result<Lock, Error> {
        self.lock_within(job, OWN_LOCK_PATIENCE).await
    }

    async fn lock_within(&self, job: JobId, patience: Duration) -> Result<Lock, Error> {
        let give_up = Instant::now() + patience;
        loop {
            match self.link().lock(&format!("driver.{job}")).await {
                Err(error) if error.kind() != BrokerErrorKind::InUse => return Err(error.into()),
                Err(_) if Instant::now() > give_up => return Err(Error::AlreadyDriven(job)),
                Err(_) => sleep(patience / 50).await,
                Ok(lock) => return Ok(lock),
            }
        }
    }
}
