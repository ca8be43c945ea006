//! Logging in and out.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{Html, IntoResponse, Response},
};
use maud::html;
use serde::Deserialize;

use super::{
    layout::{Frame, redirect},
    parts::{Tone, notice},
};
use crate::{
    access::sessions,
    app::App,
    input::{self, Query},
    problem::{Problem, Result},
};

/// Anyone may send this body, so it is small.
const FORM_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
pub(super) struct Login {
    token: Option<String>,
    /// The page to go to afterwards.
    #[serde(default)]
    next: String,
}

pub(super) fn page(app: &App, next: &str, failure: Option<&str>) -> Html<String> {
    let content = html! {
        form.login method="post" action="login" {
            h1 { "Log in to hostq" }
            @if let Some(why) = failure { (notice(Tone::Bad, html! { (why) })) }
            input type="hidden" name="next" value=(next);
            label {
                span { "Token" }
                input type="password" name="token" required autofocus autocomplete="current-password";
            }
            button.primary { "Log in" }
            p.hint { "To make a token, run this on the server:" }
            pre { "hostq token add NAME --role operator --db STORE" }
        }
    };
    Frame::default().around(app, "Log in", content)
}

/// With a token in its address, this is a link that logs in.
pub(super) async fn show(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<SocketAddr>,
    Query(login): Query<Login>,
) -> Response {
    match login.token {
        Some(_) => open_session(&app, peer, login).await,
        None => page(&app, &login.next, None).into_response(),
    }
}

pub(super) async fn log_in(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<SocketAddr>,
    body: Body,
) -> Result<Response> {
    let form = input::bytes(body, FORM_BYTES).await?;
    Ok(open_session(&app, peer, input::fields(&String::from_utf8_lossy(&form))?).await)
}

async fn open_session(app: &App, peer: SocketAddr, Login { token, next }: Login) -> Response {
    match sessions::open(app, &token.unwrap_or_default(), peer.ip()).await {
        Ok(cookie) => ([(header::SET_COOKIE, cookie)], redirect(app, &next)).into_response(),
        Err(problem) => {
            let form = page(app, &next, Some(&problem.detail));
            let (mut head, _) = problem.into_response().into_parts();
            head.extensions.remove::<Problem>();
            head.headers.remove(header::CONTENT_TYPE);
            (head, form).into_response()
        }
    }
}

pub(super) async fn log_out(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response> {
    let cookie = sessions::close(&app, &headers).await?;
    Ok(([(header::SET_COOKIE, cookie)], redirect(&app, "login")).into_response())
}
