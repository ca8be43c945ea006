//! Making, inspecting and deleting exchanges and queues.

use std::time::Duration;

use hostq_shared::{
    PoolName,
    topology::{self, Exchange, PoolQueue, Route, Stream},
    wire::Marker,
};
use lapin::{
    ExchangeKind,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::time::sleep;

use crate::{BrokerError, BrokerErrorKind, Link, Outgoing, broker_error, layout::Layout};

const DECLARE_RETRIES: usize = 4;
const DECLARE_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// What a queue holds right now.
#[derive(Debug, Clone, Copy)]
pub struct QueueState {
    /// Messages that wait for delivery.
    pub messages: u32,
    /// Consumers.
    pub consumers: u32,
}

pub(super) fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

pub(super) fn text(value: impl ToString) -> AMQPValue {
    AMQPValue::LongString(value.to_string().into())
}

pub(super) fn arguments_of(layout: &Layout) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in &layout.arguments {
        let value = match (value.as_u64(), value.as_bool()) {
            (Some(number), _) => AMQPValue::LongLongInt(number.try_into().unwrap_or(i64::MAX)),
            (_, Some(flag)) => AMQPValue::Boolean(flag),
            _ => text(value.as_str().unwrap_or_default()),
        };
        table.insert((*name).into(), value);
    }
    table
}

impl Link {
    /// Runs `operation`. If it finds something missing, declares what all share and runs it again.
    pub async fn declaring<T, F>(&self, operation: impl Fn() -> F) -> Result<T, BrokerError>
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        match operation().await {
            Err(missing) if missing.kind() == BrokerErrorKind::Missing => {
                Box::pin(self.declare_shared())
                    .await
                    .map_err(|error| broker_error(error.kind(), format!("{missing}; {error}")))?;
                operation().await
            }
            outcome => outcome,
        }
    }

    /// Declares the exchanges and streams.
    pub async fn declare_shared(&self) -> Result<(), BrokerError> {
        // RabbitMQ 3.10 closes the connection of whoever publishes to a stream that another is
        // still making. So this link's callers take turns, and try again after other processes.
        let _turn = self.declaring.lock().await;
        let mut outcome = self.declare_shared_once().await;
        for _ in 0..DECLARE_RETRIES {
            if outcome.as_ref().is_err_and(|error| error.mentions("INTERNAL_ERROR")) {
                sleep(DECLARE_AGAIN_AFTER).await;
                outcome = self.declare_shared_once().await;
            }
        }
        outcome
    }

    async fn declare_shared_once(&self) -> Result<(), BrokerError> {
        let connection = self.consuming.get().await?;
        for exchange in Exchange::ALL {
            let name = exchange.name(self.namespace());
            let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
            let name = name.as_str();
            let declare = |channel: lapin::Channel| async move {
                channel.exchange_declare(name.into(), ExchangeKind::Topic, options, table([])).await
            };
            connection.ask(&format!("declare {name}"), declare).await?;
        }
        for stream in Stream::ALL {
            let layout = Layout::of_stream(&self.broker, stream);
            let (exchange, created) = (layout.exchange, self.declare_queue(&layout).await?);
            self.bind_all(&layout).await?;
            if created {
                self.publish([Outgoing::new(exchange, stream.marker_key(), Marker::fresh())])
                    .await?;
            }
            if created && stream != Stream::Cancels {
                // Hosts say again what the stream that went had held. There may be no hosts yet.
                let call = Outgoing::new(Exchange::Tasks, topology::ROLL_CALL_KEY, Marker::fresh());
                let _ = self.publish([call]).await;
            }
        }
        Ok(())
    }

    /// Declares and binds a task queue. No submit does, so that a typo makes none.
    pub async fn declare_route(&self, route: &Route) -> Result<(), BrokerError> {
        let layout = Layout::of_route(&self.broker, route);
        self.declare_queue(&layout).await?;
        self.declaring(|| self.bind_all(&layout)).await
    }

    /// Declares and binds one of a pool's queues.
    pub async fn declare_pool_queue(
        &self,
        pool: &PoolName,
        queue: PoolQueue,
    ) -> Result<(), BrokerError> {
        let layout = Layout::of_pool(&self.broker, pool, queue);
        self.declare_queue(&layout).await?;
        self.bind_all(&layout).await
    }

    /// Declares one of the streams that only pools or large copies need.
    pub async fn declare_stream(&self, stream: Stream) -> Result<(), BrokerError> {
        let layout = Layout::of_stream(&self.broker, stream);
        let created = self.declare_queue(&layout).await?;
        match self.bind_all(&layout).await {
            // A limited user may not bind a stream, and the import that made the user has.
            Err(error) if error.kind() == BrokerErrorKind::Refused => Ok(()),
            Ok(()) if created => self.mark(stream, Marker::fresh()).await,
            bound => bound,
        }
    }

    /// Declares the queue from which tasks return to the queue `to` of `pool` after `seconds`.
    pub async fn declare_wait(
        &self,
        pool: &PoolName,
        to: PoolQueue,
        seconds: u32,
    ) -> Result<(), BrokerError> {
        let layout = Layout::of_wait(&self.broker, pool, to, seconds);
        self.declare_queue(&layout).await?;
        self.bind_all(&layout).await
    }

    /// Says whether it was created. One that exists is used as it is, whatever its arguments.
    async fn declare_queue(&self, layout: &Layout) -> Result<bool, BrokerError> {
        let (name, arguments) = (layout.name.as_str(), arguments_of(layout));
        if self.inspect(name).await?.is_some() {
            return Ok(false);
        }
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        let declare = |channel: lapin::Channel| async move {
            channel.queue_declare(name.into(), options, arguments).await
        };
        match self.consuming.get().await?.ask(&format!("declare {name}"), declare).await {
            Err(error) if error.kind() == BrokerErrorKind::Refused => {
                Err(error.advising("to make the queue, import what `hostq permissions` prints"))
            }
            declared => declared.map(|_| true),
        }
    }

    async fn bind_all(&self, layout: &Layout) -> Result<(), BrokerError> {
        for key in &layout.keys {
            self.bind(&layout.name, layout.exchange, key).await?;
        }
        Ok(())
    }

    pub(super) async fn bind(
        &self,
        queue: &str,
        exchange: Exchange,
        key: &str,
    ) -> Result<(), BrokerError> {
        let exchange = exchange.name(self.namespace());
        let doing = format!("bind {queue} to {exchange}");
        let bind = |channel: lapin::Channel| async move {
            let options = QueueBindOptions::default();
            channel.queue_bind(queue.into(), exchange.into(), key.into(), options, table([])).await
        };
        self.consuming.get().await?.ask(&doing, bind).await
    }

    /// What a queue holds, or `None` if there is no such queue.
    pub async fn inspect(&self, name: &str) -> Result<Option<QueueState>, BrokerError> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let inspect = |channel: lapin::Channel| async move {
            channel.queue_declare(name.into(), options, table([])).await
        };
        match self.consuming.get().await?.ask(&format!("inspect {name}"), inspect).await {
            Ok(queue) => Ok(Some(QueueState {
                messages: queue.message_count(),
                consumers: queue.consumer_count(),
            })),
            Err(error) if error.kind() == BrokerErrorKind::Missing => Ok(None),
            Err(error) if error.mentions("ACCESS_REFUSED") => Err(error.advising(
                "if the broker is RabbitMQ 4.2.6 or 4.3.0, upgrade it: only those two ask for the \
                 configure permission to look at a queue, and granting it to workers is not safe",
            )),
            Err(error) => Err(error),
        }
    }

    /// Deletes a task queue, with whatever it holds.
    pub async fn delete_route(&self, route: &Route) -> Result<(), BrokerError> {
        let name = route.queue(self.namespace());
        let doing = format!("delete {name}");
        let delete = |channel: lapin::Channel| async move {
            channel.queue_delete(name.into(), QueueDeleteOptions::default()).await
        };
        self.consuming.get().await?.ask(&doing, delete).await.map(drop)
    }
}
