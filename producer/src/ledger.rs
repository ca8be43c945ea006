//! What a play's driver keeps on the broker: its lock, the signed notes from which the play is
//! resumed, and the play's own job.
//!
//! `Ledger` is not exported. The playbook crate reaches it through `OpenLedger`.

mod cancels;
mod earlier_jobs;
mod own_job;

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use hostq_link::{Lock, Outgoing, Position};
use hostq_shared::{
    JobExt, JobId, OpenLedger, Signing, State,
    fold::JobFold,
    wire::{Json, Message, Note},
};
use serde_json::Value;

use self::{
    cancels::{Cancel, Cancels},
    earlier_jobs::EarlierJobs,
    own_job::OwnJob,
};
use crate::{Client, Error, Job, Watch, orders::about_job};

/// One driver's hold on a play. While it lives, nobody else can open that play's ledger.
pub struct Ledger {
    client: Client,
    id: JobId,
    lock: tokio::sync::Mutex<Lock>,
    earlier_notes: HashMap<String, Json>,
    earlier_cancel: Option<Cancel>,
    /// `None` if the history cannot tell, and so each job must be looked up.
    earlier_jobs: tokio::sync::Mutex<Option<EarlierJobs>>,
    own_job: OwnJob,
    cancels: Cancels,
    /// What the next flush sends, in one round trip.
    unsent: Mutex<Vec<Outgoing>>,
}

impl OpenLedger for Client {
    type Ledger = Ledger;
    type Cancel = Cancel;
    type Error = Error;

    async fn ledger(&self, id: JobId, resume: bool) -> Result<Ledger, Error> {
        self.key()?;
        // Listening comes before reading, so that no cancel falls between the two.
        let listening = async { Ok(Cancels::listen(self, id).await?) };
        let (lock, cancels) = tokio::try_join!(self.acquire_driver_lock(id), listening)?;
        let (earlier, earlier_jobs) = match resume {
            true => (self.read_play(id).await?, EarlierJobs::find(self, id).await?),
            false => (JobFold::new(id), Some(EarlierJobs::default())),
        };
        let notes = earlier.notes().iter();
        let trusted = notes.filter(|(signer, ..)| self.require_trusted_signer(id, *signer).is_ok());
        let ledger = Ledger {
            client: self.clone(),
            id,
            lock: lock.into(),
            earlier_notes: trusted.map(|(_, key, value)| (key.clone(), value.clone())).collect(),
            earlier_cancel: Cancel::found_in(&earlier),
            earlier_jobs: earlier_jobs.into(),
            own_job: OwnJob::after(&earlier),
            cancels,
            unsent: Mutex::default(),
        };
        if !resume {
            // A note with an empty key marks the play's start, so a resume searches no further back.
            ledger.note("", &Value::Null)?;
        }
        Ok(ledger)
    }
}

impl Client {
    async fn read_play(&self, id: JobId) -> Result<JobFold, Error> {
        let opener = |fold: &JobFold| {
            fold.notes().iter().find(|(_, key, _)| key.is_empty()).map(|(signer, ..)| *signer)
        };
        let is_play = |fold: &JobFold| {
            !fold.notes().is_empty() || fold.record().is_some_and(|r| r.playbook.is_some())
        };
        let mut fold = self.search(id).await?.up_to_date()?;
        if fold.record().is_some() && is_play(&fold) && opener(&fold).is_none() {
            // A search looks no further back than a record, and an older play's came after its start.
            fold =
                self.inner.scanner.scan(JobFold::new(id), Position::First).await?.up_to_date()?;
        }
        match opener(&fold) {
            Some(signer) => self.require_trusted_signer(id, signer).map(|()| fold),
            None if fold.is_known() && !is_play(&fold) => {
                Err(Error::Invalid(format!("{id} is a job, not a play; use `hostq resume {id}`")))
            }
            None if self.has_aged_out(id).await? => Err(Error::AgedOut(id)),
            None => Err(Error::UnknownJob(id)),
        }
    }
}

impl Ledger {
    /// The last value that an earlier run noted under `key`.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.earlier_notes.get(key)?.parse().ok()
    }

    /// The cancel that was asked for before this run.
    pub fn earlier_cancel(&self) -> Option<&Cancel> {
        self.earlier_cancel.as_ref()
    }

    fn unsent(&self) -> MutexGuard<'_, Vec<Outgoing>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn signed(&self, message: impl Into<Message>) -> Result<Vec<Outgoing>, Error> {
        Ok(about_job(self.id, &message.into(), Some(self.client.key()?)))
    }

    /// Notes a value, which the next flush sends.
    pub fn note(&self, key: &str, value: &Value) -> Result<(), Error> {
        let note = self.signed(Note { job: self.id, key: key.into(), value: Json::of(value) })?;
        self.unsent().extend(note);
        Ok(())
    }

    /// Has the next flush show the play as a running job. `hosts` is its target, for people to read.
    pub fn begin(&self, name: &str, file: &str, hosts: &str) -> Result<(), Error> {
        if !self.own_job.has_record {
            let record = self.signed(self.own_job.record(&self.client, name, file, hosts))?;
            self.unsent().splice(..0, record);
        }
        self.unsent().extend(self.own_job.event(State::Running, None, None));
        Ok(())
    }

    /// Returns once the broker has all that was noted. With nothing to send, it costs no round trip
    /// unless a lost connection has taken the lock away.
    pub async fn flush(&self) -> Result<(), Error> {
        self.ensure_held().await?;
        self.send_unsent(None).await
    }

    async fn ensure_held(&self) -> Result<(), Error> {
        let mut lock = self.lock.lock().await;
        if !lock.is_held() {
            *lock = self.client.reacquire_driver_lock(self.id).await?;
        }
        Ok(())
    }

    /// Its callers take turns, so nothing is noted meanwhile.
    async fn send_unsent(&self, last: Option<Outgoing>) -> Result<(), Error> {
        let messages: Vec<Outgoing> = self.unsent().iter().cloned().chain(last).collect();
        if !messages.is_empty() {
            self.client.link().publish_declaring(&messages).await?;
            self.unsent().clear();
        }
        Ok(())
    }

    /// Starts a job of the play, or follows it if an earlier run submitted it. `id` must derive from
    /// the play's. After an error the job may exist, so the next call for it `is_repeat`.
    pub async fn start(&self, id: JobId, job: Job, is_repeat: bool) -> Result<Watch, Error> {
        let (client, _permit) = (&self.client, self.cancels.permit().await?);
        let (job, earlier) = match &mut *self.earlier_jobs.lock().await {
            Some(jobs) if !is_repeat && jobs.contains(id) => {
                (job.id(id), jobs.take(client, id).await?)
            }
            Some(_) if !is_repeat => (job.fresh_id(id), None),
            _ => (job.id(id), None),
        };
        let Some((live, fold)) = earlier else {
            // A new step of a play that has ended would be in no outcome.
            if self.own_job.has_ended && client.prepare(id, job.clone()).await?.record.is_some() {
                return Err(Error::Conflict(id));
            }
            return client.start(job).await;
        };
        let work = job.checked()?.work;
        let prepared = client.prepare_again(job, work, fold).await?;
        client.send(&prepared).await?;
        Ok(Watch::new(client.clone(), prepared.fold, live, None))
    }

    /// Flushes, and ends the play as `succeeded` or `failed`.
    pub async fn end(&self, state: State, reason: Option<&str>, recap: Json) -> Result<(), Error> {
        self.ensure_held().await?;
        let _permit = self.cancels.permit().await?;
        self.send_unsent(self.own_job.event(state, reason, Some(recap))).await
    }

    /// Tells readers why the driver leaves the play unfinished.
    pub async fn leave(&self, reason: &str) -> Result<(), Error> {
        let event = self.own_job.event(State::Running, Some(reason), None);
        Ok(self.client.link().publish(event).await?)
    }

    /// Waits until the play is cancelled and nothing is being sent. It must be polled for as long as
    /// the play runs, and ahead of it: then the play never acts on a step that its cancel has ended.
    pub async fn cancelled(&self) -> Cancel {
        self.cancels.next().await
    }

    /// Ends the play as `cancelled`.
    pub async fn obey(
        &self,
        cancel: &Cancel,
        reason: &str,
        recap: Option<Json>,
    ) -> Result<(), Error> {
        let event = self.own_job.event(State::Cancelled, Some(reason), recap);
        if let Some(event) = event.filter(|_| !cancel.has_ended_play) {
            self.client.link().publish([event]).await?;
        }
        Ok(())
    }

    /// Cancels the unfinished steps. Whoever cancels the play does so too, once this ledger is
    /// closed, but may be gone by then.
    pub async fn cancel_steps(&self) -> Result<(), Error> {
        self.client.cancel_steps(self.id).await.map(drop)
    }

    /// A secret that only this client's key can make, and that is the same in each run of this play.
    pub fn secret(&self) -> Result<String, Error> {
        // Ed25519 signatures are deterministic. This text is no message, so its signature is never sent.
        Ok(self.client.key()?.seal(format!("the secret of play {}", self.id).as_bytes()).signature)
    }
}
