//! The jobs that a job waits for and those that wait for it, from left to right.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hostq_producer::{JobId, JobSummary};
use hostq_shared::wire::Condition;
use hostq_store::{Edge, ServerStore, StoreError};
use maud::{Markup, html};

use super::{
    job::outcome,
    parts::{Tone, short, title_of},
};
use crate::{app::App, problem::Result};

const MOST_JOBS: usize = 40;
const WIDTH: usize = 170;
const HEIGHT: usize = 44;
const COLUMN: usize = WIDTH + 70;
const ROW: usize = HEIGHT + 12;

#[derive(Default)]
struct Graph {
    /// `None` for a job that has been pruned.
    jobs: BTreeMap<JobId, Option<JobSummary>>,
    edges: BTreeSet<Edge>,
    is_partial: bool,
}

/// The nearest jobs first.
fn read(store: &mut ServerStore, start: JobId) -> Result<Graph, StoreError> {
    let (mut graph, mut next) = (Graph::default(), VecDeque::from([start]));
    while let Some(job) = next.pop_front() {
        if graph.jobs.contains_key(&job) {
            continue;
        } else if graph.jobs.len() == MOST_JOBS {
            graph.is_partial = true;
            break;
        }
        let edges = store.edges_of(job, MOST_JOBS)?;
        if edges.is_empty() {
            break;
        }
        next.extend(edges.iter().flat_map(|edge| [edge.parent, edge.job]));
        graph.edges.extend(edges);
        graph.jobs.insert(job, store.reader.job(job)?.map(|job| job.summary));
    }
    graph.edges.retain(|edge| [edge.job, edge.parent].iter().all(|it| graph.jobs.contains_key(it)));
    Ok(graph)
}

/// Each job's top left corner. A job's column is past those of all its parents.
fn lay_out(graph: &Graph) -> BTreeMap<JobId, (usize, usize)> {
    let mut columns: BTreeMap<JobId, usize> = graph.jobs.keys().map(|job| (*job, 0)).collect();
    for edge in (0..graph.jobs.len()).flat_map(|_| &graph.edges) {
        let after_parent = (columns[&edge.parent] + 1).min(graph.jobs.len());
        columns.entry(edge.job).and_modify(|column| *column = after_parent.max(*column));
    }
    let mut rows = BTreeMap::<usize, usize>::new();
    let place = |(job, column)| {
        let row = rows.entry(column).or_default();
        *row += 1;
        (job, (2 + column * COLUMN, 2 + (*row - 1) * ROW))
    };
    columns.into_iter().map(place).collect()
}

pub(super) async fn show(app: &App, id: JobId) -> Result<Markup> {
    let graph = app.stores.run(move |store| read(store, id)).await?;
    if graph.edges.is_empty() {
        return Ok(html! {});
    }
    let places = lay_out(&graph);
    let width = places.values().map(|(x, _)| x + WIDTH + 2).max().unwrap_or(0);
    let height = places.values().map(|(_, y)| y + HEIGHT + 2).max().unwrap_or(0);
    Ok(html! {
        section #graph {
            h2 { "Dependencies" }
            div.scroll.graph tabindex="0" {
                svg width=(width) height=(height) role="group" aria-label="Jobs, each to the right of those that it waits for" {
                    @for edge in &graph.edges { (line(edge, places[&edge.parent], places[&edge.job])) }
                    @for (job, summary) in &graph.jobs {
                        @let ((x, y), title) = (places[job], summary.as_ref().map_or("a pruned job".into(), title_of));
                        @let (tone, state) = summary.as_ref().map_or((Tone::Quiet, "unknown"), outcome);
                        a class=(tone.class()) href={ "jobs/" (job) } aria-current=[(*job == id).then_some("true")] data-key=(job) {
                            title { (title) }
                            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                            text x=(x + 10) y=(y + 18) { (short(&title, 18)) }
                            text.state x=(x + 10) y=(y + 35) { (state) }
                        }
                    }
                }
            }
            @if graph.is_partial { p.hint { "These are the nearest " (MOST_JOBS) " jobs. Open one to see those around it." } }
        }
    })
}

fn line(edge: &Edge, (from_x, from_y): (usize, usize), (x, y): (usize, usize)) -> Markup {
    let (from_x, from_y, y) = (from_x + WIDTH, from_y + HEIGHT / 2, y + HEIGHT / 2);
    let label = match (edge.condition, edge.task) {
        (Condition::Failure, _) => "if failed".into(),
        (Condition::Any, _) => "always".into(),
        (Condition::Success, task) => task.map(|task| format!("task {task}")).unwrap_or_default(),
    };
    html! {
        path.dashed[edge.condition != Condition::Success] d=(format!("M{from_x} {from_y}C{0} {from_y} {0} {y} {x} {y}", from_x + 25)) {}
        @if !label.is_empty() { text.label x=(x - 4) y=(y - 4) { (label) } }
    }
}
