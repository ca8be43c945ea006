//! A message as a stream holds it.

use jiff::Timestamp;

use crate::Seal;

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
