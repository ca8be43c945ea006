//! Every message on the broker: JSON with a version and a kind.

mod control;
mod event;
mod json;
mod order;
mod parts;
mod record;
mod reply;
mod roster;
mod time;
mod work;

pub use control::{Cancel, Drain, LogRequest, Marker, OutputStream, TaskSet};
pub use event::{Event, Events, NewJournal, Rejection, STATES, State};
pub use json::{Bytes, Json};
pub use order::{Assignment, Order};
pub use parts::{Assembler, Part, split};
pub use record::{
    CancelRequested, Decided, Note, Place, Record, RecordedHost, Released, Rollout, Submitted,
};
pub use reply::{Chunk, Found, Lookup, StoredMessage};
pub use roster::{Announcement, Forget, NewQueue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use time::{later, milliseconds, now, sortable_time, sortable_time_if_any};
pub use work::{Action, Check, Reboot, Work};

use crate::limits;

/// The format that this hostq writes, and the newest that it reads.
pub const VERSION: u32 = 1;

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
}

/// A message with its version, as it is on the wire.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "HostqMessage")]
pub struct Versioned<'a> {
    /// The format version.
    #[schemars(range(min = 1, max = 1))]
    v: u32,
    #[serde(flatten)]
    message: &'a Message,
}

#[derive(Deserialize)]
struct Head {
    v: u32,
    kind: String,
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
    "part" => Part,
    "cancel" => Cancel,
    "drain" => Drain,
    "log_request" => LogRequest,
    "marker" => Marker,
    "record" => Record,
    "submitted" => Submitted,
    "released" => Released,
    "cancel_requested" => CancelRequested,
    "decided" => Decided,
    "note" => Note,
    "events" => Events,
    "new_journal" => NewJournal,
    "announcement" => Announcement,
    "forget" => Forget,
    "new_queue" => NewQueue,
    "chunk" => Chunk,
    "lookup" => Lookup,
    "found" => Found,
}

impl Message {
    /// The body to publish.
    pub fn encode(&self) -> String {
        json::to_string(&Versioned { v: VERSION, message: self })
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

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
