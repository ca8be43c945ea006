//! A message to publish, and the AMQP properties that it goes with.

use std::{sync::Arc, time::Duration};

use hostq_shared::{
    Key, Seal, Signing,
    topology::{Exchange, FILES_KEY},
    wire::Message,
};
use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable},
};

pub(super) const KEY_HEADER: &str = "x-hostq-key";
pub(super) const SIGNATURE_HEADER: &str = "x-hostq-signature";
pub(super) const BATCH_ID_HEADER: &str = "x-hostq-batch";

/// A message on its way out.
#[derive(Clone)]
pub struct Outgoing {
    pub(super) exchange: Exchange,
    pub(super) key: String,
    pub(super) body: Arc<Vec<u8>>,
    seal: Option<Seal>,
    headers: Vec<(&'static str, AMQPValue)>,
    lifetime: Option<Duration>,
}

impl Outgoing {
    /// An unsigned message.
    pub fn new(exchange: Exchange, key: impl ToString, message: impl Into<Message>) -> Self {
        Self::raw(exchange, key, message.into().encode(), None)
    }

    /// A body that is already encoded, and perhaps signed.
    pub fn raw(
        exchange: Exchange,
        key: impl ToString,
        body: impl Into<Vec<u8>>,
        seal: Option<Seal>,
    ) -> Self {
        let (key, body) = (key.to_string(), Arc::new(body.into()));
        Self { exchange, key, body, seal, headers: Vec::new(), lifetime: None }
    }

    /// Signs it, if there is a key.
    pub fn signed(mut self, key: Option<&Key>) -> Self {
        self.seal = key.map(|key| key.seal(&self.body));
        self
    }

    /// Adds a header, which the signature does not cover.
    pub fn with_number(mut self, header: &'static str, value: i64) -> Self {
        self.headers.push((header, AMQPValue::LongLongInt(value)));
        self
    }

    /// Adds a header of text, which the signature does not cover.
    pub fn with_text(mut self, header: &'static str, value: &str) -> Self {
        self.headers.push((header, AMQPValue::LongString(value.into())));
        self
    }

    /// Tells this message of a batch from every other, even from one with the same body.
    pub fn with_new_batch_id(self) -> Self {
        // The low bits of a UUID are random, and 53 of them fit any language's JSON numbers.
        let id = uuid::Uuid::new_v4().as_u64_pair().1 & ((1 << 53) - 1);
        self.with_number(BATCH_ID_HEADER, id.cast_signed())
    }

    /// The same message under another key. The two share their body.
    pub fn routed_to(&self, key: String) -> Self {
        Self { key, ..self.clone() }
    }

    /// Lets the broker drop it if it is not delivered in time.
    pub fn expiring_after(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    pub(super) fn properties(&self) -> BasicProperties {
        let mut headers = FieldTable::default();
        if let Some(seal) = &self.seal {
            for (name, value) in [(KEY_HEADER, &seal.key), (SIGNATURE_HEADER, &seal.signature)] {
                headers.insert(name.into(), AMQPValue::LongString(value.as_str().into()));
            }
        }
        for (name, value) in &self.headers {
            headers.insert((*name).into(), value.clone());
        }
        let is_chunk = self.key == FILES_KEY && !self.body.starts_with(b"{");
        let content_type = if is_chunk { "application/octet-stream" } else { "application/json" };
        let mut properties = BasicProperties::default()
            .with_content_type(content_type.into())
            .with_delivery_mode(if self.exchange == Exchange::Replies { 1 } else { 2 })
            .with_timestamp(jiff::Timestamp::now().as_second().unsigned_abs());
        if !headers.inner().is_empty() {
            properties = properties.with_headers(headers);
        }
        match self.lifetime {
            Some(lifetime) => properties.with_expiration(lifetime.as_millis().to_string().into()),
            None => properties,
        }
    }
}
