//! A value that many requests need, and that is loaded once for all who wait.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// The value, and when its loading began.
pub(crate) struct Cached<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Cached<T> {
    /// A value whose loading began at most `age` before this call. With an age of zero it is as
    /// fresh as one's own, and concurrent calls still share a load.
    pub(crate) async fn get(&self, age: Duration, load: impl Future<Output = T>) -> T {
        let called = Instant::now();
        let mut kept = self.0.lock().await;
        match &*kept {
            Some((began, value)) if *began + age > called => value.clone(),
            _ => kept.insert((Instant::now(), load.await)).1.clone(),
        }
    }

    pub(crate) async fn forget(&self) {
        *self.0.lock().await = None;
    }
}
