use std::sync::{Arc, LazyLock, mpsc};

use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ErrorKind};
use tokio::runtime::{Builder, Runtime};

use crate::waiting::LIMIT;

/// Apart from any test's runtime, so that calls can block inside one.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// What the broker says of a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueState {
    /// Messages ready for delivery.
    pub messages: u32,
    /// Consumers attached.
    pub consumers: u32,
}

/// A plain AMQP client, for doing to the broker what hostq never would. Names are full names: it
/// adds no namespace.
pub struct Amqp {
    connection: Arc<Connection>,
}

impl Amqp {
    /// Connects. It does not reconnect.
    pub fn connect(url: &str) -> Self {
        let url = url.to_owned();
        let connection =
            block_on(
                async move { Connection::connect(&url, ConnectionProperties::default()).await },
            );
        Self { connection: Arc::new(connection.expect("cannot connect to the broker")) }
    }

    /// Publishes a persistent message and waits for the confirm. False if no queue took it.
    pub fn publish(&self, exchange: &str, routing_key: &str, body: &[u8]) -> bool {
        self.publish_with(
            exchange,
            routing_key,
            body,
            BasicProperties::default().with_delivery_mode(2),
        )
    }

    /// [`publish`](Self::publish) with headers or other properties.
    pub fn publish_with(
        &self,
        exchange: &str,
        routing_key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> bool {
        let (exchange, routing_key, body) = (exchange.into(), routing_key.into(), body.to_vec());
        let confirmation = self.on_channel(|channel| async move {
            channel.confirm_select(Default::default()).await?;
            let options = BasicPublishOptions { mandatory: true, ..Default::default() };
            channel.basic_publish(exchange, routing_key, options, &body, properties).await?.await
        });
        matches!(confirmation.expect("cannot publish"), Confirmation::Ack(None))
    }

    /// Declares a durable queue of the type `classic`, `quorum` or `stream`.
    pub fn declare_queue(&self, name: &str, queue_type: &str) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
        self.declare_queue_with(name, arguments);
    }

    /// Declares a durable queue with any arguments.
    pub fn declare_queue_with(&self, name: &str, arguments: FieldTable) {
        let name = name.into();
        self.on_channel(|channel| async move {
            channel.queue_declare(name, QueueDeclareOptions::durable(), arguments).await
        })
        .expect("cannot declare the queue");
    }

    /// Binds a queue to an exchange.
    pub fn bind(&self, queue: &str, exchange: &str, pattern: &str) {
        let (queue, exchange, pattern) = (queue.into(), exchange.into(), pattern.into());
        self.on_channel(|channel| async move {
            channel
                .queue_bind(queue, exchange, pattern, Default::default(), FieldTable::default())
                .await
        })
        .expect("cannot bind the queue");
    }

    /// Deletes a queue or a stream, even one in use.
    pub fn delete_queue(&self, name: &str) {
        let name = name.into();
        self.on_channel(
            |channel| async move { channel.queue_delete(name, Default::default()).await },
        )
        .expect("cannot delete the queue");
    }

    /// Looks at a queue. None if the broker does not have it.
    pub fn queue(&self, name: &str) -> Option<QueueState> {
        let name = name.into();
        let passive = QueueDeclareOptions::default().passive();
        match self.on_channel(move |channel| async move {
            channel.queue_declare(name, passive, FieldTable::default()).await
        }) {
            Ok(queue) => Some(QueueState {
                messages: queue.message_count(),
                consumers: queue.consumer_count(),
            }),
            Err(error) if is_not_found(&error) => None,
            Err(error) => panic!("cannot look at the queue: {error}"),
        }
    }

    /// Takes a queue's next message, with its routing key and properties. Not for streams.
    pub fn take(&self, queue: &str) -> Option<Delivery> {
        let queue = queue.into();
        self.on_channel(|channel| async move {
            channel.basic_get(queue, BasicGetOptions { no_ack: true }).await
        })
        .expect("cannot get a message")
        .map(|message| message.delivery)
    }

    /// Runs anything else on a new channel, since an error closes the one that it happens on.
    pub fn on_channel<T, F>(
        &self,
        action: impl FnOnce(Channel) -> F + Send + 'static,
    ) -> lapin::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = lapin::Result<T>> + Send,
    {
        let connection = self.connection.clone();
        block_on(async move { action(connection.create_channel().await?).await })
    }
}

fn is_not_found(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND))
}

fn block_on<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).is_ok() });
    receiver.recv_timeout(LIMIT).expect("the broker did not answer")
}
