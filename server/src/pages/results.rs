//! A job's results, with equal ones folded together and failures first.

use std::collections::HashMap;

use hostq_producer::{Host, JobId, JobSummary, State, TaskStatus};
use hostq_shared::{listing::Filter, ranges, wire::Listed};
use hostq_store::{Reader, StoreError};
use maud::{Markup, html};

use super::{
    ansi,
    layout::FLEET_AGE,
    parts::{counted, json_block, short, state_badge, urgency},
};
use crate::{app::App, problem::Result};

const MOST_TASKS: usize = 2000;
const MOST_PAGES: usize = 8;
const MOST_GROUPS: usize = 40;
/// How many groups begin unfolded.
const OPEN_GROUPS: usize = 5;
/// The end of an output that is shown here. The task's page has the rest.
const SHOWN_BYTES: usize = 4000;

pub(super) async fn folded(app: &App, job: &JobSummary) -> Result<Markup> {
    let (id, mut states) = (job.job, Vec::from_iter(job.counts.keys().copied()));
    states.sort_by_key(|state| urgency(*state));
    let mut tasks = app.stores.read(move |reader| read(reader, id, states)).await?;
    if job.counts.contains_key(&State::Queued)
        && job.pool.is_none()
        && let Ok(hosts) = app.hosts(FLEET_AGE).await
    {
        explain_waits(&mut tasks, &hosts);
    }
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<&TaskStatus>>::new());
    for task in &tasks {
        let progress = task.progress.as_ref().map(ToString::to_string);
        let outputs = (&task.stdout, &task.stderr, &task.check_output, task.result_json());
        let answer =
            (task.state, &task.reason, progress, outputs, task.retried_by.map(|it| it.job));
        let place = *places.entry(answer).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(task);
    }
    groups.sort_by_key(|group| (urgency(group[0].state), std::cmp::Reverse(group.len())));
    groups.truncate(MOST_GROUPS);
    let shown: usize = groups.iter().map(Vec::len).sum();
    let left_out = job.counts.values().sum::<usize>().saturating_sub(shown);
    Ok(html! {
        section #results {
            h2 { "Results" }
            @for (index, tasks) in groups.iter().enumerate() { (group(id, tasks, index < OPEN_GROUPS)) }
            @if left_out > 0 {
                p.hint { "Not shown here: " (counted(left_out, "task")) ". " a href={ "tasks?job=" (id) } { "List all tasks" } }
            }
        }
    })
}

/// The most urgent tasks, as many as fit.
fn read(
    reader: &mut Reader,
    job: JobId,
    states: Vec<State>,
) -> Result<Vec<TaskStatus>, StoreError> {
    let (mut tasks, mut full_pages) = (Vec::new(), 0);
    for state in states {
        let filter = Filter { job: Some(job), states: vec![state], ..Filter::default() };
        let mut start = None;
        while tasks.len() < MOST_TASKS && full_pages < MOST_PAGES {
            let page = reader.page(Listed::Tasks, &filter, MOST_TASKS - tasks.len(), start)?;
            tasks.extend(page.tasks.into_iter().map(|row| row.status));
            let Some(next) = page.next else { break };
            (start, full_pages) = (Some(next), full_pages + 1);
        }
    }
    Ok(tasks)
}

/// Gives the tasks that wait for a host which takes no work that as their reason.
pub(super) fn explain_waits(tasks: &mut [TaskStatus], hosts: &[Host]) {
    let why: HashMap<_, _> =
        hosts.iter().filter_map(|it| Some((&it.name, it.unavailable()?))).collect();
    for task in tasks.iter_mut().filter(|task| task.state == State::Queued && task.reason.is_none())
    {
        task.reason = task.host.as_ref().and_then(|host| why.get(host)).map(ToString::to_string);
    }
}

fn group(job: JobId, tasks: &[&TaskStatus], is_open: bool) -> Markup {
    let first = tasks[0];
    let hosts = ranges(tasks.iter().filter_map(|task| task.host.as_ref()));
    let texts = [("stdout", &first.stdout), ("stderr", &first.stderr)].into_iter();
    let texts = texts.chain(first.check_output.iter().map(|text| ("the check", text)));
    html! {
        details.result data-key={ (first.state) (first.task) } open[is_open] {
            summary {
                (state_badge(first.state)) " "
                strong { (short(&hosts, 300)) } " "
                @if tasks.len() > 1 || hosts.is_empty() { span.hint { (counted(tasks.len(), "task")) } " " }
                @else if let Some(item) = &first.item { code { (short(item, 80)) } " " }
                @if let Some(reason) = &first.reason { bdi { (short(reason, 300)) } " " }
                @if let Some(progress) = &first.progress { bdi { (short(&progress.to_string(), 300)) } }
                @if let Some(retry) = first.retried_by { a.tag href={ "jobs/" (retry.job) } { "retried" } }
            }
            @for (name, text) in texts.filter(|(_, text)| !text.is_empty()) {
                @let from = text.ceil_char_boundary(text.len().saturating_sub(SHOWN_BYTES));
                small { @if from > 0 { "the end of " } (name) }
                pre.output tabindex="0" { (ansi::to_html(&text[from..])) }
            }
            @if let Some(result) = first.result_json() {
                small { "result" }
                (json_block(&short(&result, SHOWN_BYTES)))
            }
            a href={ "jobs/" (job) "/" (first.task) } {
                @if first.state == State::Running { "Watch the output of " } @else { "Open " }
                @match &first.host { Some(host) => { (host) "'s task" }, None => { "task " (first.task) } }
            }
        }
    }
}
