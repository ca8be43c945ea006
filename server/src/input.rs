//! Reading a request's address and body into types, with errors that name the field.

use std::time::Duration;

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::form_urlencoded;

use crate::problem::{Problem, Result};

const JSON_BYTES: usize = 16 << 20;
const FORM_BYTES: usize = 1 << 20;
const BODY_LIMIT: Duration = Duration::from_secs(30);

/// The parameters in a route's path.
pub(crate) struct Path<T>(pub(crate) T);

/// A page's query. An empty field counts as absent, since a form sends all that it has.
pub(crate) struct Query<T>(pub(crate) T);

/// A form's body, with the same rule.
pub(crate) struct Form<T>(pub(crate) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|why| Problem::bad_request(why.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        fields(&without_empty_fields(parts.uri.query().unwrap_or_default().as_bytes())).map(Self)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Form<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        fields(&without_empty_fields(&bytes(request.into_body(), FORM_BYTES).await?)).map(Self)
    }
}

pub(crate) fn without_empty_fields(encoded: &[u8]) -> String {
    let filled = form_urlencoded::parse(encoded).filter(|(_, value)| !value.trim().is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish()
}

/// Reads `a=1&b=2`.
pub(crate) fn fields<T: DeserializeOwned>(encoded: &str) -> Result<T> {
    let from = serde_html_form::Deserializer::from_bytes(encoded.as_bytes());
    serde_path_to_error::deserialize(from).map_err(Problem::bad_request)
}

/// Reads a body of JSON. An empty one counts as `{}`.
pub(crate) async fn json<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = bytes(body, JSON_BYTES).await?;
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii();
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    // serde would also read a list into a struct, field by field.
    if !bytes.starts_with(b"{") {
        return Err(Problem::bad_request("the body is not a JSON object in UTF-8"));
    }
    serde_json::from_slice(bytes).map_err(|error| {
        if !error.is_data() {
            return Problem::bad_request(format!("the body is not JSON: {error}"));
        }
        // Tracking the path is slow, so only a body that has failed is read that way.
        let from = &mut serde_json::Deserializer::from_slice(bytes);
        let placed = serde_path_to_error::deserialize::<_, T>(from).err();
        let why = placed.map_or(error.to_string(), |placed| placed.to_string());
        // serde's message quotes the value.
        let is_secret = why.trim_start_matches("job.").starts_with("secret_env");
        Problem::unprocessable(if is_secret {
            "secret_env: expected an object of strings"
        } else {
            &why
        })
    })
}

pub(crate) async fn bytes(body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        let why = format!("the body is past the limit of {limit} bytes");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let add = async |mut all: Vec<u8>, chunk: Bytes| {
        all.extend_from_slice(&chunk);
        if all.len() > limit { Err(too_large()) } else { Ok(all) }
    };
    let reading = body.into_data_stream().map_err(Problem::bad_request).try_fold(Vec::new(), add);
    let slow =
        |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("no body within {BODY_LIMIT:?}"));
    timeout(BODY_LIMIT, reading).await.map_err(slow)?.map(Bytes::from)
}
