//! Sends a task to its hosts, as one job for each group of hosts with the same payload.

use std::{cell::LazyCell, collections::HashMap, time::Duration};

use futures_util::future::try_join_all;
use hostq_producer::{JobId, State, TaskStatus};
use hostq_shared::{JobExt, derive_id, text::shortened};
use serde_json::json;

use super::{
    Run,
    context::TaskContext,
    fetch::lacks_output,
    follow::{Absences, FollowedJob, worker_of},
    outcome::{Outcome, ResultForm},
    request::Request,
};
use crate::{Error, Mistake, inventory::LOCALHOST};

/// If the play is killed while a task waits for its host, the task must not run hours later.
const START_WITHIN: Duration = Duration::from_secs(3600);

/// Requests that share a job: each one's position, and its worker.
type Group = Vec<(usize, String)>;

impl Run<'_> {
    /// Gives an outcome for each request, in order. `on_end` gets most of them sooner, with their positions.
    pub(super) async fn dispatch(
        &self,
        current: TaskContext<'_>,
        requests: &[&Request],
        on_end: &dyn Fn(usize, Outcome),
    ) -> Result<Vec<Outcome>, Error> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let (ctx, replay) = (current.ctx, &self.playbook.replay);
        let longest =
            |delay: fn(&&Request) -> Duration| requests.iter().map(delay).max().unwrap_or_default();
        self.checkpoint.sleep_once(ctx.key("before"), longest(|request| request.delays.0)).await?;
        let absences = match replay.get(&ctx.key("absent")) {
            Some(recalled) => recalled,
            None => self.absences(requests).await?,
        };
        if absences.len() != requests.len() {
            return Err(Error::Diverged(current.task.at.to_string()));
        } else if absences.iter().any(Option::is_some) {
            replay.note(ctx.key("absent"), json!(absences));
        }
        let mut outcomes: Vec<Outcome> = absences
            .iter()
            .map(|why| Outcome::unreachable(why.as_deref().unwrap_or_default()))
            .collect();
        let present = (0..requests.len()).filter(|position| absences[*position].is_none());
        let workers = present
            .filter_map(|position| Some((position, self.worker_at(&requests[position].address)?)));
        let groups = group(requests, workers);
        self.checkpoint.save().await?;
        let jobs = groups.iter().enumerate().map(|(number, group)| {
            self.run_group(current, ctx.key(number), requests, group, on_end)
        });
        for (position, outcome) in try_join_all(jobs).await?.into_iter().flatten() {
            outcomes[position] = outcome;
        }
        for (outcome, request) in outcomes.iter_mut().zip(requests) {
            // If the task itself waits for the host, as `reboot` does, an absent host fails it.
            let waited = matches!(request.form, ResultForm::Connection)
                || (request.offline_limit.is_some() && outcome.job.is_some());
            if waited && outcome.fields.shift_remove("unreachable").is_some() {
                outcome.set("failed", true);
            }
        }
        self.checkpoint.sleep_once(ctx.key("after"), longest(|request| request.delays.1)).await?;
        Ok(outcomes)
    }

    async fn run_group(
        &self,
        current: TaskContext<'_>,
        key: String,
        requests: &[&Request],
        group: &Group,
        on_end: &dyn Fn(usize, Outcome),
    ) -> Result<Vec<(usize, Outcome)>, Error> {
        use hostq_producer::Error::{Conflict, Invalid, NoMatch};
        let (replay, request, id) =
            (&self.playbook.replay, requests[group[0].0], derive_id(self.id, &key));
        let mut job = match self.submit(current, id, request, group).await {
            Err(Error::Client(error @ (Invalid(_) | NoMatch(_)))) => {
                let refused = Outcome::error(&Mistake::new(error.to_string()).at(&current.task.at));
                return Ok(group.iter().map(|(index, _)| (*index, refused.clone())).collect());
            }
            Err(Error::Client(Conflict(_))) => {
                return Err(Error::Diverged(current.task.at.to_string()));
            }
            started => started?,
        };
        let lost_key = format!("{key} lost");
        let mut lost: Absences = replay.get(&lost_key).unwrap_or_default();
        let known = lost.len();
        // A task that expired while the play was not running never started, so send it again.
        let has_expired = |worker: &String| {
            self.resumed
                && !lost.contains_key(worker)
                && job.rows.get(worker).is_some_and(|row| row.state == State::Expired)
        };
        let (expired, group): (Group, Group) =
            group.iter().cloned().partition(|(_, worker)| has_expired(worker));
        let fetches = |row: &TaskStatus| {
            request.is_read
                && !request.detaches
                && row.state.is_final()
                && lacks_output(row, request.payload.confidential)
        };
        let positions: HashMap<&String, usize> =
            group.iter().map(|(at, worker)| (worker, *at)).collect();
        let has_more_to_do = |row: &TaskStatus| {
            let own = positions.get(&worker_of(row)).map(|position| requests[*position]);
            own.is_some_and(|own| own.then.is_some() || matches!(own.form, ResultForm::Fetch(_)))
        };
        let on_row = |row: &TaskStatus| {
            let is_plain = !request.detaches
                && request.offline_limit.is_none()
                && !has_more_to_do(row)
                && !fetches(row);
            let has_ended = matches!(row.state, State::Succeeded | State::Failed);
            if let Some(&position) =
                positions.get(&worker_of(row)).filter(|_| is_plain && has_ended)
            {
                on_end(position, with_job(finished(row, requests[position]), id, request));
            }
        };
        self.follower.follow(&mut job, request, &mut lost, &on_row).await?;
        // A snapshot copies every row, so all the hosts share one.
        let status = LazyCell::new(|| job.watch.snapshot());
        let fetching =
            job.rows.iter_mut().filter(|(worker, row)| fetches(row) && !lost.contains_key(*worker));
        let fetch = async |(worker, row): (&String, _)| {
            Ok::<_, Error>(self.fetch_output(&status, row).await?.map(|why| (worker.clone(), why)))
        };
        let unfetched = try_join_all(fetching.map(fetch)).await?;
        lost.extend(unfetched.into_iter().flatten());
        let mut outcomes = Vec::new();
        for (position, worker) in &group {
            let outcome = match (lost.get(worker), job.rows.get(worker)) {
                (Some(why), _) => Outcome::unreachable(why),
                (None, Some(_)) if request.detaches => {
                    Outcome::of(json!({"changed": true, "finished": false}))
                }
                (None, Some(row)) => match &requests[*position].form {
                    ResultForm::Fetch(wanted)
                        if matches!(row.state, State::Succeeded | State::Failed) =>
                    {
                        let key = format!("{key} {worker} fetched");
                        self.download(key, &status, row.task, wanted).await?
                    }
                    _ => finished(row, requests[*position]),
                },
                (None, None) => Outcome::unreachable("the job has no task for this host"),
            };
            let message = outcome.fields.get("msg").and_then(|message| message.as_str());
            if let Some(why) = message.filter(|_| outcome.is("unreachable")) {
                lost.insert(worker.clone(), why.into());
            }
            outcomes.push((*position, with_job(outcome, id, request)));
        }
        if lost.len() > known {
            replay.note(lost_key, json!(lost));
        }
        if request.detaches {
            self.follower.keep_detached(job, request);
        }
        if !expired.is_empty() {
            outcomes.extend(
                Box::pin(self.run_group(
                    current,
                    format!("{key} again"),
                    requests,
                    &expired,
                    on_end,
                ))
                .await?,
            );
        }
        Ok(outcomes)
    }

    async fn submit(
        &self,
        current: TaskContext<'_>,
        id: JobId,
        request: &Request,
        group: &Group,
    ) -> Result<FollowedJob, Error> {
        let workers: Vec<&str> = group.iter().map(|(_, worker)| worker.as_str()).collect();
        let mut job = request.payload.job(&workers.join(","));
        job = job.name(shortened(current.name, 500)).tag("play", self.id.to_string());
        job = job.step_of(self.id);
        // Detached tasks may queue behind each other for as long as any job may.
        if !request.detaches {
            let limit = START_WITHIN.max(request.offline_limit.unwrap_or_default());
            job = job.start_within(limit.max(self.playbook.options.offline_after));
        }
        if request.payload.confidential {
            job = job.tag(super::detached::NO_LOG, "true");
        }
        if workers.contains(&LOCALHOST) {
            let start = || self.console.start_localhost(self.id, &self.playbook.folder);
            self.localhost.get_or_try_init(start).await.map_err(Error::Localhost)?;
            job = job.local_scope(self.id);
        }
        Ok(FollowedJob::new(self.checkpoint.start(id, job).await?))
    }
}

/// Groups equal requests. A job has one task for each worker, so when several hosts delegate the
/// same payload to one worker, each goes in a separate job.
fn group(requests: &[&Request], workers: impl Iterator<Item = (usize, String)>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut repeats = HashMap::new();
    let mut numbers = HashMap::new();
    for (position, worker) in workers {
        let request = requests[position];
        let kind = (&request.payload, request.detaches, request.is_async, request.offline_limit);
        let repeat = repeats.entry((kind, worker.clone())).or_insert(0_usize);
        *repeat += 1;
        let number = *numbers.entry((kind, *repeat)).or_insert(groups.len());
        groups.resize_with(groups.len().max(number + 1), Group::new);
        groups[number].push((position, worker));
    }
    groups
}

fn finished(row: &TaskStatus, request: &Request) -> Outcome {
    let mut outcome = Outcome::of_row(row, &request.form);
    if request.is_async {
        outcome.set("finished", true);
    } else if row.state == State::TimedOut && !matches!(request.form, ResultForm::Reboot) {
        // As in Ansible, neither `failed_when` nor `until` gets a say.
        outcome.has_no_result = true;
        outcome.set("changed", false);
        outcome.set(
            "timedout",
            json!({"period": request.payload.timeout.map(|limit| limit.as_secs())}),
        );
    }
    outcome
}

fn with_job(mut outcome: Outcome, id: JobId, request: &Request) -> Outcome {
    if request.is_async && !outcome.is("unreachable") {
        outcome.merge(json!({"started": true, "ansible_job_id": id}));
    }
    Outcome { job: Some(id), ..outcome }
}
