//! A schedule as it is asked for, and as it is listed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Author, JobId, State,
    spec::{Checked, DurationText, JobSpec},
    text::quoted,
    wire,
};

const LONGEST_NAME: usize = 128;

/// A job that the server submits again and again.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleSpec {
    /// Up to 128 letters, digits and `._:-`. Each run's job has this name.
    pub name: String,
    /// Five fields of cron, or six with the seconds first.
    pub cron: String,
    /// An IANA time zone, such as `Europe/Berlin`; `UTC` by default.
    pub tz: Option<String>,
    /// What a run does on a host that has not finished an earlier one.
    #[serde(default)]
    pub overlap: Overlap,
    /// After downtime, the latest missed run is made up if it is at most this old; an hour by default.
    pub catch_up: Option<DurationText>,
    /// What each run does.
    pub job: JobSpec,
}

/// What a run does on a host that has not finished an earlier one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// Its task there is `skipped`.
    #[default]
    Skip,
    /// Its task goes there all the same.
    Allow,
}

impl ScheduleSpec {
    /// Refuses a bad name or job. The server checks the times.
    pub fn check(&self) -> Result<Checked, String> {
        let (name, job) = (&self.name, &self.job);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._:-".contains(c);
        let once = [
            ("an ID", job.id.is_some()),
            ("a parent", job.waits().parents().next().is_some()),
            ("a start time", job.start_at.is_some()),
            ("a unique key", job.unique.is_some()),
            ("a name of their own", job.name.as_ref().is_some_and(|own| own != name)),
            ("localhost as a target", job.targets_localhost()),
        ];
        if name.len() > LONGEST_NAME
            || !name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            || !name.chars().all(is_plain)
        {
            let name = quoted(name);
            Err(format!(
                "{name} is not a schedule's name, which is up to {LONGEST_NAME} letters, digits and ._:-"
            ))
        } else if let Some((what, _)) = once.into_iter().find(|(_, is_set)| *is_set) {
            Err(format!("a schedule's runs cannot have {what}"))
        } else {
            job.check().map_err(|why| why.to_string())
        }
    }
}

/// A schedule as it is now. It serializes as the lines of `hostq schedule list --json`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// Its cron expression.
    pub cron: String,
    /// Its time zone.
    pub tz: String,
    /// Whether a run skips the hosts that have not finished an earlier one.
    pub skips_overlaps: bool,
    /// Its target.
    pub target: String,
    /// One line about its work, for people to read.
    pub work: String,
    /// Who added it.
    pub signer: Author,
    /// Whether it is paused.
    pub paused: bool,
    /// Its next few times; none while it is paused.
    pub next: Vec<Timestamp>,
    /// Its last few runs, newest first.
    pub runs: Vec<ScheduledRun>,
}

/// What became of a time at which a schedule was due.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduledRun {
    /// When it was due.
    #[serde(serialize_with = "wire::sortable_time")]
    pub due_at: Timestamp,
    /// Its job; none if it was missed or skipped.
    pub job: Option<JobId>,
    /// Why it has no job.
    pub reason: Option<String>,
    /// How many due times in a row it stands for. Only a miss has more than one.
    pub times: u32,
    /// How many of its job's tasks are in each state.
    pub counts: BTreeMap<State, usize>,
}

/// A schedule with no times or runs yet.
pub fn status_of(spec: &ScheduleSpec, work: String, signer: Author) -> ScheduleStatus {
    ScheduleStatus {
        name: spec.name.clone(),
        cron: spec.cron.clone(),
        tz: spec.tz.clone().unwrap_or("UTC".into()),
        skips_overlaps: spec.overlap == Overlap::Skip,
        target: crate::text::shortened(&spec.job.target, crate::limits::LABEL).into(),
        work,
        signer,
        paused: false,
        next: Vec::new(),
        runs: Vec::new(),
    }
}

/// A run, with its job or the reason that it has none.
pub fn run_of(due_at: Timestamp, times: u32, job: Result<JobId, String>) -> ScheduledRun {
    let (reason, counts) = (job.as_ref().err().cloned(), BTreeMap::new());
    ScheduledRun { due_at, job: job.ok(), reason, times, counts }
}
