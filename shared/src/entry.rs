//! The one decoder: from an entry of the history to a checked message.
//!
//! Only the routing key says who sent a message, because the broker's permissions can tie a user to
//! its keys. They do not cover dead-lettering. So the link gives a dead letter an empty key, which
//! names no sender, and the decoder drops it.

use jiff::Timestamp;

use crate::{
    PublicKey, Seal, digest,
    topology::Topic,
    wire::{DecodeError, Message, PartStore, StoredMessage},
};

/// One message of a stream.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Its place in the stream.
    pub offset: u64,
    /// Its routing key.
    pub key: String,
    /// Its body.
    pub body: Vec<u8>,
    /// Its signature, unverified.
    pub seal: Option<Seal>,
    /// When it was published, by the publisher's clock.
    pub sent_at: Option<Timestamp>,
}

impl Entry {
    /// Who sent it, and about which job. This is cheap, so readers filter by it before they decode.
    pub fn topic(&self) -> Option<Topic> {
        Topic::parse(&self.key)
    }

    /// Gives `None` for garbage, for a dead letter, and for anything else that concerns no job.
    pub fn decode(&self) -> Option<Decoded<'_>> {
        let topic = self.topic()?;
        let content = Content::of(Message::decode_delivery(&self.body), &self.body)?;
        let concerns_jobs =
            topic.job().is_some() || matches!(content, Content::Message(Message::NewJournal(_)));
        concerns_jobs.then_some(Decoded { topic, content, signer: Signer::Unverified(self) })
    }
}

impl From<StoredMessage> for Entry {
    fn from(StoredMessage { key, body, seal }: StoredMessage) -> Self {
        Self { offset: 0, key, body: body.into(), seal, sent_at: None }
    }
}

/// A checked message, ready for the fold.
#[derive(Debug, Clone)]
pub struct Decoded<'a> {
    /// Its routing key.
    pub topic: Topic,
    /// Its body.
    pub content: Content,
    /// Its signature.
    pub signer: Signer<'a>,
}

impl Decoded<'_> {
    /// A message whose signer is already known.
    pub fn signed(topic: Topic, message: Message, signer: Option<PublicKey>) -> Self {
        Self { topic, content: Content::Message(message), signer: Signer::Verified(signer) }
    }

    /// Any message but a part comes back as it is. A signed part waits in `parts`, and the last
    /// part to arrive gives the whole message.
    pub(crate) fn join<P: PartStore>(self, parts: &mut P) -> Result<Option<Self>, P::Error> {
        let (Topic::Submitter(_), Content::Message(Message::Part(part))) =
            (&self.topic, &self.content)
        else {
            return Ok(Some(self));
        };
        let Some(key) = self.signer.verify() else { return Ok(None) };
        let Some(body) = parts.join(key, part)? else { return Ok(None) };
        let content = Content::of(Message::decode(body.as_bytes()), body.as_bytes());
        Ok(content.map(|content| Self { content, signer: Signer::Verified(Some(key)), ..self }))
    }
}

/// What a body turned out to be.
#[derive(Debug, Clone)]
pub enum Content {
    /// A message that this hostq understands.
    Message(Message),
    /// A message of a newer hostq, with an unknown kind, version or feature.
    Unreadable {
        /// What this hostq does not know.
        why: String,
        /// The SHA-256 of the body, by which a repeat is recognised.
        digest: String,
    },
}

impl Content {
    fn of(decoded: Result<Message, DecodeError>, body: &[u8]) -> Option<Self> {
        match decoded {
            Ok(message) => Some(Self::Message(message)),
            Err(DecodeError::Malformed(_)) => None,
            Err(error) => Some(Self::Unreadable { why: error.to_string(), digest: digest(body) }),
        }
    }
}

/// Who signed a message. Verifying is slow, so it waits until a rule asks.
#[derive(Debug, Clone, Copy)]
pub enum Signer<'a> {
    /// Whoever signed this entry, if anyone did.
    Unverified(&'a Entry),
    /// This key, or nobody.
    Verified(Option<PublicKey>),
}

impl Signer<'_> {
    /// The key that signed the message, if it has a good signature.
    pub fn verify(self) -> Option<PublicKey> {
        match self {
            Self::Unverified(entry) => entry.seal.as_ref()?.verify(&entry.body),
            Self::Verified(key) => key,
        }
    }
}
