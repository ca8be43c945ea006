//! The sessions that tokens open, and their cookie.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, StatusCode, header};
use cookie::{Cookie, SameSite};
use hostq_shared::{digest, wire};

use super::{new_secret, token_of};
use crate::{
    app::App,
    problem::{Problem, Result},
};

const COOKIE: &str = "hostq_session";
const LASTS: Duration = Duration::from_secs(7 * 24 * 3600);

/// Opens a session for the token `secret`, and gives the value of `Set-Cookie`.
pub(crate) async fn open(app: &App, secret: &str, from: IpAddr) -> Result<String> {
    let failed_logins = &app.access.failed_logins;
    if !failed_logins.begin(from, Instant::now()) {
        let why = "too many logins from your address have failed; try again in a minute";
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
    }
    let Some(token) = token_of(app, secret).await.transpose() else {
        tracing::warn!("a login from {from} failed");
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "the token is not known"));
    };
    failed_logins.take_back(from);
    let (token, session) = (token?, new_secret().map_err(Problem::unavailable)?);
    let (hash, until) = (digest(session.as_bytes()), wire::later(wire::now(), LASTS));
    app.stores.run(move |store| store.add_session(&hash, &token, until)).await?;
    Ok(cookie(app, session, LASTS))
}

/// Ends the request's session, and gives the value of `Set-Cookie`.
pub(crate) async fn close(app: &App, headers: &HeaderMap) -> Result<String> {
    if let Some(hash) = hash_in(headers) {
        app.stores.run(move |store| store.remove_session(&hash)).await?;
    }
    Ok(cookie(app, String::new(), Duration::ZERO))
}

pub(super) fn hash_in(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter();
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE).map(|cookie| digest(cookie.value().as_bytes()))
}

/// It is `Lax`, so that a link from a chat opens its page. Nothing changes on a GET.
fn cookie(app: &App, value: String, lasts: Duration) -> String {
    let path = Some(app.public_url.base().trim_end_matches('/')).filter(|path| !path.is_empty());
    let cookie = Cookie::build((COOKIE, value)).path(path.unwrap_or("/"));
    let cookie = cookie.http_only(true).same_site(SameSite::Lax).secure(app.public_url.is_https());
    cookie.max_age(lasts.try_into().unwrap_or_default()).to_string()
}
