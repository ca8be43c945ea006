//! The pages. maud escapes every value, and nothing here turns that off.

mod ansi;
mod bulk;
mod charts;
mod graph;
mod hosts;
mod job;
mod layout;
mod lists;
mod live;
mod login;
mod output;
mod overview;
mod parts;
mod picking;
mod play;
mod pools;
mod results;
mod run;
mod schedules;
mod task;
mod task_grid;
mod webhooks;

use std::sync::Arc;

use axum::{
    Router,
    http::header,
    routing::{get, post},
};

pub(crate) use self::{layout::show_problem, live::Live};
use crate::app::App;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("../../assets/style.css")),
    ("/assets/app.js", "text/javascript; charset=utf-8", include_str!("../../assets/app.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

pub(crate) fn routes() -> Router<Arc<App>> {
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/jobs", get(lists::jobs))
        .route("/tasks", get(lists::tasks))
        .route("/jobs/{job}", get(job::show).post(job::steer))
        .route("/jobs/{job}/{task}", get(task::show))
        .route("/jobs/{job}/{task}/{stream}", get(output::download))
        .route("/jobs/{job}/{task}/{stream}/events", get(output::follow))
        .route("/confirm", post(bulk::confirm))
        .route("/apply", post(bulk::apply))
        .route("/hosts", get(hosts::list))
        .route("/hosts/{host}", get(hosts::show).post(hosts::change))
        .route("/pools", get(pools::list))
        .route("/pools/{pool}", post(pools::change))
        .route("/schedules", get(schedules::list))
        .route("/schedules/{name}", get(schedules::show).post(schedules::change))
        .route("/run", get(run::show).post(run::check_or_send))
        .route("/run/hosts", get(run::matching_hosts))
        .route("/webhooks", get(webhooks::show))
        .route("/events", get(live::events))
        .route("/login", get(login::show).post(login::log_in))
        .route("/logout", post(login::log_out));
    ASSETS.into_iter().fold(pages, |pages, (path, kind, content)| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=86400")];
        pages.route(path, get(move || async move { (headers, content) }))
    })
}

/// Changes with the assets, so that no browser keeps old ones after an upgrade.
fn assets_version() -> &'static str {
    static VERSION: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        hostq_shared::digest(ASSETS.map(|(.., content)| content).concat().as_bytes())
    });
    &VERSION[..12]
}
