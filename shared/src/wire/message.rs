//! The envelope that every message has: its version, its kind and the features that it requires.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    control::*,
    event::*,
    files::FILES,
    json::{self, Json, is_default},
    order::*,
    parts::*,
    pool::*,
    record::*,
    reply::*,
    roster::*,
    server::{ServerAnswer, ServerRequest},
    work::{EACH_ARGS, EVEN_IF_DRAINED, EXACT_NUMBERS},
};
use crate::{JobId, digest, limits, text};

/// The format that this hostq writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// Every feature that this hostq understands in a message's `requires`, and that its workers announce.
pub const FEATURES: &[&str] = &[EXACT_NUMBERS, EVEN_IF_DRAINED, EACH_ARGS, POOL_CONTROLS, FILES];

/// Why a body is not a message that this hostq knows.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// Not JSON, or not of the shape that its kind has.
    #[error("it is not a hostq message: {0}")]
    Malformed(#[from] serde_json::Error),
    /// A format of another version.
    #[error("it has format version {0}, and this hostq knows version {VERSION}")]
    Version(u32),
    /// A kind from a later hostq.
    #[error("its kind is unknown to this hostq")]
    Kind,
    /// The first feature in `requires` that this hostq does not know.
    #[error("it requires the feature {}, which this hostq does not have", text::quoted(.0))]
    Feature(String),
}

/// A message with its version, as it is on the wire.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "HostqMessage")]
pub struct Versioned<'a> {
    /// The format version.
    #[schemars(range(min = 1, max = 1))]
    v: u32,
    /// Features that a reader must understand. A reader that lacks one must not act on the message.
    #[serde(default, skip_serializing_if = "is_default")]
    requires: Vec<String>,
    #[serde(flatten)]
    message: &'a Message,
}

#[derive(Deserialize)]
struct Head {
    v: u32,
    kind: String,
    /// Parsed only once the version is known, since another version may give it another shape.
    requires: Option<Json>,
}

macro_rules! messages {
    ($($kind:literal => $variant:ident,)*) => {
        /// Any message. Each variant's type says what it is for.
        #[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
        #[serde(tag = "kind")]
        pub enum Message {
            $(
                #[doc = concat!("The `", $kind, "` message.")]
                #[serde(rename = $kind)]
                $variant(Box<$variant>),
            )*
        }

        impl Message {
            /// Reads a body. Fields that this hostq does not know are ignored.
            pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
                // Two passes, since serde's own tag handling cannot carry raw JSON.
                let head: Head = serde_json::from_slice(body)?;
                if head.v != VERSION {
                    return Err(DecodeError::Version(head.v));
                }
                let requires: Vec<String> = head.requires.map_or(Ok(Vec::new()), |r| r.parse())?;
                if let Some(name) = requires.into_iter().find(|n| !FEATURES.contains(&&**n)) {
                    return Err(DecodeError::Feature(name));
                }
                match head.kind.as_str() {
                    $($kind => Ok(Self::$variant(serde_json::from_slice(body)?)),)*
                    _ => Err(DecodeError::Kind),
                }
            }
        }

        $(impl From<$variant> for Message {
            fn from(message: $variant) -> Self {
                Self::$variant(Box::new(message))
            }
        })*
    };
}

messages! {
    "order" => Order,
    "batch" => Batch,
    "part" => Part,
    "cancel" => Cancel,
    "drain" => Drain,
    "log_request" => LogRequest,
    "pool_control" => PoolControl,
    "remainder" => Remainder,
    "module_wanted" => ModuleWanted,
    "module_offered" => ModuleOffered,
    "marker" => Marker,
    "record" => Record,
    "submitted" => Submitted,
    "released" => Released,
    "cancel_requested" => CancelRequested,
    "decided" => Decided,
    "retried" => Retried,
    "note" => Note,
    "events" => Events,
    "new_journal" => NewJournal,
    "announcement" => Announcement,
    "forget" => Forget,
    "new_queue" => NewQueue,
    "chunk" => Chunk,
    "lookup" => Lookup,
    "found" => Found,
    "query" => Query,
    "listing" => Listing,
    "server_request" => ServerRequest,
    "server_answer" => ServerAnswer,
}

impl Message {
    /// The body to publish.
    pub fn encode(&self) -> String {
        json::to_string(&Versioned { v: VERSION, requires: Vec::new(), message: self })
    }

    /// Reads one delivery's body, unless it is larger than any that hostq sends.
    pub fn decode_delivery(body: &[u8]) -> Result<Self, DecodeError> {
        if body.len() > limits::MESSAGE {
            let why = format!("it has {} bytes, and the limit is {}", body.len(), limits::MESSAGE);
            return Err(DecodeError::Malformed(serde::de::Error::custom(why)));
        }
        Self::decode(body)
    }
}

impl Events {
    /// The body of a message whose events are already encoded, with commas between them.
    pub fn encode_around(job: JobId, journal: Uuid, job_size: Option<u32>, events: &str) -> String {
        let empty = Self { job, journal: Some(journal), job_size, events: Vec::new() };
        let mut body = Message::from(empty).encode();
        body.insert_str(body.len() - "]}".len(), events);
        body
    }
}

impl Marker {
    /// Whether `body` is this marker.
    pub fn is(&self, body: &[u8]) -> bool {
        matches!(Message::decode(body), Ok(Message::Marker(seen)) if *seen == *self)
    }
}

/// The bodies that carry `message`: its own, or its parts' if it is large.
pub fn split(job: JobId, message: &Message) -> Vec<String> {
    let body = message.encode();
    if body.len() <= limits::PART {
        return vec![body];
    }
    let mut slices = Vec::new();
    let mut rest = body.as_str();
    while !rest.is_empty() {
        let (slice, after) = rest.split_at(rest.floor_char_boundary(limits::PART));
        slices.push(slice);
        rest = after;
    }
    let (digest, count) = (digest(body.as_bytes()), slices.len() as u32);
    let part = |(index, text): (u32, &str)| {
        let tasks = match message {
            Message::Order(order) if index + 1 == count => {
                Some(order.tasks.iter().map(|assignment| assignment.task).collect())
            }
            _ => None,
        };
        let part = Part { job, digest: digest.clone(), index, count, text: text.into(), tasks };
        Message::from(part).encode()
    };
    (0..).zip(slices).map(part).collect()
}
