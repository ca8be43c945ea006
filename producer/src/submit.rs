//! Submitting a job.

use hostq_link::BrokerSettings;
use hostq_shared::{JobId, spec::JobSpec};

use crate::{
    Client, Error, Job, JobStatus, Watch, rollout, send::unconfirmed, server::is_with_server,
};

impl Client {
    /// Submits a job, and returns its ID once the broker has confirmed every task. The job then
    /// needs nothing more from this process.
    ///
    /// A rollout, or a job that waits for something, goes to the server, and this returns once that
    /// has stored it. With no server, that is [`Error::Broker`], and nothing is left behind.
    pub async fn submit(&self, mut job: Job) -> Result<JobId, Error> {
        let is_for_server = self.needs_server(&mut job) || job.spec.serial.is_some();
        let id = job.spec.id.unwrap_or_else(JobId::generate);
        let _lock = self.lock_for_submit(id, &job).await?;
        let prepared = Box::pin(self.prepare(id, job)).await?;
        if is_for_server {
            return Box::pin(self.give_to_server(&prepared)).await;
        }
        Box::pin(self.send(&prepared)).await.map(|()| id)
    }

    /// Submits a job, and follows it from its first moment, with no search of the history.
    pub async fn start(&self, job: Job) -> Result<Watch, Error> {
        // Boxed, to keep the futures of callers small.
        Box::pin(self.submit_and_watch(job)).await
    }

    /// Only a server can wait out a delay that is longer than the history keeps anything.
    pub(crate) fn needs_server(&self, job: &mut Job) -> bool {
        let JobSpec { start_after, start_within, .. } = job.spec;
        let (retention, within) = (self.link().broker().retention(), start_within.map(|it| it.0));
        job.spec.held |= start_after.is_some_and(|delay| {
            delay.0 >= retention || delay.0.saturating_add(within.unwrap_or_default()) > retention
        });
        job.spec.needs_server()
    }

    async fn submit_and_watch(&self, mut job: Job) -> Result<Watch, Error> {
        let is_for_server = self.needs_server(&mut job);
        let id = job.spec.id.unwrap_or_else(JobId::generate);
        let _lock = self.lock_for_submit(id, &job).await?;
        let subscribing = async { Ok(self.inner.tail.subscribe(self.link(), id).await?) };
        let (live, prepared) = if job.may_exist {
            // What is published while the history is being searched must not be missed.
            (subscribing.await?, self.prepare(id, job).await?)
        } else {
            let (prepared, live) = tokio::try_join!(biased; self.prepare(id, job), subscribing)?;
            (live, prepared)
        };
        if is_for_server || is_with_server(&prepared.fold) {
            return match self.give_to_server(&prepared).await? {
                job if job == id => Ok(Watch::new(self.clone(), prepared.fold, live, None)),
                job => self.watch(job).await.map_err(|error| error.after_submit(job)),
            };
        } else if prepared.fold.record().is_some_and(|record| record.rollout.is_some()) {
            let lock = self.acquire_driver_lock(id).await?;
            if let Some(record) = &prepared.record {
                self.link().publish_declaring(record).await.map_err(unconfirmed(id))?;
            }
            let driver = rollout::drive(self.clone(), id, prepared.payload, lock, None);
            return Ok(Watch::new(self.clone(), prepared.fold, live, Some(driver)));
        }
        self.send(&prepared).await?;
        Ok(Watch::new(self.clone(), prepared.fold, live, None))
    }

    /// Submits a job and waits until every task is final.
    pub async fn run(&self, job: Job) -> Result<JobStatus, Error> {
        let watch = self.start(job).await?;
        let job = watch.id();
        watch.finish().await.map_err(|error| error.after_submit(job))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A debug build keeps several copies of a future on the stack, which on most threads has 2 MiB.
    #[test]
    fn the_future_of_a_run_is_small() {
        fn size<F>(_: impl Fn(&'static Client, Job) -> F) -> usize {
            size_of::<F>()
        }
        assert!(size(Client::run) < 32 * 1024, "{}", size(Client::run));
    }
}
