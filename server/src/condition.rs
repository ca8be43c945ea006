//! How far the store has got, and whether the broker is there.

use std::{sync::Arc, time::Duration};

use hostq_shared::topology::Stream;
use hostq_store::{Reader, Version};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    app::App,
    cached::Cached,
    problem::{Problem, Result},
};

/// For a store that another collector writes to, since nothing says when that has.
const POLL_STORE_EVERY: Duration = Duration::from_millis(100);
const CHECK_BROKER_EVERY: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(6);
/// A store that takes longer than this to get what the history has counts as behind.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Condition {
    pub(crate) version: watch::Sender<Version>,
    /// Why the broker cannot be reached.
    broker_problem: watch::Sender<Option<String>>,
    /// How many messages the store lacked at the last look.
    behind: watch::Sender<u64>,
    end_of_history: Cached<Option<u64>>,
}

impl Condition {
    pub(crate) fn require_broker(&self) -> Result<()> {
        self.broker_problem.borrow().as_ref().map_or(Ok(()), |why| Err(Problem::unavailable(why)))
    }

    pub(crate) async fn until_broker_is_back(&self) {
        let _ = self.broker_problem.subscribe().wait_for(Option::is_none).await;
    }

    pub(crate) fn messages_behind(&self) -> u64 {
        *self.behind.borrow()
    }
}

impl App {
    /// Waits a little until the store has all that the history has now, and says whether it does.
    pub(crate) async fn catch_up(&self) -> bool {
        let condition = &self.condition;
        let find_end = async {
            condition.require_broker().ok()?;
            timeout(CATCH_UP_LIMIT, self.link.last_offset(Stream::History)).await.ok()?.ok()
        };
        let Some(end) = condition.end_of_history.get(Duration::ZERO, Box::pin(find_end)).await
        else {
            return false;
        };
        let mut version = condition.version.subscribe();
        let _ = timeout(CATCH_UP_LIMIT, version.wait_for(|it| it.offset >= Some(end))).await;
        let behind = (end + 1).saturating_sub(version.borrow().offset.map_or(0, |last| last + 1));
        condition.behind.send_replace(behind);
        behind == 0
    }
}

/// `progress` changes when this server's own collector has stored something.
pub(crate) async fn follow_store(app: Arc<App>, mut progress: watch::Receiver<Option<u64>>) {
    loop {
        if let Ok(version) = app.stores.read(Reader::version).await {
            app.condition
                .version
                .send_if_modified(|known| std::mem::replace(known, version) != version);
        }
        if let Ok(Err(_)) = timeout(POLL_STORE_EVERY, progress.changed()).await {
            return;
        }
    }
}

pub(crate) async fn follow_broker(app: Arc<App>) {
    loop {
        // A broker that hangs keeps its connections, so it is also asked something.
        let history = Stream::History.name(app.link.namespace());
        let problem = match timeout(SILENCE_LIMIT, app.link.inspect(&history)).await {
            Ok(Ok(_)) => None,
            Ok(Err(_)) => app.link.connect().await.err().map(|error| error.to_string()),
            Err(_) => Some(format!("the broker has not answered for {SILENCE_LIMIT:?}")),
        };
        app.condition.broker_problem.send_replace(problem);
        // Finding the end of the history costs the broker something, so it waits for an audience.
        if app.live.is_watched() || app.condition.messages_behind() > 0 {
            app.catch_up().await;
        }
        sleep(CHECK_BROKER_EVERY).await;
    }
}
