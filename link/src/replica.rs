//! Finding a replica of a stream. RabbitMQ serves a stream's reader only from the reader's node.

use std::{sync::Arc, time::Duration};

use hostq_shared::topology::Stream;
use lapin::types::AMQPValue;
use tokio::time::sleep;

use crate::{
    BrokerError, BrokerSettings, Inbox, Link,
    connection::{Connection, Line},
    declare::{table, text},
};

const OFFSET_ARGUMENT: &str = "x-stream-offset";
/// How RabbitMQ ends its refusal to read a stream on a node that has no replica of it.
const NO_REPLICA: &str = "replica on the local node";
/// One address can be a load balancer, which gives each new connection another node.
const FEWEST_TRIES: usize = 4;
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Every worker of a pool reads the cancels, all the time, so those readers check less often.
const CHECK_CANCELS_EVERY: Duration = Duration::from_secs(300);

impl Link {
    /// Consumes the stream `name` on the consuming connection, or else on one to a node that has a
    /// replica. The consuming connection stays where it is, since it holds locks and deliveries.
    pub(super) async fn consume_replica(
        &self,
        name: &str,
        offset: AMQPValue,
        prefetch: u16,
    ) -> Result<(Arc<Connection>, Inbox), BrokerError> {
        let attempt = |line| consume_on(line, name, offset.clone(), prefetch);
        let refusal = match self.declaring(|| attempt(&self.consuming)).await {
            Err(error) if error.mentions(NO_REPLICA) => error,
            outcome => return outcome,
        };
        let mut lines: Vec<&Line> = self.reading.iter().collect();
        fastrand::shuffle(&mut lines);
        lines.sort_by_cached_key(|line| !line.is_open());
        for turn in 0..lines.len().max(FEWEST_TRIES) {
            let line = lines[turn % lines.len()];
            match attempt(line).await {
                Ok(found) => return Ok(found),
                Err(error) => tracing::debug!("{error}"),
            }
            line.forget().await;
        }
        Err(refusal.advising(&format!(
            "add a node that has one to the URLs, or run `rabbitmq-streams add_replica --vhost {} \
             {name} NODE`",
            self.broker.vhost()
        )))
    }
}

async fn consume_on(
    line: &Line,
    name: &str,
    offset: AMQPValue,
    prefetch: u16,
) -> Result<(Arc<Connection>, Inbox), BrokerError> {
    let connection = line.get().await?;
    let inbox = connection.consume(name, prefetch, table([(OFFSET_ARGUMENT, offset)])).await?;
    Ok((connection, inbox))
}

/// Waits until the connection's node no longer has a replica. RabbitMQ does not tell the readers
/// of a replica that it is deleted: they just get nothing more. But it refuses a new reader.
pub(super) async fn lost(connection: Arc<Connection>, stream: Stream, name: String) -> BrokerError {
    loop {
        sleep(if stream == Stream::Cancels { CHECK_CANCELS_EVERY } else { CHECK_EVERY }).await;
        let probe = connection.consume(&name, 1, table([(OFFSET_ARGUMENT, text("next"))])).await;
        if let Err(error) = probe
            && error.mentions(NO_REPLICA)
        {
            return error;
        }
    }
}
