//! Retrying or cancelling: a confirmation that gives the count, and then the act.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use futures_util::{StreamExt, stream};
use hostq_producer::{JobId, Selection, State};
use hostq_shared::{
    JobOrTask, derive_id, limits,
    listing::Filter,
    trust::Trust,
    wire::{Json, STATES, TaskSet},
};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{
    layout::{Visit, redirect},
    parts::{Tone, counted, job_link, notice, short, time},
    picking::{MOST_TASKS, Picker, Verb},
};
use crate::{
    filters::ListQuery,
    input::{self, Form},
    problem::{Problem, Result},
    submit::Retried,
};

const JOBS_AT_ONCE: usize = 16;
const JOBS_SHOWN: usize = 10;

/// Which button was pressed says whether it is about the rows in `id`, or all that pass `query`.
#[derive(Deserialize)]
pub(super) struct Wish {
    selected: Option<Verb>,
    matching: Option<Verb>,
    #[serde(default)]
    id: Vec<JobOrTask>,
    #[serde(default)]
    query: String,
    #[serde(default)]
    back: String,
}

/// Exactly what was confirmed.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// The new jobs' IDs follow from this, so that sending the form twice runs nothing twice.
    seed: JobId,
    states: Vec<State>,
    /// `None` is all of a job's unfinished tasks, however many.
    tasks: BTreeMap<JobId, Option<TaskSet>>,
}

#[derive(Deserialize)]
pub(super) struct Confirmed {
    verb: Verb,
    plan: String,
    #[serde(default)]
    back: String,
}

fn back_link(back: &str, text: &str) -> Markup {
    html! { a.button href={ "./" (back.trim_start_matches('/')) } { (text) } }
}

fn left_out(picker: &Picker) -> Markup {
    html! {
        @for (why, tasks) in &picker.left_out {
            (notice(Tone::Quiet, html! { "Left out, " (counted(*tasks, "task")) ": " (why) "." }))
        }
    }
}

pub(super) async fn confirm(visit: Visit, Form(wish): Form<Wish>) -> Result<Response> {
    let app = &visit.app;
    app.client_for(&visit.token, Trust::default())?;
    let verb =
        wish.selected.or(wish.matching).ok_or(Problem::bad_request("no action was chosen"))?;
    let (mut picker, mut counts) = (Picker::new(app, verb).await?, BTreeMap::new());
    let mut plan = Plan { seed: JobId::generate(), states: STATES.into(), tasks: BTreeMap::new() };
    let filter: Filter = input::fields::<ListQuery>(&wish.query)?.filter()?;
    if wish.selected.is_none() {
        picker.add(&filter, None, |_| Some(true)).await?;
        plan.states = filter.states.clone();
    }
    for id in wish.id.iter().filter(|_| wish.selected.is_some()) {
        if filter.host.is_some() && id.task.is_none() {
            let (job, host) = (Some(id.job), filter.host.clone());
            picker
                .add(
                    &Filter { job, host, states: STATES.into(), ..Filter::default() },
                    None,
                    |_| Some(true),
                )
                .await?;
        } else if verb == Verb::Cancel && id.task.is_none() {
            let all = app.job(id.job).await?.summary.counts.into_iter();
            let open: usize = all.filter(|(state, _)| verb.suits(*state)).map(|it| it.1).sum();
            counts.extend((open > 0).then_some((id.job, open)));
            plan.tasks.extend((open > 0).then_some((id.job, None)));
        } else {
            picker.add_of_job(id.job, id.task.map(|task| [task].into()), &STATES).await?;
        }
    }
    if verb == Verb::Retry {
        picker.leave_out_jobs_with_secrets().await?;
    }
    for (job, tasks) in &picker.picked {
        counts.entry(*job).or_insert(tasks.len());
        plan.tasks.entry(*job).or_insert(Some(tasks.iter().copied().collect()));
    }
    let mut shown = Vec::new();
    for (job, tasks) in counts.iter().rev().take(JOBS_SHOWN) {
        shown.push((app.job(*job).await?.summary, *tasks));
    }
    let (name, effect) = match verb {
        Verb::Retry => ("Retry", "They run again, as one new job for each old one."),
        Verb::Cancel => ("Cancel", "Those that run are ended, and the others never start."),
    };
    let tasks = counted(counts.values().sum(), "task");
    let title = match counts.len() {
        0 => format!("Nothing to {}", name.to_lowercase()),
        jobs => format!("{name} {tasks} of {}?", counted(jobs, "job")),
    };
    let content = html! {
        h1 { (title) }
        (left_out(&picker))
        @if picker.is_partial {
            (notice(Tone::Warning, html! { "More may match than can be done in one go. These are the newest; repeat this for the rest." }))
        }
        @if counts.is_empty() {
            @if wish.selected.is_some() && wish.id.is_empty() { p { "Nothing was selected." } }
            @else if picker.left_out.is_empty() && wish.matching.is_some() && !filter.states.is_empty() {
                p { "The filters apply to each task, and none that is in a chosen state can be " @if verb == Verb::Retry { "retried." } @else { "cancelled." } }
            } @else if picker.left_out.is_empty() {
                p { @if verb == Verb::Retry { "None of those tasks has ended without success." } @else { "Those tasks have all ended." } }
            }
            (back_link(&wish.back, "Go back"))
        } @else {
            p { (effect) @if let Some(host) = &filter.host { " Only tasks on " strong { (host) } " are meant." } }
            ul {
                @for (job, tasks) in &shown { li { (job_link(job)) ", from " (time(job.submitted_at)) ": " (counted(*tasks, "task")) } }
                @if counts.len() > shown.len() { li { "and " (counted(counts.len() - shown.len(), "more job")) } }
            }
            form.toolbar method="post" action="apply" {
                input type="hidden" name="plan" value=(Json::of(&plan).as_str());
                input type="hidden" name="back" value=(wish.back);
                button.primary name="verb" value=(name.to_lowercase()) { (name) " " (tasks) }
                (back_link(&wish.back, "Go back"))
            }
        }
    };
    Ok(visit.page(&title, content))
}

pub(super) async fn apply(visit: Visit, Form(confirmed): Form<Confirmed>) -> Result<Response> {
    let (app, verb) = (&visit.app, confirmed.verb);
    let client = app.client_for(&visit.token, Trust::default())?;
    let plan: Plan = serde_json::from_str(&confirmed.plan).map_err(Problem::bad_request)?;
    // While the question stood, someone else may have retried a task, or a queued one may have started.
    let (mut picker, mut chosen) = (Picker::new(app, verb).await?, Vec::new());
    for (job, tasks) in &plan.tasks {
        match tasks {
            Some(tasks) => {
                let tasks = BTreeSet::from_iter(tasks.below(limits::TASKS as u32).take(MOST_TASKS));
                picker.add_of_job(*job, Some(tasks), &plan.states).await?;
            }
            None => chosen.extend((verb == Verb::Cancel).then_some((*job, None))),
        }
    }
    chosen.extend(picker.picked.iter().map(|(job, tasks)| (*job, Some(tasks.clone()))));
    let (visit, client, seed) = (&visit, &client, plan.seed);
    let act = move |(job, tasks): (JobId, Option<BTreeSet<u32>>)| async move {
        let count = tasks.as_ref().map_or(0, BTreeSet::len);
        let tasks = tasks.into_iter().fold(Selection::all(), Selection::tasks);
        let outcome = match verb {
            Verb::Cancel => {
                Box::pin(client.cancel(job, tasks)).await.map(|n| (job, n)).map_err(Problem::from)
            }
            Verb::Retry => {
                let (id, secrets) = (Some(derive_id(seed, &job.to_string())), BTreeMap::new());
                let retry =
                    app.retry(&visit.token, (job, Retried::Selected(tasks)), &secrets, id).await;
                retry.map(|new| new.map_or((job, 0), |new| (new, count)))
            }
        };
        outcome.map_err(|problem| (job, problem))
    };
    let outcomes: Vec<_> = stream::iter(chosen).map(act).buffered(JOBS_AT_ONCE).collect().await;
    app.catch_up().await;
    if let ([Ok((job, _))], 1, true) = (&outcomes[..], plan.tasks.len(), picker.left_out.is_empty())
    {
        let is_own_page =
            verb == Verb::Cancel && confirmed.back.starts_with(&format!("jobs/{job}"));
        return Ok(redirect(
            app,
            &if is_own_page { confirmed.back } else { format!("jobs/{job}") },
        ));
    }
    let tasks = counted(outcomes.iter().flatten().map(|(_, tasks)| tasks).sum(), "task");
    let title = match verb {
        Verb::Retry => format!("Retried {tasks}"),
        Verb::Cancel => format!("Asked to cancel {tasks}"),
    };
    let content = html! {
        h1 { (title) }
        @for (job, problem) in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            (notice(Tone::Bad, html! { a href={ "jobs/" (job) } { code { (job) } } ": " (short(&problem.detail, 1000)) }))
        }
        (left_out(&picker))
        @if picker.is_partial { (notice(Tone::Warning, html! { "Not all were reached in time; repeat this for the rest." })) }
        @if verb == Verb::Cancel { p { "An offline host obeys once it is back." } }
        ul { @for (job, tasks) in outcomes.iter().flatten() { li { a href={ "jobs/" (job) } { code { (job) } } ": " (counted(*tasks, "task")) } } }
        (back_link(&confirmed.back, "Go back"))
    };
    Ok(visit.page(&title, content))
}
