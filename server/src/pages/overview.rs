//! The first page: what is happening now, and what needs attention.

use axum::response::Response;
use hostq_producer::{Host, Pool, State};
use hostq_shared::{
    listing::Filter,
    wire::{Listed, STATES, is_failure},
};
use hostq_store::Reader;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    charts::{self, Period},
    hosts::host_state,
    layout::{FLEET_AGE, Visit},
    lists::job_table,
    parts::{Tone, counted, empty, notice, number, short},
    pools::pool_state,
};
use crate::{input::Query, problem::Result};

const JOBS_SHOWN: usize = 6;
const HOSTS_SHOWN: usize = 8;

#[derive(Deserialize)]
pub(super) struct Choice {
    #[serde(default)]
    period: Period,
}

fn in_states(is_wanted: impl Fn(State) -> bool) -> (Filter, String) {
    let states: Vec<State> = STATES.into_iter().filter(|state| is_wanted(*state)).collect();
    let query = Vec::from_iter(states.iter().map(|state| state.as_str())).join(",");
    (Filter { states, without_steps: true, ..Filter::default() }, format!("state={query}"))
}

pub(super) async fn show(
    visit: Visit,
    Query(Choice { period }): Query<Choice>,
) -> Result<Response> {
    let (failed, failed_query) = in_states(is_failure);
    let (unfinished, unfinished_query) = in_states(|state| !state.is_final());
    let read = move |reader: &mut Reader| {
        let mut newest = |filter| reader.page(Listed::Jobs, filter, JOBS_SHOWN, None);
        let (failed, unfinished) = (newest(&failed)?, newest(&unfinished)?);
        Ok((failed, unfinished, reader.tally()?, reader.activity(charts::STEPS, period.step())?))
    };
    let app = &visit.app;
    let (stored, hosts, pools) =
        tokio::join!(app.stores.read(read), app.hosts(FLEET_AGE), app.pools(FLEET_AGE));
    let (failed, unfinished, tally, activity) = stored?;
    let tasks_in = |states: &[State]| -> u64 {
        tally.iter().filter(|(state, _)| states.contains(state)).map(|it| it.1.unsigned_abs()).sum()
    };
    let failures = activity.iter().map(|step| step.failed).sum();
    let content = html! {
        div.title { h1 { "Overview" } (period.choices()) }
        @if tally.is_empty() {
            (empty(html! {
                "No job has been submitted yet. " a href="run" { "Run a command" }
                ", or try " code { "hostq run all -- uptime" } "."
            }))
        }
        div.tiles {
            (tile(Tone::Active, tasks_in(&[State::Running]), "tasks running", "tasks?state=running"))
            (tile(Tone::Waiting, tasks_in(&[State::Queued, State::Held]), "tasks waiting", "tasks?state=queued,held"))
            (tile(Tone::Bad, failures, &format!("failed in {}", period.in_words()),
                &format!("tasks?{failed_query}")))
            @if let Ok(hosts) = &hosts {
                @let ready = hosts.iter().filter(|host| host.unavailable().is_none()).count();
                @let tone = if ready < hosts.len() { Tone::Warning } else { Tone::Good };
                (tile(tone, ready as u64, &format!("hosts ready, of {}", number(hosts.len() as u64)), "hosts"))
            }
        }
        @if let (Ok(hosts), Ok(pools)) = (&hosts, &pools) { (attention(hosts, pools)) }
        @else if let Some(why) = hosts.as_ref().err().or(pools.as_ref().err()).filter(|_| app.condition.require_broker().is_ok()) {
            (notice(Tone::Warning, html! { "Hosts and pools are not shown, since " (short(&why.detail, 300)) "." }))
        }
        section #failed {
            div.title { h2 { "Latest failures" } a href={ "jobs?" (failed_query) } { "All failed jobs" } }
            @if failed.jobs.is_empty() { p.hint { "No job has failed." } }
            @else { (job_table(&failed.jobs, false)) }
        }
        section #unfinished {
            div.title { h2 { "Under way" } a href={ "jobs?" (unfinished_query) } { "All unfinished jobs" } }
            @if unfinished.jobs.is_empty() { p.hint { "Nothing is running or waiting." } }
            @else { (job_table(&unfinished.jobs, false)) }
        }
        (charts::all(&activity, period))
    };
    Ok(visit.live_page("Overview", content))
}

fn tile(tone: Tone, value: u64, label: &str, address: &str) -> Markup {
    html! {
        a class={ "tile " (tone.class()) @if value == 0 && tone != Tone::Warning { " zero" } } href=(address) {
            strong { (number(value)) } " " span { (label) }
        }
    }
}

fn attention(hosts: &[Host], pools: &[Pool]) -> Markup {
    let mut hosts: Vec<_> = hosts.iter().filter(|host| host.unavailable().is_some()).collect();
    hosts.sort_by_key(|host| (host.problem.is_none(), host.drained));
    let is_stalled = |pool: &&Pool| pool.paused || (pool.workers == 0 && pool.ready > 0);
    let pools: Vec<_> = pools.iter().filter(is_stalled).collect();
    html! {
        @if !hosts.is_empty() || !pools.is_empty() {
            section #attention {
                h2 { "Needs attention" }
                ul.attention {
                    @for pool in pools {
                        li {
                            a href="pools" { "pool:" (pool.name) } " " (pool_state(pool)) " "
                            (counted(pool.ready as usize, "task")) " ready"
                        }
                    }
                    @for host in hosts.iter().take(HOSTS_SHOWN) {
                        li {
                            a href={ "hosts/" (host.name) } { (host.name) } " " (host_state(host))
                            @if let Some(problem) = &host.problem { " " (short(problem, 200)) }
                        }
                    }
                    @if hosts.len() > HOSTS_SHOWN {
                        li { a href="hosts" { "and " (counted(hosts.len() - HOSTS_SHOWN, "more host")) } }
                    }
                }
            }
        }
    }
}
