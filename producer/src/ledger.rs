//! A play's memory: signed notes in the history, and the lock of its one driver.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use hostq_shared::{
    JobId,
    link::Lock,
    wire::{Json, Note},
};
use serde_json::Value;

use crate::{Client, Error, orders::about_job};

/// Notes under one play's ID. While it lives, nobody else can open that play's ledger.
pub struct Ledger {
    client: Client,
    id: JobId,
    lock: tokio::sync::Mutex<Lock>,
    notes: Mutex<HashMap<String, Json>>,
}

impl Client {
    /// Opens the ledger of a new play, or with `resume` reads that of an earlier one.
    #[doc(hidden)]
    pub async fn ledger(&self, id: JobId, resume: bool) -> Result<Ledger, Error> {
        self.key()?;
        let lock = self.take_the_wheel(id).await?.into();
        let notes = if resume { self.read_notes(id).await? } else { HashMap::new() };
        let ledger = Ledger { client: self.clone(), id, lock, notes: Mutex::new(notes) };
        if !resume {
            // The note with no key is where a search of the history can stop.
            ledger.put("", &Value::Null).await?;
        }
        Ok(ledger)
    }

    async fn read_notes(&self, id: JobId) -> Result<HashMap<String, Json>, Error> {
        let reading = self.search(id).await?;
        if let Some(doubt) = reading.doubt {
            return Err(doubt.into());
        }
        let notes = reading.fold.notes();
        match notes.iter().find(|(_, key, _)| key.is_empty()) {
            Some((opener, ..)) => self.vouch_for(id, *opener)?,
            None if reading.fold.is_known() => {
                return Err(Error::Invalid(format!(
                    "{id} is a job, not a play; use `hostq resume {id}`"
                )));
            }
            None if self.has_aged_out(id).await? => return Err(Error::AgedOut(id)),
            None => return Err(Error::UnknownJob(id)),
        }
        let trusted = notes.iter().filter(|(signer, ..)| self.vouch_for(id, *signer).is_ok());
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

    /// Takes the lock again if a lost connection took it away. It costs nothing otherwise.
    pub async fn ensure_held(&self) -> Result<(), Error> {
        let mut lock = self.lock.lock().await;
        if !lock.is_held() {
            *lock = self.client.take_the_wheel_back(self.id).await?;
        }
        Ok(())
    }
}
