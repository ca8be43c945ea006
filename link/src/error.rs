//! What can go wrong with the broker, in words that name the cause.

use std::{pin::pin, time::Duration};

use lapin::{
    ErrorKind,
    protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError},
};

pub(super) const CALL_LIMIT: Duration = Duration::from_secs(15);

/// The broker could not be reached, or would not do what was asked.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct BrokerError {
    kind: BrokerErrorKind,
    message: String,
}

/// The kinds of [`BrokerError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BrokerErrorKind {
    /// No connection, a broken one, or no answer in time.
    Unreachable,
    /// The user name, password or virtual host was refused.
    Login,
    /// The TLS handshake failed.
    Tls,
    /// The broker takes no messages, because it is short of memory or disk.
    Blocked,
    /// The broker refused the request, most often for want of a permission.
    Refused,
    /// A queue or exchange does not exist.
    Missing,
    /// Someone else holds the lock.
    InUse,
    /// A queue would not store a message. It is full or, more rarely, has just gone down: the
    /// broker gives the same answer for both.
    Full,
}

/// Makes an error. It is no method, since [`BrokerError`]'s methods are part of the stable API.
pub fn broker_error(kind: BrokerErrorKind, message: String) -> BrokerError {
    BrokerError { kind, message }
}

impl BrokerError {
    /// Which kind of failure this is.
    pub fn kind(&self) -> BrokerErrorKind {
        self.kind
    }

    /// Whether the same request may well work a little later.
    pub fn is_transient(&self) -> bool {
        use BrokerErrorKind::*;
        matches!(self.kind, Unreachable | Blocked | Missing | Full)
    }

    /// The same error, with what to do about it.
    pub(super) fn advising(self, advice: &str) -> Self {
        broker_error(self.kind, format!("{self}; {advice}"))
    }

    /// Whether the message holds these words, where only the broker's words tell causes apart.
    pub(super) fn mentions(&self, words: &str) -> bool {
        self.message.contains(words)
    }

    pub(super) fn during(doing: &str, error: &lapin::Error) -> Self {
        use BrokerErrorKind::*;
        let (kind, cause) = match error.kind() {
            ErrorKind::ProtocolError(amqp) => {
                let said = amqp.get_message().as_str();
                let kind = match amqp.kind() {
                    // A stream or quorum queue answers 404 while it starts or elects a leader.
                    AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND) => {
                        let absent = said.contains("no queue") || said.contains("no exchange");
                        if absent { Missing } else { Unreachable }
                    }
                    AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED) => InUse,
                    AMQPErrorKind::Soft(_) if said.contains("in exclusive use") => InUse,
                    AMQPErrorKind::Soft(_) if said.contains("timed out") => Unreachable,
                    AMQPErrorKind::Soft(_) if said.contains(" replica") => Unreachable,
                    AMQPErrorKind::Soft(_) | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => {
                        Refused
                    }
                    AMQPErrorKind::Hard(_) => Unreachable,
                };
                (kind, format!("the broker said {said}"))
            }
            ErrorKind::MissingHeartbeatError => {
                (Unreachable, "the broker's heartbeats stopped".into())
            }
            ErrorKind::IOError(io) => (Unreachable, io.to_string()),
            ErrorKind::InvalidChannelState(..) | ErrorKind::InvalidConnectionState(_) => {
                (Unreachable, "the connection to the broker was lost".into())
            }
            _ => (Unreachable, error.to_string()),
        };
        broker_error(kind, format!("cannot {doing}: {cause}"))
    }
}

/// A time limit that is counted in steps. A stretch in which this end was busy or stopped, as in
/// encoding a large job, then costs one step, and is not blamed on the broker.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    const STEPS: u32 = 8;
    let mut work = pin!(work);
    for _ in 0..STEPS {
        if let Ok(outcome) = tokio::time::timeout(limit / STEPS, &mut work).await {
            return Some(outcome);
        }
    }
    None
}

/// Runs one lapin call within the time limit. `doing` completes "cannot …".
pub(super) async fn call<T>(
    doing: &str,
    call: impl Future<Output = lapin::Result<T>>,
) -> Result<T, BrokerError> {
    match within(CALL_LIMIT, call).await {
        Some(outcome) => outcome.map_err(|error| BrokerError::during(doing, &error)),
        None => Err(broker_error(
            BrokerErrorKind::Unreachable,
            format!("cannot {doing}: the broker did not answer within {CALL_LIMIT:?}"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn time_in_which_this_end_was_busy_does_not_use_up_a_limit() {
        let limit = Duration::from_millis(16);
        let answered_after_a_stall = async {
            tokio::task::yield_now().await;
            std::thread::sleep(limit * 2);
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        };
        assert_eq!(within(limit, answered_after_a_stall).await, Some(()));
        assert_eq!(within(limit, std::future::pending::<()>()).await, None);
    }
}
