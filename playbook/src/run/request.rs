//! What a task asks of one host.

use std::time::Duration;

use super::outcome::ResultForm;
use crate::files::Afterwards;
use crate::payload::Payload;

/// The names that a host's worker may go by, best first.
#[derive(Clone)]
pub(super) struct Address(pub Vec<String>);

#[derive(Clone)]
pub(super) struct Request {
    pub address: Address,
    pub payload: Payload,
    pub form: ResultForm,
    /// The task has `async`. If it also has `poll: 0`, it `detaches`: nothing waits for it.
    pub is_async: bool,
    pub detaches: bool,
    /// How long the host may be offline, for `reboot` and `wait_for_connection`.
    pub offline_limit: Option<Duration>,
    pub delays: (Duration, Duration),
    pub then: Option<Afterwards>,
    /// Whether anything will look at the output.
    pub is_read: bool,
}
