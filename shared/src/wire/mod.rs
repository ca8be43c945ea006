//! Every message on the broker: JSON with a version and a kind.

mod control;
mod event;
mod files;
mod json;
mod message;
mod order;
mod parts;
mod pool;
mod progress;
mod record;
mod reply;
mod roster;
mod server;
mod time;
mod waits;
mod work;

pub use control::{Cancel, Drain, LogRequest, Marker, OutputStream, TaskSet};
pub use event::{Event, Events, NewJournal, Rejection, STATES, State, is_failure};
pub use files::{FILES, Placement, SourcePath};
pub(crate) use json::is_default;
pub use json::{Bytes, Json};
pub use message::{DecodeError, FEATURES, Message, VERSION, Versioned, split};
pub use order::{Assignment, Order};
pub use parts::{Assembler, Part, PartStore};
pub use pool::{
    Batch, ModuleOffered, ModuleWanted, POOL_CONTROLS, PoolChange, PoolControl, PoolControls,
    Remainder,
};
pub use progress::TaskProgress;
pub use record::{
    CancelRequested, Decided, Note, Place, Record, RecordedHost, Released, Retried, Rollout, Span,
    Submitted,
};
pub use reply::{Chunk, Found, Listed, ListedJob, Listing, Lookup, Query, StoredMessage};
pub use roster::{Announcement, DrainRecord, Forget, NewQueue};
pub use server::{
    Ask, Handover, Outcome, RolloutChange, ScheduleChange, ServerAnswer, ServerRequest,
};
pub use time::{later, milliseconds, now, sortable_time, sortable_time_if_any};
pub use waits::{
    Condition, Gate, HELD_FOR_APPROVAL, Parent, SKIPPED_FOR_OVERLAP, SKIPPED_FOR_PARENT, Waits,
    parent_of, why_held,
};
pub use work::{Action, Check, EACH_ARGS, EVEN_IF_DRAINED, EXACT_NUMBERS, Reboot, Work};
