//! How a run ends: its recap, and what the history is told.

use std::collections::BTreeMap;

use hostq_producer::State;
use hostq_shared::text::{shortened, some_of};
use hostq_shared::{limits, wire::Json};

use super::Run;
use super::checkpoint::Cancel;
use crate::{Error, Event, Failure, Recap, limit};

const LONGEST_STEP: usize = 200;
const STEPS_IN_A_REASON: usize = 5;
/// `hostq status` prints the kept recap, so a large one leaves out each host's counts.
const LARGEST_RECAP_WITH_COUNTS: usize = 64 << 10;

impl Run<'_> {
    /// Remembers the step at which `host` fails, unless it is out already.
    pub(super) fn note_failure(&self, host: &str, step: &str) {
        if !self.is_out(host) {
            self.failed_at.borrow_mut().insert(host.into(), shortened(step, LONGEST_STEP).into());
        }
    }

    /// Ends a run that has nothing left to do.
    pub(super) async fn finish(&self) -> Result<Recap, Error> {
        let recap = self.recap(None);
        self.checkpoint.end(recap.state, recap.reason.as_deref(), kept(&recap)).await?;
        Ok(recap)
    }

    /// Ends a run that was cancelled.
    pub(super) async fn obey(&self, cancel: &Cancel) -> Result<Recap, Error> {
        self.console.show(&Event::Stop { reason: cancel.reason.clone() });
        let recap = self.recap(Some(&cancel.reason));
        let reason = recap.reason.as_deref().unwrap_or_default();
        self.checkpoint.obey(cancel, reason, Some(kept(&recap))).await?;
        if !cancel.is_trusted {
            self.warn("the steps under way are left for whoever cancelled the play to end");
        } else if let Err(error) = self.checkpoint.cancel_steps().await {
            self.warn(format_args!("some steps may run on: {error}"));
        }
        Ok(recap)
    }

    fn recap(&self, cancelled: Option<&str>) -> Recap {
        let mut by_step = BTreeMap::<String, Vec<String>>::new();
        for (host, step) in self.failed_at.borrow().iter().filter(|(host, _)| self.is_out(host)) {
            by_step.entry(step.clone()).or_default().push(host.clone());
        }
        let failures: Vec<Failure> =
            by_step.into_iter().map(|(step, hosts)| Failure { step, hosts }).collect();
        let stopped = self.stopped.get().map(|why| format!("the play stopped: {why}"));
        let state = match cancelled {
            Some(_) => State::Cancelled,
            None if stopped.is_none() && failures.is_empty() => State::Succeeded,
            None => State::Failed,
        };
        let mut parts: Vec<String> = cancelled.map(String::from).into_iter().collect();
        for Failure { step, hosts } in failures.iter().take(STEPS_IN_A_REASON) {
            parts.push(format!("{} failed at {step:?}", shortened(&some_of(hosts), limits::LABEL)));
        }
        if failures.len() > STEPS_IN_A_REASON {
            parts.push("more failed at other steps".into());
        }
        parts.extend(stopped);
        Recap {
            play: self.id,
            succeeded: state == State::Succeeded,
            state,
            reason: (!parts.is_empty()).then(|| parts.join("; ")),
            limit: limit::of_failures(self.id, &failures),
            failures,
            hosts: self.tallies.borrow().clone(),
            stats: self.stats.borrow().clone(),
        }
    }
}

/// The recap as the play's result. What would make it too large is null.
fn kept(recap: &Recap) -> Json {
    let Recap { failures, limit, hosts, .. } = recap;
    let mut kept = serde_json::json!({"failures": failures, "limit": limit, "hosts": hosts});
    let too_large: [(usize, &[&str]); 2] =
        [(LARGEST_RECAP_WITH_COUNTS, &["hosts"]), (limits::RESULT, &["failures", "limit"])];
    for (size, fields) in too_large {
        if Json::of(&kept).as_str().len() > size {
            fields.iter().for_each(|field| kept[*field] = serde_json::Value::Null);
        }
    }
    Json::of(&kept)
}
