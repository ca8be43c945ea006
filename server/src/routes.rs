//! All the routes, and what every request goes through.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use hostq_store::Token;

use crate::{access, api, app::App, pages, problem::Problem};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

const HEADERS: [(header::HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) fn all(app: Arc<App>) -> Router {
    let routes = (api::routes(&app).merge(pages::routes()))
        .route("/health", axum::routing::get(async || "ok\n"))
        .fallback(async || Problem::not_found("there is nothing at this address"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method")
        })
        .with_state(app.clone());
    // Around the whole router, so that no route can be added outside it.
    Router::new().fallback_service(routes).layer(from_fn_with_state(app, answer))
}

async fn answer(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    remove_prefix(&mut request, app.public_url.base());
    let (uri, is_a_read) = (request.uri().clone(), request.method().is_safe());
    let accepted = request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let wants_a_page =
        !uri.path().starts_with("/api/") && accepted.is_some_and(|it| it.contains("text/html"));
    let (mut parts, body) = request.into_parts();
    let admitted = access::admit(&app, &mut parts).await;
    let token = parts.extensions.get::<Token>().filter(|_| wants_a_page).cloned();
    let request = Request::from_parts(parts, body);
    let mut response = match admitted {
        Err(problem) => problem.into_response(),
        Ok(()) if is_a_read => app.live.pace(request, next).await,
        // In a task of its own, so that a client that hangs up leaves nothing half done.
        Ok(()) => tokio::spawn(next.run(request)).await.unwrap_or_else(|error| {
            Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error).into_response()
        }),
    };
    if let Some(problem) = response.extensions_mut().remove().filter(|_| wants_a_page) {
        let back_to = is_a_read.then_some(&uri);
        response = pages::show_problem(&app, token.as_ref(), back_to, &problem, response);
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A proxy may pass the prefix on, or remove it itself.
fn remove_prefix(request: &mut Request, base: &str) {
    let prefix = base.trim_end_matches('/');
    let rest = request.uri().path_and_query().and_then(|it| it.as_str().strip_prefix(prefix));
    let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    if let Some(rest) = rest.filter(|_| !prefix.is_empty())
        && let Ok(uri) = format!("/{}", rest.trim_start_matches('/')).parse()
    {
        *request.uri_mut() = uri;
    }
}
