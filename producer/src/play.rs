//! A play as a job: cancelling it, and telling a reader how to go on with it.
//!
//! A play's record has one task, which stands for its driver. Its steps are jobs of their own.

use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use hostq_shared::{
    JobId, Signing, State, derive_id, fold::JobFold, target::Announced, text::some_of,
    topology::Route,
};

use crate::{
    Client, Error, JobFilter, JobStatus, JobSummary, Selection, obedience::Request,
    orders::decision,
};

/// The number of a play's one task.
pub(crate) const DRIVER: u32 = 0;
/// How long a cancel waits for the driver to stop, before it ends the play without it.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(10);
/// A play may have been resumed on a machine whose clock is behind.
const CLOCK_MARGIN: Duration = Duration::from_secs(120);
const CANCELS_AT_ONCE: usize = 32;

/// The `local_scope` of a play's record. No worker has it, so what a reader that knows nothing of
/// plays sends to the driver's task reaches neither a real host nor the play's own `localhost`.
pub(crate) fn driver_scope(play: JobId) -> JobId {
    derive_id(play, "driver")
}

impl JobStatus {
    pub(crate) fn is_play(&self) -> bool {
        self.playbook.is_some()
    }
}

impl Client {
    /// Stops a play and its steps, and says how many tasks were unfinished.
    pub(crate) async fn cancel_play(
        &self,
        play: &JobFold,
        selection: &Selection,
    ) -> Result<usize, Error> {
        let id = play.id();
        if !selection.contains(&play.status(DRIVER)) {
            return Err(Error::Invalid(format!(
                "{id} is a play, which is cancelled as a whole; to cancel less, name one of the \
                 steps that `hostq jobs --tag play={id}` lists"
            )));
        } else if play.is_finished() {
            // Detached steps outlive their play, and an earlier cancel may have broken off.
            return self.cancel_steps(id).await;
        } else if play.signer() != Some(self.key()?.public()) {
            self.require_obedient_hosts(id).await?;
        }
        self.link().publish([self.cancel_requested(id, [DRIVER].into_iter())]).await?;
        // Once the driver has let go of its lock, no step can be added to those that are found.
        let _lock = match self.lock_within(id, DRIVER_TIMEOUT).await {
            Err(Error::AlreadyDriven(_)) => {
                tracing::warn!("the play's driver is not answering; it stops once it is back");
                None
            }
            lock => Some(lock?),
        };
        let cancelled = self.cancel_steps(id).await;
        if !self.read_whole(id).await?.is_finished() {
            let (by, comment) = (&self.identity.submitter, self.key_comment());
            let author = hostq_shared::author(by, comment.as_deref(), Some(self.key()?.public()));
            let reason = format!("cancelled by {author}");
            self.link().publish([decision(id, vec![DRIVER], State::Cancelled, reason)]).await?;
        }
        Ok(1 + cancelled?)
    }

    /// Cancels every unfinished step, even after one has failed, and counts their tasks.
    pub(crate) async fn cancel_steps(&self, play: JobId) -> Result<usize, Error> {
        let steps = self.steps(play).await?;
        let open: Vec<JobId> = steps.iter().filter(|s| !s.finished).map(|s| s.job).collect();
        let mut outcomes = Vec::new();
        for some in open.chunks(CANCELS_AT_ONCE) {
            let cancel = |step| Box::pin(self.cancel(step, Selection::all()));
            outcomes.extend(join_all(some.iter().copied().map(cancel)).await);
        }
        outcomes.into_iter().sum()
    }

    async fn steps(&self, play: JobId) -> Result<Vec<JobSummary>, Error> {
        let since = play.time().checked_sub(CLOCK_MARGIN).unwrap_or(play.time());
        let filter = JobFilter::all().tag("play", play.to_string()).since(since);
        let mut steps = self.latest_jobs(filter).await?;
        // Anyone can use the tag, but a step's ID also has the time of its play's.
        steps.retain(|step| step.job != play && step.job.time() == play.time());
        Ok(steps)
    }

    /// Only workers know which keys may cancel other people's work. So this asks those that the play
    /// has used, or all of them if it has used none.
    async fn require_obedient_hosts(&self, play: JobId) -> Result<(), Error> {
        let steps = self.steps(play).await?;
        let targets = steps.iter().filter_map(|step| step.target.as_deref());
        let used: HashSet<&str> = targets.flat_map(|target| target.split(',')).collect();
        let choose = |roster: &Announced| {
            let any_used = roster.keys().any(|host| used.contains(host.as_str()));
            let hosts = roster.keys().filter(|host| !any_used || used.contains(host.as_str()));
            Ok(hosts.cloned().map(Route::Host).collect::<HashSet<_>>())
        };
        let hosts = self.inner.roster.ask(self.link(), choose).await?;
        let answers = self.ask_whether_obeyed(Request::CancelOthers, hosts, None).await?;
        let why = match answers.refusals.values().next() {
            Some(why) => {
                let hosts = some_of(&Vec::from_iter(answers.refusals.keys()));
                format!("{hosts} will not obey the cancel: {why}")
            }
            None if answers.obeying.is_empty() => {
                "no host of the play is there to say whether your key may cancel it".into()
            }
            None => return Ok(()),
        };
        Err(Error::NotObeyed(format!("{why}; the key that started the play can cancel it")))
    }

    /// Adds what a reader can do next. A broker that will not show the driver's lock leaves it unsaid.
    pub(crate) async fn explain_play(&self, mut status: JobStatus) -> JobStatus {
        let id = status.job;
        let Some(driver) = status.tasks.first_mut() else { return status };
        if driver.state == State::Failed {
            status.note = status.note.or_else(|| how_to_repeat(id, driver.result.as_ref()));
        } else if !status.finished && self.is_driven(id).await.is_ok_and(|is_driven| !is_driven) {
            let before = driver.reason.take().map(|why| format!("{why}; ")).unwrap_or_default();
            driver.reason = Some(format!("{before}nobody drives it; {}", how_to_go_on(id)));
        }
        status
    }
}

/// The error for a resume or a retry of a play, whose record has no work to send.
pub(crate) fn cannot_send_again(play: &JobFold) -> Error {
    let (id, driver) = (play.id(), play.status(DRIVER));
    let advice = match driver.state {
        State::Failed => how_to_repeat(id, driver.result.as_ref()),
        state => (!state.is_final()).then(|| how_to_go_on(id)),
    };
    let advice = advice.unwrap_or_else(|| "`hostq play` starts a new one".into());
    Error::Invalid(format!("{id} is a play, and needs its playbook to run; {advice}"))
}

/// The error for the logs of a play.
pub(crate) fn has_no_output(id: JobId) -> Error {
    Error::Invalid(format!(
        "{id} is a play, whose output is in its steps; `hostq jobs --tag play={id}` lists them"
    ))
}

fn how_to_go_on(id: JobId) -> String {
    format!(
        "its `hostq play` command with `--resume {id}` goes on, and `hostq cancel {id}` ends it"
    )
}

/// None if the recap names no failed host.
fn how_to_repeat(id: JobId, recap: Option<&serde_json::Value>) -> Option<String> {
    recap?["limit"].is_string().then(|| {
        format!("its `hostq play` command with `--limit @{id}` runs it on the hosts that failed")
    })
}
