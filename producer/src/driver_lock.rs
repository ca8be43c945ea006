//! The lock that keeps a rollout or a play to one driver.

use std::time::Duration;

use hostq_link::{
    BrokerError,
    BrokerErrorKind::{InUse, Missing, Refused},
    Lock,
};
use hostq_shared::{JobId, target::Target};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Job};

/// The lock of a driver that has just been killed takes a moment to go.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
/// After a lost connection, the driver's own lock lasts until the broker misses its heartbeats.
const OWN_LOCK_TIMEOUT: Duration = Duration::from_secs(60);

fn lock_name(job: JobId) -> String {
    format!("driver.{job}")
}

impl Client {
    pub(crate) async fn acquire_driver_lock(&self, job: JobId) -> Result<Lock, Error> {
        self.lock_within(job, LOCK_TIMEOUT).await
    }

    pub(crate) async fn reacquire_driver_lock(&self, job: JobId) -> Result<Lock, Error> {
        self.lock_within(job, OWN_LOCK_TIMEOUT).await
    }

    /// Two submits of one ID would each find no job and send its tasks, and a pool would run both.
    /// The lock makes the second wait until the first has been sent.
    pub(crate) async fn lock_for_submit(
        &self,
        id: JobId,
        job: &Job,
    ) -> Result<Option<Lock>, Error> {
        let is_for_pool = || matches!(Target::parse(&job.spec.target), Ok(Target::Pool(_)));
        if !job.may_exist || job.spec.serial.is_some() || job.spec.needs_server() || !is_for_pool()
        {
            return Ok(None);
        }
        match self.lock_within(id, OWN_LOCK_TIMEOUT).await {
            // A broker user that was made by hand for submits alone may have no locks.
            Err(Error::Broker(error)) if error.kind() == Refused => Ok(None),
            lock => lock.map(Some),
        }
    }

    /// Looks at the lock without taking it, which would get in the way of a resume.
    pub(crate) async fn is_driven(&self, job: JobId) -> Result<bool, BrokerError> {
        self.link().is_locked(&lock_name(job)).await
    }

    pub(crate) async fn lock_within(&self, job: JobId, limit: Duration) -> Result<Lock, Error> {
        let began = Instant::now();
        loop {
            match self.link().lock(&lock_name(job)).await {
                // A lock is missing if its holder on this connection let go while it was being taken.
                Err(error) if !matches!(error.kind(), InUse | Missing) => return Err(error.into()),
                Err(_) if began.elapsed() > limit => return Err(Error::AlreadyDriven(job)),
                Err(_) => sleep(began.elapsed() / 4 + Duration::from_millis(5)).await,
                Ok(lock) => return Ok(lock),
            }
        }
    }
}
