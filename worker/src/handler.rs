//! What a handler is given, and how it fails.

use std::{collections::BTreeMap, fmt, sync::Arc};

use futures_util::{FutureExt, future::LocalBoxFuture};
use hostq_shared::{
    HostName, JobId,
    wire::{Json, Parent},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use crate::progress::Reporter;

/// What a handler knows of the task that it runs.
#[derive(Clone)]
pub struct Context {
    pub(crate) job: JobId,
    pub(crate) task: u32,
    pub(crate) attempt: u32,
    pub(crate) host: HostName,
    pub(crate) item: Option<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) traceparent: Option<String>,
    pub(crate) parents: Vec<Parent>,
    pub(crate) ending: CancellationToken,
    pub(crate) reporter: Option<Reporter>,
}

impl Context {
    /// The job's ID.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// The task's number in the job. With the job's ID, it is a key to make the work idempotent by.
    pub fn task(&self) -> u32 {
        self.task
    }

    /// The attempt, from 1. A pool task that another worker takes over keeps its attempt.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// This worker's name.
    pub fn host(&self) -> &HostName {
        &self.host
    }

    /// The task's item, in a job that has items.
    pub fn item(&self) -> Option<&str> {
        self.item.as_deref()
    }

    /// A variable that the job set, secret or not.
    pub fn env(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str)
    }

    /// The submitter's W3C trace context.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    /// The tasks that the job has waited for: those of `after`, `after_failure` and `after_any`, in order.
    pub fn parents(&self) -> &[Parent] {
        &self.parents
    }

    /// Tells readers how far the task is. A `total` of 0 says that it is not known. They get the
    /// first 200 bytes of `message`, with the job's secrets masked.
    ///
    /// Call it as often as you like: it waits for no I/O, and the worker sends only the latest
    /// report, at most once a second.
    pub fn progress(&self, done: u64, total: u64, message: impl fmt::Display) {
        if let Some(reporter) = &self.reporter {
            reporter.report(done, total, &message.to_string());
        }
    }

    /// Whether the task has been cancelled or is out of time. After the worker's grace period the
    /// handler's future is dropped.
    pub fn is_cancelled(&self) -> bool {
        self.ending.is_cancelled()
    }

    /// Waits until [`Context::is_cancelled`].
    pub async fn cancelled(&self) {
        self.ending.cancelled().await;
    }

    /// A context for calling a handler in a test: the first attempt of a new job's only task.
    pub fn for_test() -> Self {
        Self {
            job: JobId::generate(),
            task: 0,
            attempt: 1,
            host: HostName::localhost(),
            item: None,
            env: BTreeMap::new(),
            traceparent: None,
            parents: Vec::new(),
            ending: CancellationToken::new(),
            reporter: None,
        }
    }

    /// For tests: the same context with an item.
    #[must_use]
    pub fn with_item(self, item: impl Into<String>) -> Self {
        Self { item: Some(item.into()), ..self }
    }

    /// For tests: the same context on another attempt.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// For tests: the same context with a variable.
    #[must_use]
    pub fn with_env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// For tests: gives this context and its clones the cancellation signal. It does not cancel a
    /// real task.
    pub fn signal_cancel(&self) {
        self.ending.cancel();
    }
}

impl fmt::Debug for Context {
    // The variables can hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Context(attempt {} of task {} of {})", self.attempt, self.task, self.job)
    }
}

/// Why a handler failed. `?` makes one of any error, and takes it to be worth a retry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    reason: String,
    permanent: bool,
}

impl Failure {
    /// A failure that another attempt may mend. One follows if the job has retries left.
    pub fn retryable(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), permanent: false }
    }

    /// A failure that ends the task, whatever retries are left.
    pub fn permanent(reason: impl fmt::Display) -> Self {
        Self { reason: reason.to_string(), permanent: true }
    }

    /// Whether no attempt will follow.
    pub fn is_permanent(&self) -> bool {
        self.permanent
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error), |error| error.source());
        Self::retryable(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

pub(crate) type Handler =
    Arc<dyn Fn(Context, &Json) -> LocalBoxFuture<'static, Result<Json, Failure>> + Send + Sync>;

pub(crate) fn erase<In, Out, Fut>(
    handler: impl Fn(Context, In) -> Fut + Send + Sync + 'static,
) -> Handler
where
    In: DeserializeOwned + 'static,
    Out: Serialize + 'static,
    Fut: Future<Output = Result<Out, Failure>> + 'static,
{
    Arc::new(move |context, args| {
        // "No arguments" is `{}` from the command line and `null` from the library.
        let other_spelling = match args.as_str() {
            "null" => "{}",
            "{}" => "null",
            same => same,
        };
        let input = args.parse().or_else(|why| serde_json::from_str(other_spelling).or(Err(why)));
        let call = input.map(|input| handler(context, input));
        async move {
            let call = call.map_err(|why| {
                Failure::permanent(format!("the arguments do not fit the handler: {why}"))
            })?;
            Json::encode(&call.await?).map_err(|why| {
                Failure::permanent(format!("the handler's result is not JSON: {why}"))
            })
        }
        .boxed_local()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn either_spelling_of_no_arguments_fits_a_handler_that_needs_none() {
        let of_nothing = erase(|_, (): ()| async { Ok(1) });
        let of_a_map = erase(|_, map: BTreeMap<String, u8>| async move { Ok(map.len()) });
        assert_eq!(of_nothing(Context::for_test(), &Json::of(&json!({}))).await, Ok(Json::of(&1)));
        assert_eq!(of_a_map(Context::for_test(), &Json::default()).await, Ok(Json::of(&0)));
        assert!(of_nothing(Context::for_test(), &Json::of(&json!({"a": 1}))).await.is_err());
    }
}
