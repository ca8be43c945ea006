//! Who is asking, and whether they may.

mod failed_logins;
pub(crate) mod sessions;
mod tokens;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use hostq_shared::digest;
use hostq_store::{Role, ServerStore, Token};

use self::failed_logins::FailedLogins;
pub use self::tokens::Tokens;
use crate::{
    app::App,
    cached::Cached,
    problem::{Problem, Result},
};

#[derive(Default)]
pub(crate) struct Access {
    /// By their hashes.
    tokens: Cached<Result<Arc<HashMap<String, Token>>>>,
    failed_logins: FailedLogins,
}

/// Refuses a request, or adds its [`Token`] to it. Only an operator may do more than read.
pub(crate) async fn admit(app: &App, request: &mut Parts) -> Result<()> {
    let (path, is_a_read) = (request.uri.path(), request.method.is_safe());
    let forbidden = |why: String| Err(Problem::new(StatusCode::FORBIDDEN, why));
    let is_same_origin = is_same_origin(app, &request.headers);
    let from_elsewhere =
        || forbidden("this did not come from one of the server's own pages".into());
    if ["/health", "/login"].contains(&path) || path.starts_with("/assets/") {
        return if is_a_read || is_same_origin != Some(false) { Ok(()) } else { from_elsewhere() };
    }
    let token = identify(app, &request.headers).await?;
    let verdict = if is_a_read {
        Ok(())
    } else if bearer(&request.headers).is_none() && is_same_origin != Some(true) {
        // A browser adds the cookie to another site's form too.
        from_elsewhere()
    } else if token.role != Role::Operator && path != "/logout" {
        forbidden(format!("the token {} is a viewer's, which can change nothing", token.name))
    } else {
        Ok(())
    };
    request.extensions.insert(token);
    verdict
}

/// The token of a request, as the store has it now.
pub(crate) async fn identify(app: &App, headers: &HeaderMap) -> Result<Token> {
    let (token, otherwise) = match (bearer(headers), sessions::hash_in(headers)) {
        (Some(secret), _) => (token_of(app, secret).await?, "the token is not known"),
        (None, Some(hash)) => {
            let token = app.stores.run(move |store| store.token_of_session(&hash)).await?;
            (token, "the session has ended")
        }
        (None, None) => (None, "this needs a token, as `Authorization: Bearer TOKEN`"),
    };
    token.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, otherwise))
}

async fn token_of(app: &App, secret: &str) -> Result<Option<Token>> {
    let load = async {
        let all = app.stores.run(ServerStore::tokens).await?.into_iter();
        Ok(Arc::new(all.map(|token| (token.hash.clone(), token)).collect()))
    };
    let tokens = app.access.tokens.get(Duration::ZERO, load).await?;
    Ok(tokens.get(&digest(secret.trim().as_bytes())).cloned())
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret)
}

/// Whether a browser says that one of this server's pages made the request. No page can set these
/// headers. It is `None` for a client that is not a browser.
fn is_same_origin(app: &App, headers: &HeaderMap) -> Option<bool> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    // Browsers send this only over HTTPS and to loopback.
    if let Some(site) = text("sec-fetch-site") {
        return Some(site == "same-origin");
    }
    let origin = text("origin")?;
    let host = origin.split_once("://").map(|(_, host)| host);
    Some(origin == app.public_url.origin() || host.is_some_and(|host| Some(host) == text("host")))
}

/// 256 random bits, which is why a fast hash is enough to keep them safe in the store.
fn new_secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map(|()| hex::encode(bytes))
}
