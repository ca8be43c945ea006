//! Sends a step's work to its hosts: one job for each group whose work is the same.

use std::{collections::HashMap, time::Duration};

use futures_util::future::try_join_all;
use hostq_producer::{JobId, State, TaskStatus};
use hostq_shared::{JobExt, derive_id, text::shortened};
use serde_json::json;

use super::{
    Run,
    fetch::lacks_output,
    follow::{Absences, Followed},
    frame::Turn,
    outcome::{Form, Outcome},
    plan::Request,
};
use crate::{Error, Mistake, inventory::LOCALHOST};

/// If the play is killed while a task waits for its host, the task must not run hours later.
const START_WITHIN: Duration = Duration::from_secs(3600);

/// Requests that share a job: each one's position, and its worker.
type Group = Vec<(usize, String)>;

impl Run<'_> {
    /// Gives an outcome for each request, in order.
    pub(super) async fn dispatch(
        &self,
        turn: Turn<'_>,
        requests: &[&Request],
    ) -> Result<Vec<Outcome>, Error> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (frame, tape) = (turn.frame, &self.playbook.tape);
        let longest =
            |delay: fn(&&Request) -> Duration| requests.iter().map(delay).max().unwrap_or_default();
        self.journal.sleep_once(frame.key("before"), longest(|request| request.delays.0)).await?;
        let absences = match tape
            .recall(&frame.key("absent"))
            .and_then(|note| serde_json::from_value(note).ok())
        {
            Some(recalled) => recalled,
            None => self.absences(requests).await?,
        };
        if absences.len() != requests.len() {
            return Err(Error::Diverged(turn.task.at.to_string()));
        } else if absences.iter().any(Option::is_some) {
            tape.note(frame.key("absent"), json!(absences));
        }
        let mut outcomes: Vec<Outcome> = absences
            .iter()
            .map(|why| Outcome::unreachable(why.as_deref().unwrap_or_default()))
            .collect();
        let present = (0..requests.len()).filter(|position| absences[*position].is_none());
        let workers = present
            .filter_map(|position| Some((position, self.worker_at(&requests[position].address)?)));
        let groups = group(requests, workers);
        self.journal.save().await?;
        let jobs = groups
            .iter()
            .enumerate()
            .map(|(number, group)| self.run_group(turn, frame.key(number), requests, group));
        for (position, outcome) in try_join_all(jobs).await?.into_iter().flatten() {
            outcomes[position] = outcome;
        }
        for (outcome, request) in outcomes.iter_mut().zip(requests) {
            // Where the task was to wait for the host, a host that stays away is the task's failure.
            let waited = matches!(request.form, Form::Connection)
                || (request.patience.is_some() && outcome.job.is_some());
            if waited && outcome.fields.shift_remove("unreachable").is_some() {
                outcome.set("failed", true);
            }
        }
        self.journal.sleep_once(frame.key("after"), longest(|request| request.delays.1)).await?;
        Ok(outcomes)
    }

    async fn run_group(
        &self,
        turn: Turn<'_>,
        key: String,
        requests: &[&Request],
        group: &Group,
    ) -> Result<Vec<(usize, Outcome)>, Error> {
        let (tape, request, id) =
            (&self.playbook.tape, requests[group[0].0], derive_id(self.id, &key));
        let mut job = match self.submit(turn, id, request, group).await {
            Err(Error::Client(
                error @ (hostq_producer::Error::Invalid(_) | hostq_producer::Error::NoMatch(_)),
            )) => {
                let refused = Outcome::error(&Mistake::new(error.to_string()).at(&turn.task.at));
                return Ok(group
                    .iter()
                    .map(|(position, _)| (*position, refused.clone()))
                    .collect());
            }
            Err(Error::Client(hostq_producer::Error::Conflict(_))) => {
                return Err(Error::Diverged(turn.task.at.to_string()));
            }
            started => started?,
        };
        let lost_key = format!("{key} lost");
        let mut lost: Absences = tape
            .recall(&lost_key)
            .and_then(|note| serde_json::from_value(note).ok())
            .unwrap_or_default();
        let known = lost.len();
        // What expired while nobody drove the play never started, so it can be sent again.
        let has_lapsed = |worker: &String| {
            self.resumed
                && !lost.contains_key(worker)
                && job.rows.get(worker).is_some_and(|row| row.state == State::Expired)
        };
        let (lapsed, group): (Group, Group) =
            group.iter().cloned().partition(|(_, worker)| has_lapsed(worker));
        self.follow(&mut job, request, &mut lost).await?;
        let fetches = |row: &TaskStatus| {
            request.is_read
                && !request.detaches
                && row.state.is_final()
                && lacks_output(row, request.work.confidential)
        };
        let status = job.rows.values().any(fetches).then(|| job.watch.snapshot());
        let fetching =
            job.rows.iter_mut().filter(|(worker, row)| fetches(row) && !lost.contains_key(*worker));
        let fetching = status.iter().flat_map(std::iter::repeat).zip(fetching);
        let fetch = async |status, (worker, row): (&String, _)| {
            Ok::<_, Error>(self.fetch_output(status, row).await?.map(|why| (worker.clone(), why)))
        };
        lost.extend(
            try_join_all(fetching.map(|(status, entry)| fetch(status, entry)))
                .await?
                .into_iter()
                .flatten(),
        );
        let mut outcomes = Vec::new();
        for (position, worker) in &group {
            let outcome = match (lost.get(worker), job.rows.get(worker)) {
                (Some(why), _) => Outcome::unreachable(why),
                (None, Some(_)) if request.detaches => {
                    Outcome::of(json!({"changed": true, "finished": false}))
                }
                (None, Some(row)) => finished(row, requests[*position]),
                (None, None) => Outcome::unreachable("the job has no task for this host"),
            };
            if let Some(why) = outcome
                .fields
                .get("msg")
                .and_then(|why| why.as_str())
                .filter(|_| outcome.is("unreachable"))
            {
                lost.insert(worker.clone(), why.into());
            }
            outcomes.push((*position, with_job(outcome, id, request)));
        }
        if lost.len() > known {
            tape.note(lost_key, json!(lost));
        }
        if request.detaches {
            self.keep_detached(job, request);
        }
        if !lapsed.is_empty() {
            outcomes.extend(
                Box::pin(self.run_group(turn, format!("{key} again"), requests, &lapsed)).await?,
            );
        }
        Ok(outcomes)
    }

    async fn submit(
        &self,
        turn: Turn<'_>,
        id: JobId,
        request: &Request,
        group: &Group,
    ) -> Result<Followed, Error> {
        let workers: Vec<&str> = group.iter().map(|(_, worker)| worker.as_str()).collect();
        let mut job = request.work.job(&workers.join(","));
        job = job.name(shortened(turn.name, 500)).tag("play", self.id.to_string());
        // Detached tasks may queue behind each other for as long as any job may.
        if !request.detaches {
            job = job.start_within(
                START_WITHIN
                    .max(request.patience.unwrap_or_default())
                    .max(self.playbook.options.offline_after),
            );
        }
        if request.work.confidential {
            job = job.tag(super::detached::NO_LOG, "true");
        }
        if workers.contains(&LOCALHOST) {
            let start = || self.console.start_localhost(self.id, &self.playbook.folder);
            self.localhost.get_or_try_init(start).await.map_err(Error::Localhost)?;
            job = job.local_scope(self.id);
        }
        Ok(Followed::new(self.journal.start(id, job).await?))
    }
}

/// Hosts that delegate the same work to one worker each get a task of their own, in separate jobs.
fn group(requests: &[&Request], workers: impl Iterator<Item = (usize, String)>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut repeats = HashMap::new();
    let mut numbers = HashMap::new();
    for (position, worker) in workers {
        let request = requests[position];
        let kind = (&request.work, request.detaches, request.is_async, request.patience);
        let repeat = *repeats
            .entry((kind, worker.clone()))
            .and_modify(|count| *count += 1)
            .or_insert(0_usize);
        let number = *numbers.entry((kind, repeat)).or_insert(groups.len());
        groups.resize_with(groups.len().max(number + 1), Group::new);
        groups[number].push((position, worker));
    }
    groups
}

fn finished(row: &TaskStatus, request: &Request) -> Outcome {
    let mut outcome = Outcome::of_row(row, &request.form);
    if request.is_async {
        outcome.set("finished", true);
    } else if row.state == State::TimedOut && !matches!(request.form, Form::Reboot) {
        outcome
            .set("timedout", json!({"period": request.work.timeout.map(|limit| limit.as_secs())}));
    }
    outcome
}

fn with_job(mut outcome: Outcome, id: JobId, request: &Request) -> Outcome {
    if request.is_async && !outcome.is("unreachable") {
        outcome.merge(json!({"started": true, "ansible_job_id": id}));
    }
    Outcome { job: Some(id), ..outcome }
}
