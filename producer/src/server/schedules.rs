//! Schedules.

use std::time::Duration;

use hostq_shared::{
    JobExt, JobId, ScheduleExt,
    schedule::{Overlap, ScheduleSpec, ScheduleStatus},
    spec::DurationText,
    wire::{Ask, Outcome, ScheduleChange},
};

use super::requests::unexpected;
use crate::{Client, Error, Job};

/// A job that the server submits again and again. Its target is matched anew for each run.
#[derive(Debug, Clone)]
#[must_use]
pub struct Schedule {
    spec: ScheduleSpec,
    /// A mistake that only the job's builder knows of.
    fault: Option<String>,
}

impl Schedule {
    /// `cron` has five fields, or six with the seconds first. Each run's job is named `name`.
    pub fn new(name: impl Into<String>, cron: impl Into<String>, job: Job) -> Self {
        let is_retry = job.retry.as_ref().map(|_| "a retry cannot be scheduled".into());
        let fault = job.check().err().map(|error| error.to_string()).or(is_retry);
        let (name, cron, job) = (name.into(), cron.into(), job.spec);
        Self {
            spec: ScheduleSpec {
                name,
                cron,
                tz: None,
                overlap: Overlap::Skip,
                catch_up: None,
                job,
            },
            fault,
        }
    }

    /// The IANA time zone of `cron`, such as `Europe/Berlin`; UTC by default.
    pub fn tz(mut self, zone: impl Into<String>) -> Self {
        self.spec.tz = Some(zone.into());
        self
    }

    /// Sends a run even to hosts that have not finished an earlier one. By default it skips them.
    pub fn allow_overlap(mut self) -> Self {
        self.spec.overlap = Overlap::Allow;
        self
    }

    /// After downtime, the latest missed run is made up if it is at most this old; an hour by default.
    pub fn catch_up(mut self, age: Duration) -> Self {
        self.spec.catch_up = Some(DurationText(age));
        self
    }
}

impl ScheduleExt for Schedule {
    fn from_spec(spec: ScheduleSpec) -> Self {
        Self { spec, fault: None }
    }
}

impl Client {
    /// Adds a schedule, or replaces the one of that name, and returns once the server has stored it.
    /// A replaced one keeps its pause and its past runs.
    pub async fn add_schedule(&self, schedule: Schedule) -> Result<ScheduleStatus, Error> {
        let Schedule { mut spec, fault } = schedule;
        fault.map_or_else(|| spec.check().map(drop), Err).map_err(Error::Invalid)?;
        // Otherwise every run would be part of the trace of whatever added the schedule.
        spec.job.traceparent = None;
        let job = Job::from_spec(spec.job.clone());
        let Outcome::Schedules(mut added) = self.ask_server(Ask::AddSchedule(spec.into())).await?
        else {
            return Err(unexpected());
        };
        if let Err(Error::NoMatch(why)) = Box::pin(self.dry_run(job)).await {
            tracing::warn!("the schedule is added, but its runs are skipped for as long as {why}");
        }
        added.pop().ok_or_else(unexpected)
    }

    /// Every schedule, by name, with its next times and its last runs. This needs no key.
    pub async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let mut all = Vec::<ScheduleStatus>::new();
        loop {
            let after = all.last().map(|last| last.name.clone()).unwrap_or_default();
            match self.ask_server(Ask::ListSchedules { after }).await? {
                Outcome::Schedules(page) if page.is_empty() => return Ok(all),
                Outcome::Schedules(page) => all.extend(page),
                _ => return Err(unexpected()),
            }
        }
    }

    /// Has a schedule make no runs, until [`Client::resume_schedule`].
    pub async fn pause_schedule(&self, name: &str) -> Result<(), Error> {
        self.change_schedule(name, ScheduleChange::Pause).await.map(drop)
    }

    /// Undoes [`Client::pause_schedule`]. The runs of the pause are not made up.
    pub async fn resume_schedule(&self, name: &str) -> Result<(), Error> {
        self.change_schedule(name, ScheduleChange::Resume).await.map(drop)
    }

    /// Makes a run now, even of a schedule that is paused, and gives its job.
    pub async fn run_schedule(&self, name: &str) -> Result<JobId, Error> {
        match self.change_schedule(name, ScheduleChange::Run).await? {
            Outcome::Job(job) => Ok(job),
            _ => Err(unexpected()),
        }
    }

    /// Removes a schedule. The jobs of its earlier runs go on.
    pub async fn remove_schedule(&self, name: &str) -> Result<(), Error> {
        self.change_schedule(name, ScheduleChange::Remove).await.map(drop)
    }

    async fn change_schedule(&self, name: &str, change: ScheduleChange) -> Result<Outcome, Error> {
        self.ask_server(Ask::ChangeSchedule { name: name.into(), change }).await
    }
}
