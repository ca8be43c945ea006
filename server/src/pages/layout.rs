//! What surrounds every page.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, Uri, header, request::Parts},
    response::{Html, IntoResponse, Redirect, Response},
};
use hostq_shared::text::printable;
use hostq_store::{Role, Token};
use maud::{DOCTYPE, Markup, html};

use super::{
    assets_version, login,
    parts::{Tone, notice, number},
};
use crate::{
    app::App,
    problem::{Problem, Result},
};

/// How old a page's hosts and pools may be, so that many pages share one question to the broker.
pub(super) const FLEET_AGE: Duration = Duration::from_secs(2);

const SECTIONS: [(&str, &str); 8] = [
    ("Overview", "./"),
    ("Jobs", "jobs"),
    ("Tasks", "tasks"),
    ("Hosts", "hosts"),
    ("Pools", "pools"),
    ("Schedules", "schedules"),
    ("Webhooks", "webhooks"),
    ("Run", "run"),
];

/// A request for a page, from someone who has been admitted.
pub(super) struct Visit {
    pub(super) app: Arc<App>,
    pub(super) token: Token,
    pub(super) uri: Uri,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let token = parts.extensions.get().cloned();
        let token = token.ok_or(Problem::new(StatusCode::UNAUTHORIZED, "this needs a token"))?;
        Ok(Self { app: app.clone(), token, uri: parts.uri.clone() })
    }
}

impl Visit {
    /// Whether to offer actions.
    pub(super) fn may_act(&self) -> bool {
        self.token.role == Role::Operator && self.app.key.is_some()
    }

    /// This page's address, relative to the base.
    pub(super) fn address(&self) -> String {
        address_of(&self.uri)
    }

    /// A page that keeps itself up to date.
    pub(super) fn live_page(&self, title: &str, content: Markup) -> Response {
        let frame = Frame { token: Some(&self.token), uri: Some(&self.uri), is_live: true };
        frame.around(&self.app, title, content).into_response()
    }

    pub(super) fn page(&self, title: &str, content: Markup) -> Response {
        let frame = Frame { token: Some(&self.token), uri: Some(&self.uri), is_live: false };
        frame.around(&self.app, title, content).into_response()
    }
}

fn address_of(uri: &Uri) -> String {
    uri.path_and_query().map_or("", |it| it.as_str()).trim_start_matches('/').into()
}

/// Sends the browser to one of this server's pages, whatever `address` holds.
pub(super) fn redirect(app: &App, address: &str) -> Response {
    let is_plain = address.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    let is_safe = is_plain && !address.contains("..") && !address.contains("//");
    let address = if is_safe { address.trim_start_matches('/') } else { "" };
    Redirect::to(&format!("{}{address}", app.public_url.base())).into_response()
}

/// Puts a page in place of the body of `response`. `back_to` is the address, if it can be tried again.
pub(crate) fn show_problem(
    app: &App,
    token: Option<&Token>,
    back_to: Option<&Uri>,
    problem: &Problem,
    response: Response,
) -> Response {
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    if head.status == StatusCode::UNAUTHORIZED {
        return (head, login::page(app, &back_to.map(address_of).unwrap_or_default(), None))
            .into_response();
    }
    let is_live = back_to.is_some() && head.status == StatusCode::SERVICE_UNAVAILABLE;
    let content = html! {
        h1 { (problem.title) }
        (notice(Tone::Bad, html! { (printable(&problem.detail)) }))
        @if let Some(job) = problem.job {
            p { a href={ "jobs/" (job) } { "See what became of the job" } }
        }
        p { @if is_live { "This page comes back by itself. " } a href="./" { "Go to the overview" } }
    };
    (head, Frame { token, uri: back_to, is_live }.around(app, problem.title, content))
        .into_response()
}

#[derive(Default)]
pub(super) struct Frame<'a> {
    token: Option<&'a Token>,
    uri: Option<&'a Uri>,
    is_live: bool,
}

impl Frame<'_> {
    pub(super) fn around(&self, app: &App, title: &str, content: Markup) -> Html<String> {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(app.public_url.base());
                    title { (printable(title)) " · hostq" }
                    link rel="icon" href="assets/icon.svg";
                    link rel="stylesheet" href={ "assets/style.css?" (assets_version()) };
                    script type="module" src={ "assets/app.js?" (assets_version()) } {}
                }
                body data-live[self.is_live] {
                    @if let Some(token) = self.token { (self.header(app, token)) }
                    div #connection role="alert" {}
                    main #main tabindex="-1" {
                        div #condition { @if self.token.is_some() { (condition(app)) } }
                        (content)
                    }
                }
            }
        };
        Html(page.into_string())
    }

    fn header(&self, app: &App, token: &Token) -> Markup {
        let address = self.uri.map(address_of).unwrap_or_default();
        let section = address.split(['/', '?']).next().filter(|it| !it.is_empty()).unwrap_or("./");
        html! {
            a.skip href={ (address) "#main" } { "Skip to the content" }
            header {
                a.brand href="./" { "hostq" }
                nav aria-label="Pages" {
                    @for (name, path) in SECTIONS {
                        a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                    }
                }
                form.account method="post" action="logout" {
                    button #zone type="button" title="Switch between your time zone and UTC" { "UTC" }
                    span {
                        (token.name) " · "
                        @if app.key.is_some() { (token.role.as_str()) } @else { "read-only server" }
                    }
                    button { "Log out" }
                }
            }
        }
    }
}

fn condition(app: &App) -> Markup {
    match (app.condition.require_broker(), app.condition.messages_behind()) {
        (Err(why), _) => notice(
            Tone::Bad,
            html! {
                strong { "The broker is away." }
                " This is what was stored before, and nothing can be sent: " (printable(&why.detail))
            },
        ),
        (Ok(()), 0) => html! {},
        (Ok(()), messages) => notice(
            Tone::Warning,
            html! {
                strong { "The data is behind." }
                " The store lacks the latest messages: " (number(messages)) " are still to be collected."
            },
        ),
    }
}
