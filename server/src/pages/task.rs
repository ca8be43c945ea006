//! A task's page.

use std::time::Duration;

use axum::response::Response;
use hostq_producer::{JobId, State, TaskId, TaskStatus};
use hostq_shared::{
    fold::took,
    listing::Filter,
    target::no_such_task,
    text::in_words,
    wire::{self, Listed},
};
use hostq_store::{JobDetail, PageStart};
use maud::{Markup, html};

use super::{
    ansi,
    job::{actions, why_held, work, work_of},
    layout::{FLEET_AGE, Visit, redirect},
    parts::{empty, fact, headings, job_link, json_block, short, state_badge, time, title_of},
    results::explain_waits,
};
use crate::{
    app::App,
    input::Path,
    problem::{Problem, Result},
};

pub(super) async fn find(app: &App, id: TaskId) -> Result<(JobDetail, TaskStatus)> {
    let job = app.job(id.job).await?;
    let filter = Filter { job: Some(id.job), ..Filter::default() };
    let start = Some(PageStart::in_job(id.job, id.task));
    let mut page =
        app.stores.read(move |reader| reader.page(Listed::Tasks, &filter, 1, start)).await?;
    let task = page.tasks.pop().map(|row| row.status).filter(|task| task.task == id.task);
    Ok((job, task.ok_or_else(|| Problem::not_found(no_such_task(id.job, Some(id.task), None)))?))
}

pub(super) async fn show(visit: Visit, Path((job, task)): Path<(JobId, u32)>) -> Result<Response> {
    let id = TaskId { job, task };
    let (job, mut task) = find(&visit.app, id).await?;
    if job.summary.playbook.is_some() {
        return Ok(redirect(&visit.app, &format!("jobs/{}", id.job)));
    } else if task.state == State::Queued
        && job.summary.pool.is_none()
        && let Ok(hosts) = visit.app.hosts(FLEET_AGE).await
    {
        explain_waits(std::slice::from_mut(&mut task), &hosts);
    }
    if task.state == State::Held {
        task.reason = why_held(&job, work_of(&job).as_ref());
    }
    let name = task.host.as_ref().map_or(format!("task {}", id.task), ToString::to_string);
    let may_retry = task.state.is_unsuccessful() && task.retried_by.is_none() && job.has_work;
    let content = html! {
        div.title {
            h1 { (job_link(&job.summary)) " / " (name) " " (state_badge(task.state)) }
            (actions(&visit, id.into(), may_retry, !task.state.is_final()))
        }
        (facts(&job, id, &task))
        @if let Some(result) = task.result_json() { section #result { h2 { "Result" } (json_block(&result)) } }
        (output(&visit.app, &job, id, &task))
        (attempts(&task))
    };
    Ok(visit.live_page(&format!("{name} · {}", title_of(&job.summary)), content))
}

fn facts(job: &JobDetail, id: TaskId, task: &TaskStatus) -> Markup {
    let (parsed, submitted) = (work_of(job), job.summary.submitted_at);
    let between = |from, to: jiff::Timestamp| {
        in_words(Duration::try_from(to.duration_since(from)).unwrap_or_default())
    };
    html! {
        dl #facts .facts {
            @if let Some(reason) = &task.reason { (fact("Reason", html! { strong { (short(reason, 2000)) } })) }
            @if let Some(progress) = &task.progress {
                (fact("Progress", html! {
                    @if progress.total > 0 { progress value=(progress.done) max=(progress.total) {} " " }
                    (short(&progress.to_string(), 300))
                }))
            }
            (fact("Work", work(job, parsed.as_ref())))
            @match &task.item {
                Some(args) if parsed.as_ref().is_some_and(|work| work.each_args) => (fact("Arguments", json_block(args))),
                Some(item) => (fact("Item", html! { pre tabindex="0" { (short(item, 64 << 10)) } })),
                None => {}
            }
            @if let Some(host) = &task.host { (fact("Host", html! { a href={ "hosts/" (host) } { (host) } })) }
            (fact("Submitted", html! { (time(submitted)) @if task.overdue { ", and its start deadline has passed" } }))
            @if let Some(due) = job.header.record.as_ref().and_then(|record| record.not_before) { (fact("Not before", time(due))) }
            @if let Some(started) = task.started_at {
                (fact("Started", html! {
                    (time(started)) ", " (between(submitted, started)) " later"
                    @if task.state == State::Running { "; it has run for " (between(started, wire::now())) }
                }))
            }
            @if let Some(ended) = task.finished_at {
                (fact("Ended", html! {
                    (time(ended))
                    @if let Some(took) = took(task) { ", after " (in_words(took)) }
                    @if let Some(code) = task.exit_code { ", with exit code " (code) }
                    @if let Some(signal) = task.signal { ", by signal " (signal) }
                }))
            }
            @if let Some(who) = &task.cancelled_by { (fact("Cancelled by", short(&who.to_string(), 300))) }
            @if let Some(retry) = task.retried_by { (fact("Retried by", html! { a href={ "jobs/" (retry) } { code { (retry) } } })) }
            (fact("ID", html! { code { (id) } }))
        }
    }
}

fn output(app: &App, job: &JobDetail, id: TaskId, task: &TaskStatus) -> Markup {
    let is_whole = task.state.is_final() && !task.truncated && task.state != State::Lost;
    let is_live = !is_whole && app.key.is_some() && !(task.state.is_final() && task.attempts == 0);
    let streams = [("stdout", &task.stdout), ("stderr", &task.stderr)];
    html! {
        section #output {
            h2 { "Output" }
            @if !job.has_work {
                (empty(html! { "The work is confidential, or its record is missing, so its output stays on the host." }))
            } @else if is_live || streams.iter().any(|(_, text)| !text.is_empty()) {
                @for (name, text) in streams.into_iter().filter(|(_, text)| is_live || !text.is_empty()) {
                    @let address = format!("jobs/{id}/{name}");
                    // A stream that has begun keeps its element, and the lines that have scrolled by.
                    div id=(name) data-keep[is_live] data-follow=[is_live.then(|| format!("{address}/events"))] {
                        div.title { small { (name) } a href=(address) download { "Download " (name) } }
                        pre.output.tall tabindex="0" aria-label=(name) { (ansi::to_html(text)) }
                        p.hint role="status" {}
                    }
                }
            } @else if task.state.is_final() {
                p.hint { "It printed nothing." }
            }
            @if job.has_work && !is_whole && app.key.is_none() {
                p.hint { "The server has no key to ask the host with, so it shows only what the result holds, once there is one." }
            }
            @if let Some(text) = &task.check_output {
                small { "the last try of the check" }
                pre.output tabindex="0" { (ansi::to_html(text)) }
            }
        }
    }
}

fn attempts(task: &TaskStatus) -> Markup {
    const MOST: usize = 50;
    let error_of = |start: &hostq_producer::Start| {
        task.errors
            .iter()
            .find(|error| (error.attempt, &error.host) == (start.attempt, &start.host))
    };
    let shown = task.starts.iter().rev().take(MOST).enumerate();
    html! {
        @if task.starts.len() > 1 || (!task.errors.is_empty() && !task.state.is_final()) {
            section #attempts {
                h2 { "Attempts" }
                table {
                    (headings(&["Attempt", "Host", "Started", "Outcome"]))
                    tbody {
                        @for (age, start) in shown {
                            tr {
                                td data-label="attempt" { (start.attempt) }
                                td { (start.host) }
                                td { (time(start.started_at)) }
                                td.main {
                                    @if let Some(error) = error_of(start) {
                                        (state_badge(error.state)) " " (short(&error.reason, 1000))
                                        @if !error.stderr.is_empty() { pre.output tabindex="0" { (ansi::to_html(&error.stderr)) } }
                                    } @else if age == 0 { (state_badge(task.state)) } @else { "interrupted" }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
