//! The pool of channels in confirm mode, and what an alarm on the broker does to them.

use std::{sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, Pool, RecycleError, RecycleResult};
use lapin::{Channel, options::ConfirmSelectOptions};
use tokio::{sync::watch, time::timeout};

use crate::{
    broker_error,
    connection::Line,
    error::{BrokerError, BrokerErrorKind, call},
};

const CHANNELS: usize = 64;
/// How long a publish waits for an alarm to clear.
const ALARM_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct ConfirmChannel {
    pub(super) amqp: Channel,
    pub(super) blocked: watch::Receiver<Option<String>>,
    /// lapin hands a returned message to whichever confirm comes next, so a channel is only lent
    /// again once all its confirms are in.
    pub(super) awaits_confirms: bool,
}

pub(super) struct ChannelManager(Arc<Line>);

pub(super) type ChannelPool = Pool<ChannelManager>;

pub(super) fn channel_pool(line: Arc<Line>) -> ChannelPool {
    let pool = Pool::builder(ChannelManager(line)).max_size(CHANNELS);
    pool.queue_mode(managed::QueueMode::Lifo).build().expect("only timeouts need a runtime")
}

impl managed::Manager for ChannelManager {
    type Type = ConfirmChannel;
    type Error = BrokerError;

    async fn create(&self) -> Result<ConfirmChannel, BrokerError> {
        let connection = self.0.get().await?;
        if let Some(why) = connection.blocked.borrow().as_deref() {
            return Err(blocked_error(why));
        }
        let opening = async {
            let amqp = connection.channel().await?;
            call("turn on confirms", amqp.confirm_select(ConfirmSelectOptions::default())).await?;
            Ok(ConfirmChannel { amqp, blocked: connection.blocked.clone(), awaits_confirms: false })
        };
        unless_blocked(connection.blocked.clone(), opening).await
    }

    async fn recycle(
        &self,
        channel: &mut ConfirmChannel,
        _: &Metrics,
    ) -> RecycleResult<BrokerError> {
        if channel.amqp.status().connected() && !channel.awaits_confirms {
            Ok(())
        } else {
            Err(RecycleError::message("closed, or still owed confirms"))
        }
    }
}

pub(super) async fn unless_blocked<T>(
    mut blocked: watch::Receiver<Option<String>>,
    work: impl Future<Output = Result<T, BrokerError>>,
) -> Result<T, BrokerError> {
    let lasting_block = async {
        loop {
            let Ok(why) = blocked.wait_for(Option::is_some).await.map(|why| why.clone()) else {
                return std::future::pending().await;
            };
            if timeout(ALARM_TIMEOUT, blocked.wait_for(Option::is_none)).await.is_err() {
                return blocked_error(&why.unwrap_or_default());
            }
        }
    };
    tokio::select! {
        biased;
        outcome = work => outcome,
        error = lasting_block => Err(error),
    }
}

pub(super) fn blocked_error(why: &str) -> BrokerError {
    let message =
        format!("the broker is blocked by an alarm ({why}) and takes no messages until it clears");
    broker_error(BrokerErrorKind::Blocked, message)
}
