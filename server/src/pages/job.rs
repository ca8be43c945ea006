//! A job's page.

use axum::response::Response;
use hostq_producer::{JobId, JobSummary, State};
use hostq_shared::{
    JobOrTask,
    spec::JobSpec,
    text::{command_line, printable},
    wire::{self, Action, Json, RolloutChange, Work, is_failure},
};
use hostq_store::JobDetail;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    graph,
    layout::{Visit, redirect},
    parts::{Tone, badge, counted, fact, json_block, notice, pairs, short, time, title_of},
    play, results, task_grid,
};
use crate::{
    input::{Form, Path},
    problem::Result,
};

/// The fields of a spec that are shown in other ways.
const NOT_OPTIONS: [&str; 8] =
    ["target", "command", "shell", "script", "module", "args", "stdin", "serial"];

pub(super) async fn show(visit: Visit, Path(id): Path<JobOrTask>) -> Result<Response> {
    if id.task.is_some() {
        return Ok(redirect(&visit.app, &format!("jobs/{id}")));
    }
    let job = visit.app.job(id.job).await?;
    let (summary, work) = (&job.summary, work_of(&job));
    let body = if summary.playbook.is_some() {
        play::steps(&visit.app, id.job).await?
    } else {
        let waves = work.as_ref().map(|work| work.waves.clone()).unwrap_or_default();
        let (grid, results) = tokio::try_join!(
            task_grid::show(&visit.app, &job, &waves),
            results::folded(&visit.app, summary)
        )?;
        html! { (grid) (results) }
    };
    let count = |is_one: fn(State) -> bool| -> usize {
        summary.counts.iter().filter(|(state, _)| is_one(**state)).map(|(_, tasks)| tasks).sum()
    };
    let ((tone, state), graph) = (outcome(summary), graph::show(&visit.app, id.job).await?);
    let may_retry = count(State::is_unsuccessful) > 0 && job.has_work;
    let content = html! {
        div.title {
            h1 { bdi { (title_of(summary)) } " " (badge(tone, state)) }
            div.toolbar {
                @if visit.may_act() { (steering(&job, work.as_ref())) }
                (actions(&visit, id, may_retry, !summary.finished))
            }
        }
        @if let Some(why) = why_held(&job, work.as_ref()) { (notice(Tone::Waiting, html! { "Held: " (short(&why, 2000)) "." })) }
        (facts(&job, work.as_ref()))
        (graph)
        (body)
    };
    Ok(visit.live_page(&title_of(summary), content))
}

pub(super) fn work_of(job: &JobDetail) -> Option<Work> {
    job.work.as_ref()?.parse().ok()
}

pub(super) fn outcome(job: &JobSummary) -> (Tone, &'static str) {
    let states = || job.counts.keys().copied();
    match job.finished {
        false if states().any(|state| state == State::Running) => (Tone::Active, "running"),
        false if states().eq([State::Held]) => (Tone::Waiting, "held"),
        false => (Tone::Waiting, "waiting"),
        true if states().any(is_failure) => (Tone::Bad, "failed"),
        true if states().eq([State::Succeeded]) => (Tone::Good, "succeeded"),
        true if states().any(|state| state == State::Cancelled) => (Tone::Quiet, "cancelled"),
        true if states().eq([State::Skipped]) => (Tone::Quiet, "skipped"),
        true => (Tone::Quiet, "partly skipped"),
    }
}

/// Why the job's held tasks wait, unless it is only for their turn.
pub(super) fn why_held(job: &JobDetail, work: Option<&Work>) -> Option<String> {
    let states = Vec::from_iter(job.summary.counts.keys().copied());
    let not_before = job.header.record.as_ref().and_then(|record| record.not_before);
    let waits = work.and_then(|work| work.waits.as_ref());
    wire::why_held(waits, job.header.gate.as_deref(), not_before, &states)
        .filter(|_| states.contains(&State::Held))
}

/// The buttons of a rollout that the server drives.
fn steering(job: &JobDetail, work: Option<&Work>) -> Markup {
    let needs_approval =
        work.and_then(|work| work.waits.as_ref()).is_some_and(|waits| waits.approval);
    html! {
        @if let Some(gate) = job.header.gate.as_ref().filter(|_| job.summary.counts.contains_key(&State::Held)) {
            form.toolbar method="post" action={ "jobs/" (job.summary.job) } {
                @if needs_approval && gate.approved_by.is_none() { button.primary name="change" value="approve" data-key="approve" { "Approve" } }
                @if gate.paused_by.is_some() { button name="change" value="resume" data-key="resume" { "Resume" } }
                @else { button name="change" value="pause" data-key="pause" { "Pause" } }
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Change {
    change: RolloutChange,
}

pub(super) async fn steer(
    visit: Visit,
    Path(job): Path<JobId>,
    Form(form): Form<Change>,
) -> Result<Response> {
    visit.app.steer(&visit.token, job, form.change).await?;
    visit.app.catch_up().await;
    Ok(redirect(&visit.app, &format!("jobs/{job}")))
}

pub(super) fn actions(visit: &Visit, id: JobOrTask, may_retry: bool, may_cancel: bool) -> Markup {
    html! {
        @if visit.may_act() {
            form.toolbar method="post" action="confirm" {
                input type="hidden" name="id" value=(id);
                input type="hidden" name="back" value=(visit.address());
                @if may_retry { button.primary name="selected" value="retry" data-key="retry" { "Retry…" } }
                @if may_cancel { button name="selected" value="cancel" data-key="cancel" { "Cancel…" } }
            }
        }
    }
}

fn link_to(job: JobId) -> Markup {
    html! { a href={ "jobs/" (job) } { code { (job) } } }
}

fn facts(job: &JobDetail, work: Option<&Work>) -> Markup {
    let summary = &job.summary;
    let (record, waits) = (job.header.record.as_ref(), work.and_then(|work| work.waits.as_ref()));
    let rollout =
        record.and_then(|record| record.rollout).filter(|_| waits.is_none_or(|it| !it.all_at_once));
    let due =
        record.and_then(|record| record.not_before).max(waits.and_then(|waits| waits.start_at));
    let approval =
        job.header.gate.as_ref().and_then(|gate| gate.approved_by.as_ref().zip(gate.approved_at));
    html! {
        dl #facts .facts {
            (fact("Work", self::work(job, work)))
            @if let Some(target) = &summary.target { (fact("Target", html! { bdi { (short(target, 400)) } })) }
            (fact("Submitted", html! {
                (time(summary.submitted_at))
                @if let Some(by) = &summary.submitted_by { " by " bdi { (short(by, 100)) } }
                @if let Some(key) = job.header.signer() { small { "signed with the key " (key.fingerprint()) } }
            }))
            @if let Some(rollout) = rollout {
                (fact("Rollout", html! {
                    @if work.is_some_and(|work| !work.waves.is_empty()) { "in waves" }
                    @else { (counted(rollout.window as usize, "task")) " at a time" }
                    "; it stops after " (counted(rollout.max_failures as usize + 1, "failure"))
                }))
            }
            @if let Some((who, at)) = approval { (fact("Approved", html! { (time(at)) " by " (short(&who.to_string(), 300)) })) }
            @if let Some(due) = due.filter(|due| *due > summary.submitted_at) { (fact("Not before", time(due))) }
            @if let Some(key) = waits.and_then(|waits| waits.unique.as_ref()) { (fact("Unique key", html! { code { (short(key, 300)) } })) }
            @if let Some(options) = work.map(options).filter(|options| !options.is_empty()) {
                (fact("Options", html! { @for option in options { code.tag { (short(&option, 300)) } " " } }))
            }
            @if !summary.tags.is_empty() { (fact("Tags", pairs(&summary.tags, "jobs", "tag"))) }
            @if let Some(earlier) = summary.retry_of { (fact("Retry of", link_to(earlier))) }
            @if let Some(play) = summary.step_of { (fact("Step of", link_to(play))) }
            (fact("ID", html! { code { (summary.job) } }))
        }
    }
}

/// What the job runs.
pub(super) fn work(job: &JobDetail, work: Option<&Work>) -> Markup {
    let block = |text: &str| html! { pre tabindex="0" { (printable(text)) } };
    match work.map(|work| (&work.action, work.each_args)) {
        Some((Action::Shell(text), _)) => block(text),
        Some((Action::Command(argv), _)) => block(&command_line(argv)),
        Some((Action::Script { content, args }, _)) => html! {
            details {
                summary { "A script " code { (printable(&command_line(args))) } }
                (block(&String::from_utf8_lossy(&content.0)))
            }
        },
        Some((Action::Module { name, args }, each_args)) => html! {
            "the module " code { (printable(name)) }
            @if !each_args && !["null", "{}"].contains(&args.as_str()) { (json_block(args.as_str())) }
        },
        None | Some((Action::Copy { .. } | Action::Fetch { .. }, _)) => {
            html! { (printable(job.summary.work.as_deref().unwrap_or("unknown: its record has not come"))) }
        }
    }
}

/// The options that differ from their defaults, as `name: value`.
fn options(work: &Work) -> Vec<String> {
    let fields =
        |spec: &JobSpec| Json::of(spec).parse::<serde_json::Map<_, _>>().unwrap_or_default();
    let defaults = fields(&JobSpec::default());
    let set = fields(&JobSpec::from_work(String::new(), work.clone())).into_iter();
    let set = set.filter(|(name, value)| {
        !NOT_OPTIONS.contains(&name.as_str()) && defaults.get(name) != Some(value)
    });
    let shown = set.map(|(name, value)| match value.as_str() {
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    });
    shown.chain(work.secret_env.iter().map(|name| format!("secret_env: {name}"))).collect()
}
