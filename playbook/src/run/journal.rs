//! Moves the tape's notes to and from the history.

use std::collections::BTreeSet;
use std::time::Duration;

use hostq_producer::{Client, Job, JobId, Watch};
use hostq_shared::OpenLedger;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::tape::{Notes, Tape};

/// Covers the notes, their digests, and the steps' paths, from which jobs' IDs derive. If a path
/// changed under the same number, a resumed play would run finished tasks again.
const FORMAT: u64 = 2;
/// Format 1 differs only in having plain digests of secrets, which the tape can still check.
const OLDEST_FORMAT: u64 = 1;
/// How long a play rides out a broker that has gone away.
const BROKER_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Journal<'a> {
    client: &'a Client,
    ledger: <Client as OpenLedger>::Ledger,
    tape: &'a Tape,
    /// Held while saving, so that nobody submits a job ahead of notes that are on their way.
    saved: Mutex<Saved>,
}

#[derive(Default)]
struct Saved {
    pages: usize,
    inputs: BTreeSet<String>,
}

impl<'a> Journal<'a> {
    pub async fn open(
        client: &'a Client,
        id: JobId,
        resume: bool,
        tape: &'a Tape,
    ) -> Result<Self, Error> {
        let ledger = client.ledger(id, resume).await?;
        let (mut recorded, mut pages) = (Notes::new(), 0);
        while let Some(serde_json::Value::Object(page)) = ledger.get(&pages.to_string()) {
            recorded.extend(page);
            pages += 1;
        }
        tape.begin(id.to_string(), ledger.secret()?, recorded);
        match tape.recall("format") {
            Some(format) if format == FORMAT => {}
            Some(other) if other != OLDEST_FORMAT => return Err(Error::Format(other.to_string())),
            _ => tape.note("format".into(), FORMAT.into()),
        }
        let names: BTreeSet<String> = tape.inputs.digests().into_keys().collect();
        match tape
            .recall("inputs")
            .and_then(|note| serde_json::from_value::<BTreeSet<String>>(note).ok())
        {
            None => tape.note("inputs".into(), json!(names)),
            Some(earlier) => {
                // A file that a task made is there to be read this time, and is compared by its digest.
                let is_new = |name: &&String| {
                    !tape.has_digest(&format!("input {name}")) && name.starts_with('-')
                };
                if let Some(name) =
                    earlier.difference(&names).chain(names.iter().filter(is_new)).next()
                {
                    return Err(Error::Changed(name.clone()));
                }
            }
        }
        Ok(Self { client, ledger, tape, saved: Saved { pages, ..Saved::default() }.into() })
    }

    /// Checks new inputs and saves new notes. With neither, it costs no round trip.
    pub async fn save(&self) -> Result<(), Error> {
        let mut saved = self.saved.lock().await;
        if self.tape.inputs.count() != saved.inputs.len() {
            for (name, input) in self.tape.inputs.digests() {
                if saved.inputs.insert(name.clone()) {
                    let compare =
                        if input.may_be_secret { Tape::compare_secret } else { Tape::compare };
                    compare(self.tape, format!("input {name}"), &input.digest, &name);
                }
            }
        }
        if let Some(name) = self.tape.changed() {
            return Err(Error::Changed(name));
        }
        let notes = self.tape.take_unsaved();
        if notes.is_empty() {
            return Ok(patiently(async |_| self.ledger.ensure_held().await).await?);
        }
        let (key, page) = (saved.pages.to_string(), json!(notes));
        patiently(async |_| self.ledger.put(&key, &page).await).await?;
        saved.pages += 1;
        Ok(())
    }

    /// Starts a job of the play, or follows it if an earlier run submitted it.
    pub async fn start(&self, id: JobId, job: Job) -> Result<Watch, Error> {
        let start = async |is_repeat| match is_repeat {
            false => self.ledger.start(id, job.clone()).await,
            true => self.client.start(job.clone().id(id)).await,
        };
        Ok(patiently(start).await?)
    }

    /// Waits, unless an earlier run has sat this wait out already.
    pub async fn wait_once(
        &self,
        key: String,
        wait: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if self.tape.recall(&key).is_none() {
            wait.await?;
            self.tape.note(key, true.into());
        }
        Ok(())
    }

    pub async fn sleep_once(&self, key: String, length: Duration) -> Result<(), Error> {
        if length.is_zero() {
            return Ok(());
        }
        let wait = async {
            sleep(length).await;
            Ok(())
        };
        self.wait_once(key, wait).await
    }
}

/// Repeats a call while the broker is away. The call is told whether it is a repeat.
pub(super) async fn patiently<T>(
    call: impl AsyncFn(bool) -> Result<T, hostq_producer::Error>,
) -> Result<T, hostq_producer::Error> {
    use hostq_producer::Error::{Broker, Unconfirmed};
    let deadline = Instant::now() + BROKER_PATIENCE;
    let mut outcome = call(false).await;
    while matches!(&outcome, Err(Broker(cause) | Unconfirmed { cause, .. }) if cause.is_transient() && Instant::now() < deadline)
    {
        sleep(Duration::from_millis(500)).await;
        outcome = call(true).await;
    }
    outcome
}
