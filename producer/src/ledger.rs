//! What a play needs to be resumed: signed notes in the history, and the lock of its one driver.
//!
//! `Ledger` is not exported. The playbook crate reaches it through `OpenLedger`.

mod earlier_jobs;

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use hostq_link::Lock;
use hostq_shared::{
    JobExt, JobId, OpenLedger, Signing,
    wire::{Json, Note},
};
use serde_json::Value;

use self::earlier_jobs::EarlierJobs;
use crate::{Client, Error, Job, Watch, orders::about_job};

/// Notes under one play's ID. While it lives, nobody else can open that play's ledger.
pub struct Ledger {
    client: Client,
    id: JobId,
    lock: tokio::sync::Mutex<Lock>,
    notes: Mutex<HashMap<String, Json>>,
    /// `None` if the history cannot tell, and so each job must be looked up.
    earlier_jobs: tokio::sync::Mutex<Option<EarlierJobs>>,
}

impl OpenLedger for Client {
    type Ledger = Ledger;
    type Error = Error;

    async fn ledger(&self, id: JobId, resume: bool) -> Result<Ledger, Error> {
        self.key()?;
        let lock = self.acquire_driver_lock(id).await?.into();
        let (notes, earlier_jobs) = match resume {
            true => (self.read_notes(id).await?, EarlierJobs::find(self, id).await?),
            false => (HashMap::new(), Some(EarlierJobs::default())),
        };
        let (notes, earlier_jobs) = (notes.into(), earlier_jobs.into());
        let ledger = Ledger { client: self.clone(), id, lock, notes, earlier_jobs };
        if !resume {
            // A note with an empty key marks the play's start, so a resume searches no further back.
            ledger.put("", &Value::Null).await?;
        }
        Ok(ledger)
    }
}

impl Client {
    async fn read_notes(&self, id: JobId) -> Result<HashMap<String, Json>, Error> {
        let fold = self.search(id).await?.up_to_date()?;
        let notes = fold.notes();
        match notes.iter().find(|(_, key, _)| key.is_empty()) {
            Some((opener, ..)) => self.require_trusted_signer(id, *opener)?,
            None if fold.is_known() => {
                return Err(Error::Invalid(format!(
                    "{id} is a job, not a play; use `hostq resume {id}`"
                )));
            }
            None if self.has_aged_out(id).await? => return Err(Error::AgedOut(id)),
            None => return Err(Error::UnknownJob(id)),
        }
        let trusted =
            notes.iter().filter(|(signer, ..)| self.require_trusted_signer(id, *signer).is_ok());
        Ok(trusted.map(|(_, key, value)| (key.clone(), value.clone())).collect())
    }
}

impl Ledger {
    /// The last value noted under `key`.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).get(key)?.parse().ok()
    }

    /// Notes a value, and returns once the broker has it.
    pub async fn put(&self, key: &str, value: &Value) -> Result<(), Error> {
        self.ensure_held().await?;
        let value = Json::of(value);
        let note = Note { job: self.id, key: key.into(), value: value.clone() }.into();
        self.client
            .link()
            .publish_declaring(&about_job(self.id, &note, Some(self.client.key()?)))
            .await?;
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).insert(key.into(), value);
        Ok(())
    }

    /// Starts a job of the play, or follows it if an earlier run submitted it. `id` must derive from
    /// the play's. After an error the job may exist, so repeat it with [`Client::start`] and [`Job::id`].
    pub async fn start(&self, id: JobId, job: Job) -> Result<Watch, Error> {
        let client = &self.client;
        let (job, earlier) = match &mut *self.earlier_jobs.lock().await {
            Some(jobs) if jobs.contains(id) => (job.id(id), jobs.take(client, id).await?),
            Some(_) => (job.fresh_id(id), None),
            None => (job.id(id), None),
        };
        let Some((live, fold)) = earlier else { return client.start(job).await };
        let work = job.checked()?.work;
        let prepared = client.prepare_again(job, work, fold)?;
        client.send(&prepared).await?;
        Ok(Watch::new(client.clone(), prepared.fold, live, None))
    }

    /// A secret that only this client's key can make, and that is the same in each run of this play.
    pub fn secret(&self) -> Result<String, Error> {
        // Ed25519 signatures are deterministic. This text is no message, so its signature is never sent.
        Ok(self.client.key()?.seal(format!("the secret of play {}", self.id).as_bytes()).signature)
    }

    /// Takes the lock again if a lost connection took it away. It costs nothing otherwise.
    pub async fn ensure_held(&self) -> Result<(), Error> {
        let mut lock = self.lock.lock().await;
        if !lock.is_held() {
            *lock = self.client.reacquire_driver_lock(self.id).await?;
        }
        Ok(())
    }
}
