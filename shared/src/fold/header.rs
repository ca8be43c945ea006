//! What the fold knows of a job as a whole.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::facts::TaskContext;
use crate::{
    PublicKey,
    wire::{Gate, Record, RecordedHost, Rollout},
};

/// The same size for any job. Stores keep it as JSON, so its field names are part of their format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobHeader {
    /// Present once the job's record has been read.
    #[serde(rename = "plan")]
    pub record: Option<RecordSummary>,
    pub(super) is_submitted: bool,
    /// The largest size that a host has reported for the job.
    pub(super) reported_size: Option<u32>,
    /// Present for a rollout that a server drives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Box<Gate>>,
}

/// A record without its lists of hosts and items, which can have millions of entries.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecordSummary {
    size: u32,
    signer: Option<PublicKey>,
    in_rollout: bool,
    /// Whether the record gives each task's host. In a pool, the workers' events do.
    pub names_hosts: bool,
    /// Whether the record gives each task's item.
    pub names_items: bool,
    /// When its tasks are first due, if they are delayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// How its tasks are released, if it is a rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

impl JobHeader {
    pub(super) fn set_record(&mut self, record: &Record, signer: Option<PublicKey>) {
        self.record = Some(RecordSummary {
            size: record.size(),
            signer,
            in_rollout: record.rollout.is_some(),
            names_hosts: record.pool.is_none(),
            names_items: record.work.is_some() && record.items.is_some(),
            not_before: record.start_window(record.at).0,
            rollout: record.rollout,
        });
    }

    /// The server writes the first such note with the record, so only that signer's later ones count.
    pub(super) fn set_gate(&mut self, new: Box<Gate>) {
        let is_outdated = |old: &Gate| old.signer == new.signer && old.revision < new.revision;
        if new.signer.is_some() && self.gate.as_deref().is_none_or(is_outdated) {
            self.gate = Some(new);
        }
    }

    /// Every task's number is below this.
    pub(super) fn task_limit(&self) -> u32 {
        self.record.as_ref().map_or(u32::MAX, |record| record.size)
    }

    /// Who signed the record.
    pub fn signer(&self) -> Option<PublicKey> {
        self.record.as_ref()?.signer
    }

    /// The context of a task that the record gives to `host`.
    pub fn context<'a>(&'a self, host: Option<&'a RecordedHost>) -> TaskContext<'a> {
        self.record.as_ref().map_or_else(TaskContext::default, |record| TaskContext {
            host,
            signer: record.signer.as_ref(),
            in_rollout: record.in_rollout,
        })
    }

    /// The job's size as its hosts report it, if it had a record that has not been read.
    pub fn size_of_missing_record(&self) -> Option<u32> {
        self.reported_size.filter(|_| self.record.is_none())
    }

    /// Whether a job with this many known tasks is over, with no task of it still unknown.
    pub fn is_complete(&self, tasks: usize, unfinished: usize) -> bool {
        unfinished == 0 && tasks >= self.size_of_missing_record().unwrap_or(0).max(1) as usize
    }
}
