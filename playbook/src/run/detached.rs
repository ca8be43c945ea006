//! Jobs that were started with `poll: 0`, and `async_status`.

use std::rc::Rc;

use hostq_producer::JobId;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, timeout_at};

use super::Run;
use super::checkpoint::retry_through_outage;
use super::fetch::lacks_output;
use super::follow::{Detached, FollowedJob};
use super::outcome::{Outcome, ResultForm};
use super::request::Address;
use crate::Error;

/// Tags a job whose output is kept only on its host.
pub(super) const NO_LOG: &str = "no_log";

impl Run<'_> {
    /// The job, or why there is none.
    async fn find_detached(&self, jid: &str) -> Result<Result<Rc<Detached>, String>, Error> {
        use hostq_producer::Error::{AgedOut, UnknownJob};
        let id: JobId = match jid.parse() {
            Ok(id) => id,
            Err(malformed) => return Ok(Err(malformed.to_string())),
        };
        if let Some(known) = self.follower.detached.borrow().get(&id) {
            return Ok(Ok(known.clone()));
        }
        let watch = match retry_through_outage(async |_| self.client.watch(id).await).await {
            Err(error @ (UnknownJob(_) | AgedOut(_))) => return Ok(Err(error.to_string())),
            watch => watch?,
        };
        let confidential = watch.snapshot().tags.contains_key(NO_LOG);
        let found =
            Rc::new(Detached { job: FollowedJob::new(watch).into(), form: None, confidential });
        self.follower.detached.borrow_mut().insert(id, found.clone());
        Ok(Ok(found))
    }

    pub(super) async fn async_status(
        &self,
        key: String,
        worker: &Address,
        jid: &str,
        cleans_up: bool,
    ) -> Result<Outcome, Error> {
        let mut outcome = Outcome::of(json!({
            "started": true, "finished": false, "ansible_job_id": jid,
            "stdout": "", "stderr": "", "stdout_lines": [], "stderr_lines": [],
        }));
        let replay = &self.playbook.replay;
        if replay.get::<Json>(&key).is_some() {
            return Ok(outcome);
        }
        let missing = |why: &str| json!({"finished": true, "failed": true, "msg": "could not find job", "reason": why});
        let detached = match self.find_detached(jid).await? {
            Ok(detached) => detached,
            Err(why) => {
                outcome.merge(missing(&why));
                return Ok(outcome);
            }
        };
        let mut job = detached.job.lock().await;
        job.catch_up()?;
        outcome.job = Some(job.watch.id());
        match job.row_at(worker).cloned() {
            None => outcome
                .merge(missing(&format!("job {jid} has no task on {}", worker.0.join(" or ")))),
            // There is no file to remove: the result ages out of the history by itself.
            Some(_) if cleans_up => outcome.set("erased", jid),
            Some(row) if !row.state.is_final() => replay.note(key, "unfinished".into()),
            Some(mut row) => {
                if lacks_output(&row, detached.confidential)
                    && let Some(why) = self.fetch_output(&job.watch.snapshot(), &mut row).await?
                {
                    return Ok(Outcome::unreachable(&why));
                }
                let guess = match row.result {
                    Some(_) => ResultForm::Module,
                    None => ResultForm::Command { cmd: json!(null), strips: true, guarded: true },
                };
                let ended = Outcome::of_row(&row, detached.form.as_ref().unwrap_or(&guess));
                outcome.fields.extend(ended.fields);
                // The job has ended, so report a failed job and not an unreachable host.
                if outcome.fields.shift_remove("unreachable").is_some() {
                    outcome.set("failed", true);
                }
                outcome.set("finished", true);
                (outcome.effects, outcome.secret) = (ended.effects, detached.confidential);
            }
        }
        Ok(outcome)
    }

    /// Waits until the job has ended on the worker, or until the deadline.
    pub(super) async fn await_detached(
        &self,
        worker: &Address,
        jid: &str,
        deadline: Instant,
    ) -> Result<(), Error> {
        let Ok(detached) = self.find_detached(jid).await? else { return Ok(()) };
        let ended = async {
            let mut job = detached.job.lock().await;
            while job.row_at(worker).is_some_and(|row| !row.state.is_final())
                && job.advance().await?.is_some()
            {}
            Ok(())
        };
        timeout_at(deadline, ended).await.unwrap_or(Ok(()))
    }
}
