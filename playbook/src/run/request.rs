//! What a task asks of one host.

use std::time::Duration;

use super::outcome::Form;
use crate::work::Work;

/// The names that a host's worker may go by, best first.
#[derive(Clone)]
pub(super) struct Address(pub Vec<String>);

#[derive(Clone)]
pub(super) struct Request {
    pub address: Address,
    pub work: Work,
    pub form: Form,
    /// `async`, which with `poll: 0` is not waited for.
    pub is_async: bool,
    pub detaches: bool,
    /// How long its host may be offline, where that is expected.
    pub patience: Option<Duration>,
    pub delays: (Duration, Duration),
    /// Whether anything will look at the output.
    pub is_read: bool,
}
