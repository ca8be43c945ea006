//! The lists of jobs and of tasks, with their filters.

use axum::response::Response;
use hostq_producer::{JobSummary, TaskRow};
use hostq_shared::{
    JobOrTask,
    fold::took,
    listing::Filter,
    text,
    wire::{Listed, STATES, is_failure},
};
use hostq_store::Page;
use maud::{Markup, html};

use super::{
    layout::{Visit, redirect},
    parts::{
        Tone, counts, empty, field, headings, in_words, job_link, notice, pairs, short,
        state_badge, time, title_of,
    },
};
use crate::{
    filters::ListQuery,
    input::{Query, without_empty_fields},
    problem::Result,
};

pub(super) async fn jobs(visit: Visit, Query(query): Query<ListQuery>) -> Result<Response> {
    list(visit, Listed::Jobs, query).await
}

pub(super) async fn tasks(visit: Visit, Query(query): Query<ListQuery>) -> Result<Response> {
    list(visit, Listed::Tasks, query).await
}

async fn list(visit: Visit, of: Listed, query: ListQuery) -> Result<Response> {
    if let Some(id) = query.q.as_ref().and_then(|text| text.parse::<JobOrTask>().ok()) {
        return Ok(redirect(&visit.app, &format!("jobs/{id}")));
    }
    let (title, path) = if of == Listed::Jobs { ("Jobs", "jobs") } else { ("Tasks", "tasks") };
    let reading = async {
        let mut filter = query.filter()?;
        let is_filtered = filter != Filter::default();
        // A play stands for its steps, unless the search is for something that only a step has.
        let by_state_or_time =
            Filter { states: Vec::new(), since: None, until: None, ..filter.clone() };
        filter.without_steps = of == Listed::Jobs && by_state_or_time == Filter::default();
        Result::<_>::Ok((query.page(&visit.app, of, filter).await?, is_filtered))
    };
    let rows = match reading.await {
        Ok((page, is_filtered)) => rows(&visit, path, &page, is_filtered),
        // The form stays, so that the mistake can be mended.
        Err(mistake) if mistake.status == 400 => notice(Tone::Bad, html! { (mistake.detail) }),
        Err(problem) => return Err(problem),
    };
    Ok(visit.live_page(title, html! { h1 { (title) } (filters(path, &query)) (rows) }))
}

fn rows(visit: &Visit, path: &str, page: &Page, is_filtered: bool) -> Markup {
    let query = without_empty_fields(visit.uri.query().unwrap_or_default().as_bytes());
    let (paging, conditions): (Vec<_>, Vec<_>) =
        query.split('&').filter(|it| !it.is_empty()).partition(|it| it.starts_with("before="));
    let conditions = conditions.join("&");
    html! {
        @if page.jobs.is_empty() && page.tasks.is_empty() {
            (empty(html! {
                @if page.next.is_some() { "Nothing matches so far. The search goes on under Older." }
                @else if is_filtered {
                    "Nothing matches. A search finds whole words of a job's name or command. "
                    a href=(path) { "Clear the filters" }
                } @else {
                    "No job has been submitted yet. " a href="run" { "Run a command" }
                    ", or try " code { "hostq run all -- uptime" } "."
                }
            }))
        } @else {
            form #rows method="post" action="confirm" {
                @if visit.may_act() {
                    input type="hidden" name="query" value=(conditions);
                    input type="hidden" name="back" value=(visit.address());
                    div.toolbar {
                        label.check { input #all type="checkbox"; "Select this page" }
                        button name="selected" value="retry" { "Retry selected" }
                        button name="selected" value="cancel" { "Cancel selected" }
                        span.spacer {}
                        button name="matching" value="retry" { "Retry all that match" }
                        button name="matching" value="cancel" { "Cancel all that match" }
                    }
                }
                @if page.tasks.is_empty() { (job_table(&page.jobs, visit.may_act())) }
                @else { (task_table(&page.tasks, visit.may_act())) }
            }
        }
        nav #paging .paging aria-label="Pages of the list" {
            @if !paging.is_empty() { a href={ (path) "?" (conditions) } { "← Newest" } }
            @if let Some(next) = page.next {
                a rel="next" href={ (path) "?" (conditions) @if !conditions.is_empty() { "&" } "before=" (String::from(next)) } { "Older →" }
            }
        }
    }
}

fn filters(path: &str, query: &ListQuery) -> Markup {
    let list = |is_one: fn(_) -> bool| {
        Vec::from_iter(STATES.into_iter().filter(|state| is_one(*state)).map(|it| it.as_str()))
            .join(",")
    };
    let mut states = vec![
        (String::new(), "any".into()),
        (list(is_failure), "any failure".into()),
        (list(|state| !state.is_final()), "unfinished".into()),
    ];
    states.extend(STATES.map(|state| (state.to_string(), in_words(state))));
    let chosen = query.state.join(",");
    if !states.iter().any(|(value, _)| *value == chosen) {
        states.push((chosen.clone(), chosen.clone()));
    }
    let ListQuery { name, module, pool, job, until, tag, .. } = query;
    let has_more = name.is_some() || module.is_some() || pool.is_some() || job.is_some();
    html! {
        form #filters .filters action=(path) role="search" data-keep {
            div.fields {
                div.wide { (field("Search", "q", query.q.as_ref(), "ID, name or command")) }
                label {
                    span { "State" }
                    select name="state" {
                        @for (value, name) in states { option value=(value) selected[value == chosen] { (name) } }
                    }
                }
                (field("Host", "host", query.host.as_ref(), ""))
                (field("Since", "since", query.since.as_ref(), "2h, or a date"))
                button.primary { "Search" }
            }
            details open[has_more || until.is_some() || !tag.is_empty()] {
                summary { "More filters" }
                div.fields {
                    (field("Tag", "tag", tag.first(), "team=web"))
                    @for more in tag.iter().skip(1) { (field("Tag", "tag", Some(more), "")) }
                    (field("Exact name", "name", name.as_ref(), ""))
                    (field("Pool", "pool", pool.as_ref(), ""))
                    (field("Module", "module", module.as_ref(), ""))
                    (field("Until", "until", until.as_ref(), "2026-12-25 16:10"))
                    (field("Job ID", "job", job.as_ref(), ""))
                }
            }
        }
    }
}

fn checkbox(id: &str, label: &str) -> Markup {
    html! { input type="checkbox" name="id" value=(id) aria-label={ "Select " (label) }; }
}

pub(super) fn job_table(jobs: &[JobSummary], is_selectable: bool) -> Markup {
    html! {
        table {
            (headings(&["Job", "Tasks", "Target", "Submitted", "By"]))
            tbody {
                @for job in jobs {
                    tr data-key=(job.job) {
                        td.main {
                            @if is_selectable { (checkbox(&job.job.to_string(), &title_of(job))) }
                            (job_link(job)) " "
                            @if job.retry_of.is_some() { span.tag { "retry" } " " }
                            @if let Some(play) = job.step_of { a.tag href={ "jobs/" (play) } { "step of a play" } }
                            @else { (pairs(&job.tags, "jobs", "tag")) }
                            @if let Some(work) = job.work.as_ref().filter(|_| job.name.is_some()) {
                                small { code { (short(work, 80)) } }
                            }
                        }
                        td {
                            @match job.counts.keys().next().filter(|_| job.playbook.is_some()) {
                                Some(state) => (state_badge(*state)),
                                None => (counts(&job.counts)),
                            }
                        }
                        td data-label="on" { bdi { (short(job.target.as_deref().unwrap_or("unknown"), 40)) } }
                        td { (time(job.submitted_at)) }
                        td data-label="by" { bdi { (short(job.submitted_by.as_deref().unwrap_or("unknown"), 40)) } }
                    }
                }
            }
        }
    }
}

pub(super) fn task_table(rows: &[TaskRow], is_selectable: bool) -> Markup {
    html! {
        table {
            (headings(&["Task", "Host", "State", "Took", "Submitted"]))
            tbody {
                @for row in rows {
                    @let (id, task, title) = (row.id().to_string(), &row.status, title_of(&row.job));
                    tr data-key=(id) {
                        td.main {
                            @if is_selectable { (checkbox(&id, &format!("task {} of {title}", task.task))) }
                            a href={ "jobs/" (id) } { bdi { (title) } " #" (task.task) }
                            @if let Some(item) = &task.item { small { code { (short(item, 80)) } } }
                        }
                        td {
                            @match (&task.host, &row.job.pool) {
                                (Some(host), _) => a href={ "hosts/" (host) } { (host) },
                                (None, Some(pool)) => { "pool:" (pool) }
                                (None, None) => {}
                            }
                        }
                        td {
                            (state_badge(task.state))
                            @if let Some(retry) = task.retried_by { " " a.tag href={ "jobs/" (retry) } { "retried" } }
                            @if let Some(progress) = &task.progress { small { (short(&progress.to_string(), 80)) } }
                            @else if let Some(reason) = &task.reason { small { (short(reason, 80)) } }
                        }
                        td { @if let Some(took) = took(task) { (text::in_words(took)) } }
                        td { (time(row.job.submitted_at)) }
                    }
                }
            }
        }
    }
}
