//! A spawned task that ends with its owner.

use tokio::task::JoinHandle;

#[derive(Debug)]
pub(crate) struct Background<T>(JoinHandle<T>);

impl<T: Send + 'static> Background<T> {
    pub(crate) fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    /// Its output. It is safe to drop this future, but not to call this again once it has returned.
    pub(crate) async fn output(&mut self) -> T {
        match (&mut self.0).await.map_err(|error| error.try_into_panic()) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // Only a runtime that is shutting down cancels it, and that drops the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
