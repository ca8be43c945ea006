//! The hosts, and one host with its history.

use axum::response::Response;
use hostq_producer::{Host, HostName};
use hostq_shared::{listing::Filter, trust::Trust, wire::Listed};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{FLEET_AGE, Visit, redirect},
    lists::task_table,
    parts::{Tone, badge, counted, empty, fact, field, headings, notice, pairs, short, time},
};
use crate::{
    input::{Form, Path, Query},
    problem::{Problem, Result},
};

const MOST_HOSTS: usize = 2000;
const TASKS_SHOWN: usize = 25;

#[derive(Deserialize)]
pub(super) struct Search {
    q: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Drain,
    Enable,
}

/// A form's choice, and then the query of the page that reports it.
#[derive(Deserialize)]
pub(super) struct Asked {
    asked: Option<Change>,
}

pub(super) fn host_state(host: &Host) -> Markup {
    html! {
        span.badges {
            @if host.online { (badge(Tone::Good, "online")) } @else { (badge(Tone::Bad, "offline")) }
            @if host.drained { " " (badge(Tone::Warning, "drained")) }
            @if host.problem.is_some() { " " (badge(Tone::Bad, "stuck")) }
        }
    }
}

/// A worker that is killed or cut off says nothing, so only a stop has an exact time.
fn last_seen(host: &Host) -> Markup {
    html! {
        @match host.last_seen {
            Some(at) => { (time(at)) @if !host.stopped { " or later" } }
            None => "now",
        }
    }
}

fn button(visit: &Visit, host: &Host) -> Markup {
    let (value, name) = if host.drained { ("enable", "Enable") } else { ("drain", "Drain") };
    html! {
        @if visit.may_act() {
            form method="post" action={ "hosts/" (host.name) } {
                button name="asked" value=(value) aria-label={ (name) " " (host.name) } { (name) }
            }
        }
    }
}

pub(super) async fn list(visit: Visit, Query(search): Query<Search>) -> Result<Response> {
    let all = visit.app.hosts(FLEET_AGE).await?;
    let wanted = search.q.as_deref().unwrap_or_default().trim();
    let matches = |host: &&Host| match wanted.split_once('=') {
        Some((label, value)) => host.labels.get(label).is_some_and(|own| own == value),
        None => {
            host.name.as_str().contains(&wanted.to_lowercase())
                || host.pools.iter().any(|pool| Some(pool.as_str()) == wanted.strip_prefix("pool:"))
        }
    };
    let mut hosts: Vec<_> = all.iter().filter(matches).collect();
    hosts.sort_by_key(|host| host.unavailable().is_none());
    let content = html! {
        div.title { h1 { "Hosts" } span.hint { (counted(hosts.len(), "host")) } }
        form #filters .filters action="hosts" role="search" data-keep {
            div.fields {
                div.wide { (field("Search", "q", search.q.as_ref(), "part of a name, label=value or pool:NAME")) }
                button.primary { "Search" }
            }
        }
        @if all.is_empty() {
            (empty(html! { "No host has joined yet. Start " code { "hostq worker --trust KEY.pub" } " on one." }))
        } @else if hosts.is_empty() {
            (empty(html! { "No host matches. " a href="hosts" { "Show all" } }))
        } @else {
            table {
                (headings(&["Host", "State", "Labels and pools", "Version", "Last seen", ""]))
                tbody {
                    @for host in hosts.iter().take(MOST_HOSTS) {
                        tr data-key=(host.name) {
                            td { a href={ "hosts/" (host.name) } { strong { (host.name) } } }
                            td { (host_state(host)) @if let Some(problem) = &host.problem { small { (short(problem, 120)) } } }
                            td.main { (labels(host)) }
                            td data-label="version" { (short(&host.version, 20)) }
                            td data-label="seen" { (last_seen(host)) }
                            td.end { (button(&visit, host)) }
                        }
                    }
                }
            }
            @if hosts.len() > MOST_HOSTS { p.hint { "These are the first " (MOST_HOSTS) "; a search finds the others." } }
        }
    };
    Ok(visit.live_page("Hosts", content))
}

fn labels(host: &Host) -> Markup {
    html! {
        (pairs(&host.labels, "hosts", "q"))
        @for pool in &host.pools { a.tag href={ "hosts?q=pool:" (pool) } { "pool:" (pool) } " " }
    }
}

pub(super) async fn show(
    visit: Visit,
    Path(name): Path<HostName>,
    Query(query): Query<Asked>,
) -> Result<Response> {
    let filter = Filter { host: Some(name.clone()), ..Filter::default() };
    let history =
        visit.app.stores.read(move |it| it.page(Listed::Tasks, &filter, TASKS_SHOWN, None));
    let (hosts, history) = tokio::join!(visit.app.hosts(FLEET_AGE), history);
    let (host, history) =
        (hosts.iter().flat_map(|all| all.iter()).find(|it| it.name == name), history?);
    let content = html! {
        div.title {
            h1 { (name) " " @if let Some(host) = host { (host_state(host)) } }
            @if let Some(host) = host.filter(|_| visit.may_act()) {
                div.toolbar { a.button href={ "run?target=" (name) } { "Run here…" } (button(&visit, host)) }
            }
        }
        @if let Some(host) = host {
            @if let Some(change) = query.asked.filter(|asked| (*asked == Change::Drain) != host.drained) {
                (notice(Tone::Warning, html! {
                    "It has been asked to " @if change == Change::Drain { "drain" } @else { "take work again" }
                    ", and has not said that it does. An offline host obeys once it is back, if it trusts the server's key."
                }))
            }
            dl #facts .facts {
                @if let Some(problem) = &host.problem { (fact("Problem", html! { strong { (short(problem, 2000)) } })) }
                @if let Some((by, at)) = host.drained_by.as_ref().zip(host.drained_at) {
                    (fact("Drained", html! { (time(at)) " by " (short(&by.to_string(), 300)) }))
                }
                @if !host.labels.is_empty() || !host.pools.is_empty() { (fact("Labels and pools", labels(host))) }
                (fact("Version", short(&host.version, 40)))
                (fact("Last seen", last_seen(host)))
            }
        } @else if hosts.is_ok() {
            (notice(Tone::Quiet, html! { "It is not on the roster: it is an ephemeral worker, has been forgotten, or never joined." }))
        }
        section #history {
            div.title { h2 { "Latest tasks" } a href={ "tasks?host=" (name) } { "All its tasks" } }
            @if history.tasks.is_empty() { (empty(html! { "It has had no task yet. " a href={ "run?target=" (name) } { "Run one" } })) }
            @else { (task_table(&history.tasks, false)) }
        }
    };
    Ok(visit.live_page(name.as_str(), content))
}

pub(super) async fn change(
    visit: Visit,
    Path(name): Path<HostName>,
    Form(form): Form<Asked>,
) -> Result<Response> {
    let client = visit.app.client_for(&visit.token, Trust::default())?;
    let (outcome, asked) = match form.asked.ok_or(Problem::bad_request("no action was chosen"))? {
        Change::Drain => (Box::pin(client.drain(name.as_str())).await, "drain"),
        Change::Enable => (Box::pin(client.enable(name.as_str())).await, "enable"),
    };
    visit.app.forget_fleet().await;
    outcome?;
    Ok(redirect(&visit.app, &format!("hosts/{name}?asked={asked}")))
}
