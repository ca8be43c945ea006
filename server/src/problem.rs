//! Errors as answers, in the form of RFC 9457.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hostq_producer::{Error, JobId};
use hostq_shared::text::shortened;
use hostq_store::StoreError;
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) const PROBLEM_JSON: &str = "application/problem+json";
/// A parser's message quotes the bad value, which may be as long as a body.
const LONGEST_DETAIL: usize = 4096;

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub(crate) struct Problem {
    /// The HTTP status.
    pub(crate) status: u16,
    /// The name of that status.
    pub(crate) title: &'static str,
    /// The cause, for people.
    pub(crate) detail: String,
    /// A job that the broker did not confirm, any of whose tasks may have gone out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) job: Option<JobId>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: impl ToString) -> Self {
        let detail = shortened(&detail.to_string(), LONGEST_DETAIL).into();
        let title = status.canonical_reason().unwrap_or_default();
        Self { status: status.as_u16(), title, detail, job: None }
    }

    pub(crate) fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// For a request that is well formed, and cannot be done.
    pub(crate) fn unprocessable(detail: impl ToString) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub(crate) fn not_found(detail: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub(crate) fn unavailable(detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// For a new job, where what is missing is in the body and not at the address.
    pub(crate) fn of_submit(error: Error) -> Self {
        match error {
            Error::NoMatch(_) | Error::UnknownJob(_) => Self::unprocessable(error),
            error => error.into(),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NoMatch(_) | Error::UnknownJob(_) => StatusCode::NOT_FOUND,
            Error::AgedOut(_) => StatusCode::GONE,
            Error::NoKey => StatusCode::FORBIDDEN,
            Error::Untrusted(job) => {
                let why = format!(
                    "job {job} is not the work of a key in the server's trust file, so the server will \
                     not sign it again"
                );
                return Self::new(StatusCode::FORBIDDEN, why);
            }
            Error::NotFinished(_)
            | Error::TasksGone(_)
            | Error::NotObeyed(_)
            | Error::NothingToRetry(_)
            | Error::Conflict(_)
            | Error::AlreadyDriven(_) => StatusCode::CONFLICT,
            Error::Unconfirmed { job, .. } | Error::Unwatched { job, .. } => {
                return Self { job: Some(*job), ..Self::unavailable(&error) };
            }
            Error::Broker(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self::new(status, error)
    }
}

impl From<hostq_collector::Error> for Problem {
    /// The store's address is left out, since this can be the answer to someone with no token.
    fn from(error: hostq_collector::Error) -> Self {
        let hostq_collector::Error::Store { why, .. } = &error else {
            return Self::unavailable(error);
        };
        match why {
            StoreError::Pruned(_) => Self::new(StatusCode::GONE, why),
            StoreError::UnknownCursor(_) => Self::unprocessable(why),
            StoreError::Away(_) => Self::unavailable(format!("the database is away: {why}")),
            _ => Self::unavailable(format!("the database cannot be used: {why}")),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or_default();
        let body = serde_json::to_string(&self).unwrap_or_default() + "\n";
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM_JSON)], body).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "60")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "5")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, it)| (name, HeaderValue::from_static(it))));
        // So that a browser can be shown a page instead.
        response.extensions_mut().insert(self);
        response
    }
}
