//! A job that the server holds.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    PublicKey,
    fold::JobFold,
    wire::{Gate, Handover, Record, TaskSet, Waits, Work},
};

/// What the server keeps of a job. A store has it as JSON, so its field names are part of the format.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeptJob {
    /// What its submitter sent.
    pub handover: Handover,
    /// Its pause and its approval.
    pub gate: Gate,
    /// Tasks that are skipped from the start, and why.
    pub skipped: Vec<(TaskSet, String)>,
    /// It is skipped if it has not been released by then.
    pub expires: Option<Timestamp>,
}

/// A kept job, with its record read and its signature checked.
pub struct HeldJob {
    /// What is kept.
    pub kept: KeptJob,
    /// Its record.
    pub record: Record,
    /// Who signed that.
    pub signer: PublicKey,
    /// The record's work, less `waits`.
    pub work: Work,
    /// The work's `waits`.
    pub waits: Waits,
}

impl From<Handover> for KeptJob {
    fn from(handover: Handover) -> Self {
        Self { handover, gate: Gate::default(), skipped: Vec::new(), expires: None }
    }
}

impl KeptJob {
    /// Gives the reason if it is not a job that a server can drive.
    pub fn open(self) -> Result<HeldJob, &'static str> {
        let mut fold = JobFold::new(self.handover.job);
        self.handover.record.iter().for_each(|message| fold.read(&message.clone().into()));
        let signed = fold.record().zip(fold.signer());
        let (record, signer) = signed.ok_or("it has no signed record")?;
        if record.rollout.is_none() || record.local_scope.is_some() {
            return Err("the server drives only tasks that are held, and none on localhost");
        }
        let work = record.work.as_ref().ok_or("its record does not show its work")?;
        let mut work: Work =
            work.parse().map_err(|_| "its work needs a later hostq on the server")?;
        let waits = work.waits.take().unwrap_or_default();
        Ok(HeldJob { record: record.clone(), signer, work, waits, kept: self })
    }
}

/// The key for which a server with the key `own` signs work again, unless that is its own. Only the
/// server's own record is believed when it names another.
pub fn requester(own: PublicKey, signer: PublicKey, work: &Work) -> Option<PublicKey> {
    if signer == own { work.requested_by } else { Some(signer) }
}

impl HeldJob {
    /// When its delay is over and its start time has come.
    pub fn due_at(&self) -> Option<Timestamp> {
        self.record.start_window(self.record.at).0.max(self.waits.start_at)
    }
}
