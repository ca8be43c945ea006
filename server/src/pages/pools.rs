//! The pools, with their depths, pauses and rates.

use axum::response::Response;
use hostq_producer::{Pool, PoolName};
use hostq_shared::trust::Trust;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{FLEET_AGE, Visit, redirect},
    parts::{Tone, badge, counted, empty, headings, number},
};
use crate::{
    input::{Form, Path},
    problem::{Problem, Result},
};

#[derive(Deserialize)]
pub(super) struct Change {
    /// Without it, the form is that of the rate.
    paused: Option<bool>,
    rate: Option<String>,
}

pub(super) fn pool_state(pool: &Pool) -> Markup {
    match pool.workers {
        _ if pool.paused => badge(Tone::Warning, "paused"),
        0 if pool.ready > 0 => badge(Tone::Bad, "no worker"),
        0 => badge(Tone::Quiet, "no worker"),
        _ => badge(Tone::Good, "active"),
    }
}

pub(super) async fn list(visit: Visit) -> Result<Response> {
    let pools = visit.app.pools(FLEET_AGE).await?;
    let content = html! {
        h1 { "Pools" }
        @if pools.is_empty() {
            (empty(html! { "There is no pool yet. " code { "hostq worker --pool NAME" } " makes one." }))
        } @else {
            table {
                (headings(&["Pool", "State", "Workers", "Ready", "Delayed", "Running", "Rate", ""]))
                tbody { @for pool in pools.iter() { (row(pool, visit.may_act())) } }
            }
        }
    };
    Ok(visit.live_page("Pools", content))
}

fn row(pool: &Pool, may_act: bool) -> Markup {
    let (name, rate) = (&pool.name, pool.rate.map(|rate| rate.to_string()));
    let (action, verb) = (format!("pools/{name}"), if pool.paused { "Resume" } else { "Pause" });
    html! {
        tr data-key=(name) {
            td { a href={ "jobs?pool=" (name) } { strong { (name) } } }
            td {
                (pool_state(pool))
                @if pool.disobeying > 0 { small { "the pause does not bind " (counted(pool.disobeying as usize, "worker")) } }
            }
            td data-label="workers" { (pool.workers) }
            td data-label="ready" { a href={ "tasks?state=queued&pool=" (name) } { (number(pool.ready)) } }
            td data-label="delayed" { (number(pool.delayed)) }
            td data-label="running" { a href={ "tasks?state=running&pool=" (name) } { (number(pool.running)) } }
            td data-label="rate" {
                @if may_act {
                    form.inline method="post" action=(action) {
                        input name="rate" value=[rate] size="7" placeholder="no limit" title="Like 5/s or 100/m" aria-label={ "Rate of " (name) };
                        button aria-label={ "Set the rate of " (name) } { "Set" }
                    }
                } @else { (rate.as_deref().unwrap_or("no limit")) }
            }
            td.end {
                @if may_act {
                    form method="post" action=(action) {
                        button name="paused" value=(!pool.paused) aria-label={ (verb) " " (name) } { (verb) }
                    }
                }
            }
        }
    }
}

pub(super) async fn change(
    visit: Visit,
    Path(pool): Path<PoolName>,
    Form(change): Form<Change>,
) -> Result<Response> {
    let (client, name) = (visit.app.client_for(&visit.token, Trust::default())?, pool.as_str());
    let rate = change.rate.as_deref().map(str::trim).filter(|rate| *rate != "none");
    let rate = rate.map(str::parse).transpose().map_err(Problem::unprocessable)?;
    let outcome = match change.paused {
        Some(true) => Box::pin(client.pause_pool(name)).await,
        Some(false) => Box::pin(client.resume_pool(name)).await,
        None => Box::pin(client.limit_pool(name, rate)).await,
    };
    visit.app.forget_fleet().await;
    outcome?;
    Ok(redirect(&visit.app, "pools"))
}
