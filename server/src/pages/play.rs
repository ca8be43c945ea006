//! A play's steps, by host.

use std::collections::{BTreeMap, BTreeSet};

use hostq_producer::{HostName, JobId, State, TaskId};
use hostq_shared::{listing::Filter, ranges, wire::Listed};
use hostq_store::{Reader, StoreError};
use maud::{Markup, html};

use super::parts::{Tone, counts, empty, in_words, notice, short, tally, title_of, urgency};
use crate::{app::App, problem::Result};

const MOST_JOBS: usize = 500;
const MOST_TASKS: usize = 20_000;
/// With more hosts, only those that had trouble get a column.
const MOST_COLUMNS: usize = 24;

/// One step, which is a job for each different payload.
struct Step {
    name: String,
    first_job: JobId,
    /// Each host's most urgent task.
    hosts: BTreeMap<HostName, (State, TaskId)>,
}

struct Play {
    /// In the order in which they ran.
    steps: Vec<Step>,
    has_earlier_steps: bool,
    reason: Option<String>,
}

pub(super) async fn steps(app: &App, id: JobId) -> Result<Markup> {
    let play = app.stores.read(move |reader| read(reader, id)).await?;
    let hosts_where = |is_one: fn(State) -> bool| -> BTreeSet<&HostName> {
        let cells = play.steps.iter().flat_map(|step| &step.hosts);
        cells.filter(|(_, (state, _))| is_one(*state)).map(|(host, _)| host).collect()
    };
    let all = hosts_where(|_| true);
    let has_many = all.len() > MOST_COLUMNS;
    let columns = if has_many { hosts_where(State::is_unsuccessful) } else { all };
    let columns = Vec::from_iter(columns.into_iter().take(MOST_COLUMNS));
    Ok(html! {
        section #steps {
            @if let Some(reason) = &play.reason { (notice(Tone::Warning, html! { (short(reason, 2000)) })) }
            div.title { h2 { "Steps" } a href={ "jobs?tag=play%3D" (id) } { "As a list" } }
            @if play.steps.is_empty() { (empty(html! { "No step has gone to a host yet." })) } @else {
                @if play.has_earlier_steps { p.hint { "These are the latest steps; the list has all." } }
                @if has_many { p.hint { "Only hosts that had trouble have a column." } }
                div.scroll tabindex="0" {
                    table.matrix {
                        thead { tr { th { "Step" } th { "Hosts" } @for host in &columns { th.host { span { (host) } } } } }
                        tbody { @for step in &play.steps { (row(step, &columns)) } }
                    }
                }
            }
        }
    })
}

fn row(step: &Step, columns: &[&HostName]) -> Markup {
    html! {
        tr data-key=(step.first_job) {
            th scope="row" { a href={ "jobs/" (step.first_job) } { bdi { (step.name) } } }
            td title=(short(&ranges(step.hosts.keys()), 300)) { (counts(&tally(step.hosts.values().map(|(state, _)| *state)))) }
            @for host in columns {
                td.host {
                    @if let Some((state, task)) = step.hosts.get(host) {
                        @let about = format!("{host}: {}", in_words(*state));
                        div.cells.squares { a class=(Tone::of(*state).class()) href={ "jobs/" (task) } title=(about) {} }
                    }
                }
            }
        }
    }
}

fn read(reader: &mut Reader, id: JobId) -> Result<Play, StoreError> {
    let driver = Filter { job: Some(id), ..Filter::default() };
    let reason =
        reader.page(Listed::Tasks, &driver, 1, None)?.tasks.pop().and_then(|it| it.status.reason);
    let page = reader.page(
        Listed::Jobs,
        &Filter { steps_of: vec![id], ..Filter::default() },
        MOST_JOBS,
        None,
    )?;
    let (mut steps, mut room) = (Vec::<Step>::new(), MOST_TASKS);
    for job in &page.jobs {
        if room == 0 {
            break;
        }
        let (name, tasks) = (title_of(job), reader.brief_tasks(job.job, room)?);
        room = room.saturating_sub(tasks.len());
        if steps.last().is_none_or(|step| step.name != name) {
            steps.push(Step { name, first_job: job.job, hosts: BTreeMap::new() });
        }
        let Some(step) = steps.last_mut() else { continue };
        step.first_job = job.job;
        for (host, task) in tasks.iter().filter_map(|task| Some((task.host.clone()?, task))) {
            let cell = (task.state, TaskId { job: job.job, task: task.task });
            let shown = step.hosts.entry(host).or_insert(cell);
            *shown = std::cmp::min_by_key(*shown, cell, |(state, _)| urgency(*state));
        }
    }
    steps.reverse();
    Ok(Play { steps, has_earlier_steps: room == 0 || page.next.is_some(), reason })
}
