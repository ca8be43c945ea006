//! Giving a job to the server, and steering a rollout that it drives.

use hostq_shared::{
    JobId, Signing,
    fold::JobFold,
    topology::Topic,
    wire::{self, Ask, Handover, Outcome, RolloutChange, StoredMessage, Waits},
};

use super::requests::unexpected;
use crate::{Client, Error, orders::Payload, prepare::Prepared, send::unconfirmed};

/// Whether a server has been given the job.
pub(crate) fn is_with_server(fold: &JobFold) -> bool {
    fold.gate().is_some() || fold.record().and_then(Waits::of).is_some()
}

impl Client {
    /// Gives the job's ID, or that of the job which has its unique key.
    pub(crate) async fn give_to_server(&self, prepared: &Prepared) -> Result<JobId, Error> {
        let fold = &prepared.fold;
        if prepared.record.is_none() && (fold.is_finished() || is_with_server(fold)) {
            return Ok(fold.id());
        }
        let job = self.ask_to_drive(fold, &prepared.payload).await?;
        if job == fold.id() && !prepared.retried.is_empty() {
            self.link().publish(prepared.retried.clone()).await.map_err(unconfirmed(job))?;
        }
        Ok(job)
    }

    async fn ask_to_drive(&self, fold: &JobFold, payload: &Payload) -> Result<JobId, Error> {
        match self.ask_server(Ask::Drive(self.handover(fold, payload)?.into())).await? {
            Outcome::Job(job) => Ok(job),
            _ => Err(unexpected()),
        }
    }

    pub(super) fn handover(&self, fold: &JobFold, payload: &Payload) -> Result<Handover, Error> {
        let (job, key) = (fold.id(), self.key()?);
        let record = fold.record().ok_or(Error::UnknownJob(job))?;
        if record.local_scope.is_some() {
            return Err(Error::invalid("the server runs nothing on localhost; name a host"));
        }
        let signed = |body: String| StoredMessage {
            key: Topic::Submitter(job).to_string(),
            seal: Some(key.seal(body.as_bytes())),
            body,
        };
        Ok(Handover {
            job,
            record: wire::split(job, &record.clone().into()).into_iter().map(signed).collect(),
            secrets: payload.secrets.clone(),
            traceparent: payload.traceparent.clone(),
        })
    }

    /// As [`Client::resume`], but it has the server drive a rollout, and returns once the server has
    /// stored it.
    pub async fn hand_over(
        &self,
        id: JobId,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Error> {
        let fold = self.read_whole(id).await?;
        if fold.is_finished() || Box::pin(self.resume_on_server(&fold, &secret)).await? {
            return Ok(());
        } else if fold.record().is_none_or(|record| record.rollout.is_none()) {
            return Box::pin(self.resume(id, secret)).await.map(drop);
        }
        let payload = self.recorded_payload(&fold, secret).await?;
        // The server would only wait for a submitter that still drives.
        drop(self.acquire_driver_lock(id).await?);
        self.ask_to_drive(&fold, &payload).await.map(drop)
    }

    /// Lifts the server's pause, and says whether the job is the server's to go on with.
    pub(crate) async fn resume_on_server(
        &self,
        fold: &JobFold,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Result<bool, Error> {
        if !is_with_server(fold) {
            return Ok(false);
        }
        let ask = Ask::Steer { job: fold.id(), change: RolloutChange::Resume };
        if self.ask_server(ask).await? != Outcome::NotDriven {
            return Ok(true);
        } else if fold.record().and_then(Waits::of).is_none() {
            return Ok(false);
        }
        // Only a server may release such tasks, so it gets them back, and sends what is missing.
        self.ask_to_drive(fold, &self.recorded_payload(fold, secret).await?).await.map(|_| true)
    }

    /// Has the server release no more tasks of a rollout that it drives, until [`Client::resume`].
    /// Those that are under way go on.
    pub async fn pause(&self, job: JobId) -> Result<(), Error> {
        self.steer(job, RolloutChange::Pause).await
    }

    /// Lets a rollout that has [`Job::approval`](crate::Job::approval) go past its first wave.
    pub async fn approve(&self, job: JobId) -> Result<(), Error> {
        self.steer(job, RolloutChange::Approve).await
    }

    async fn steer(&self, job: JobId, change: RolloutChange) -> Result<(), Error> {
        let is_finished = self.read_whole(job).await?.is_finished();
        if is_finished || self.ask_server(Ask::Steer { job, change }).await? == Outcome::NotDriven {
            return Err(Error::Invalid(match is_finished {
                true => format!("job {job} has ended"),
                false => format!(
                    "job {job} is not a rollout that the server drives; Ctrl-C pauses one that its \
                     submitter drives, and `hostq resume -d {job}` then hands it over"
                ),
            }));
        }
        Ok(())
    }
}
