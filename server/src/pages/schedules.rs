//! The schedules, and one schedule with its runs.

use axum::response::Response;
use hostq_producer::{ScheduleStatus, ScheduledRun};
use hostq_shared::{text::quoted, wire::ScheduleChange};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Visit, redirect},
    parts::{Tone, badge, counted, counts, empty, fact, headings, link, short, time},
};
use crate::{
    driver::{Timetable, list_schedules},
    input::{Form, Path, Query},
    problem::{Problem, Result},
};

const SCHEDULES_SHOWN: usize = 50;
const RUNS_SHOWN: usize = 50;

#[derive(Deserialize)]
pub(super) struct Paging {
    after: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Change {
    change: ScheduleChange,
}

pub(super) async fn list(visit: Visit, Query(paging): Query<Paging>) -> Result<Response> {
    let all = list_schedules(&visit.app, paging.after, SCHEDULES_SHOWN + 1).await?;
    let content = html! {
        h1 { "Schedules" }
        @if all.is_empty() {
            (empty(html! { "There is no schedule. " code { "hostq schedule add NAME --cron '30 2 * * *' TARGET -- COMMAND" } " makes one." }))
        } @else {
            table {
                (headings(&["Schedule", "When", "Target", "Next", "Last run"]))
                tbody {
                    @for schedule in all.iter().take(SCHEDULES_SHOWN) {
                        tr data-key=(schedule.name) {
                            td.main {
                                a href={ "schedules/" (schedule.name) } { (schedule.name) }
                                small { code { (short(&schedule.work, 80)) } }
                            }
                            td { code { (short(&schedule.cron, 60)) } small { (short(&schedule.tz, 60)) } }
                            td data-label="on" { bdi { (short(&schedule.target, 40)) } }
                            td data-label="next" { (next(schedule, 1)) }
                            td { @if let Some(run) = schedule.runs.first() { (outcome(run)) small { (time(run.due_at)) } } @else { "none yet" } }
                        }
                    }
                }
            }
            @if all.len() > SCHEDULES_SHOWN {
                nav.paging { a rel="next" href=(link("schedules", "after", &all[SCHEDULES_SHOWN - 1].name)) { "More →" } }
            }
        }
    };
    Ok(visit.live_page("Schedules", content))
}

fn next(schedule: &ScheduleStatus, count: usize) -> Markup {
    html! {
        @if schedule.paused { (badge(Tone::Warning, "paused")) }
        @for (index, due) in schedule.next.iter().take(count).enumerate() { @if index > 0 { ", " } (time(*due)) }
    }
}

fn outcome(run: &ScheduledRun) -> Markup {
    html! {
        @match (run.job, run.reason.as_deref().unwrap_or_default().starts_with("missed")) {
            (Some(job), _) => a href={ "jobs/" (job) } { @if run.counts.is_empty() { "its job" } @else { (counts(&run.counts)) } },
            (None, true) => (badge(Tone::Warning, format!("{} missed", counted(run.times as usize, "run")))),
            (None, false) => (badge(Tone::Warning, "skipped")),
        }
    }
}

pub(super) async fn show(visit: Visit, Path(name): Path<String>) -> Result<Response> {
    let from = name.clone();
    let found =
        visit.app.stores.run(move |store| store.schedules(&from, 1, RUNS_SHOWN)).await?.pop();
    let found = found.filter(|schedule| schedule.name == name);
    let mut schedule = found
        .ok_or_else(|| Problem::not_found(format!("there is no schedule {}", quoted(&name))))?;
    Timetable::add_next_times(&mut schedule);
    let (toggle, label) = if schedule.paused { ("resume", "Resume") } else { ("pause", "Pause") };
    let content = html! {
        div.title {
            h1 { (name) }
            @if visit.may_act() {
                form.toolbar method="post" action={ "schedules/" (name) } {
                    button name="change" value="run" { "Run now" }
                    button name="change" value=(toggle) { (label) }
                    details { summary.button { "Remove…" } button name="change" value="remove" { "Remove " (name) " for good" } }
                }
            }
        }
        dl #facts .facts {
            (fact("Work", html! { pre tabindex="0" { (short(&schedule.work, 400)) } }))
            (fact("Target", html! { bdi { (short(&schedule.target, 400)) } }))
            (fact("When", html! { code { (short(&schedule.cron, 200)) } " in " (short(&schedule.tz, 60)) }))
            (fact("Next", next(&schedule, usize::MAX)))
            (fact("Overlap", if schedule.skips_overlaps { "a run skips the hosts that have not finished an earlier one" } else { "allowed" }))
            (fact("Added by", short(&schedule.signer.to_string(), 300)))
        }
        section #runs {
            div.title { h2 { "Latest runs" } a href=(link("jobs", "name", &name)) { "All its jobs" } }
            @if schedule.runs.is_empty() { (empty(html! { "It has not been due yet." })) } @else {
                table {
                    (headings(&["Due", "Outcome", "Reason"]))
                    tbody {
                        @for run in &schedule.runs {
                            tr data-key=(run.due_at) {
                                td { (time(run.due_at)) }
                                td { (outcome(run)) }
                                td.main { @if let Some(reason) = &run.reason { (short(reason, 400)) } }
                            }
                        }
                    }
                }
            }
        }
    };
    Ok(visit.live_page(&name, content))
}

pub(super) async fn change(
    visit: Visit,
    Path(name): Path<String>,
    Form(Change { change }): Form<Change>,
) -> Result<Response> {
    let address = match visit.app.change_schedule(&visit.token, &name, change).await? {
        Some(job) => format!("jobs/{job}"),
        None if change == ScheduleChange::Remove => "schedules".into(),
        None => format!("schedules/{name}"),
    };
    Ok(redirect(&visit.app, &address))
}
