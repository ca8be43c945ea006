//! An order that a pool's queue has delivered, and the ways to settle it with the broker.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use hostq_link::{Delivery, Outgoing};
use hostq_shared::{PoolName, Seal, wire::Event};
use jiff::Timestamp;

const ATTEMPT_HEADER: &str = "x-hostq-attempt";
const NOT_BEFORE_HEADER: &str = "x-hostq-not-before";
const DEATHS_HEADER: &str = "x-hostq-deaths";
const STARTED_HEADER: &str = "x-hostq-started";
const SUSPECT_AT: u32 = 3;
/// A task is `lost` once this many workers have died while they had it.
pub(crate) const LOST_AT: u32 = 5;
/// The broker limits the prefetch only by count, so larger orders wait on disk.
const LARGEST_IN_MEMORY: usize = 64 * 1024;

pub(crate) struct PoolDelivery {
    pub(crate) pool: PoolName,
    /// Its pool's place in the worker's list, from 0.
    pub(crate) rank: i32,
    pub(crate) body: Body,
    pub(crate) seal: Option<Seal>,
    /// Tells it from the worker's other deliveries, on any connection.
    pub(crate) tag: u64,
    pub(crate) headers: Headers,
    /// Whether it was redelivered by a classic queue. Such a queue keeps no count of deliveries, so
    /// the order must be published again for this death to be remembered.
    pub(crate) is_uncounted: bool,
}

/// What workers note on an order when they put it back. The signature does not cover it.
#[derive(Clone, Copy)]
pub(crate) struct Headers {
    /// The attempt to make next.
    pub(crate) attempt: u32,
    pub(crate) not_before: Option<Timestamp>,
    /// How many workers have gone away while they held this attempt.
    pub(crate) deaths: u32,
    /// Whether a worker started this attempt, and so met the start deadline.
    pub(crate) has_started: bool,
}

pub(crate) enum Body {
    InMemory(Vec<u8>),
    /// A file with no name, and its size.
    OnDisk(File, usize),
}

/// What to do with a delivery.
#[derive(Clone)]
pub(crate) enum Settlement {
    Ack(Arc<PoolDelivery>),
    /// Publishes it again with these headers, and then acknowledges it.
    Requeue(Arc<PoolDelivery>, Headers),
}

impl PoolDelivery {
    /// A large body goes to a file in `folder`.
    pub(crate) fn new(
        pool: PoolName,
        rank: usize,
        tag: u64,
        delivery: Delivery,
        folder: &Path,
    ) -> Self {
        let count = |header| delivery.number(header).map(|count| count.clamp(0, 1 << 20) as u32);
        let returns = count("x-delivery-count");
        let headers = Headers {
            attempt: count(ATTEMPT_HEADER).unwrap_or(1).max(1),
            not_before: delivery
                .number(NOT_BEFORE_HEADER)
                .and_then(|time| Timestamp::from_millisecond(time).ok()),
            deaths: count(DEATHS_HEADER).unwrap_or(0)
                + returns.unwrap_or(0).max(delivery.redelivered.into()),
            has_started: count(STARTED_HEADER) == Some(1),
        };
        Self {
            pool,
            rank: rank as i32,
            headers,
            is_uncounted: delivery.redelivered && returns.is_none(),
            body: Body::keep(delivery.body, folder),
            seal: delivery.seal,
            tag,
        }
    }

    /// Whether the task may be what killed its workers. A worker runs one suspect at a time, so
    /// that the tasks which only ran beside it are not lost with it.
    pub(crate) fn is_suspect(&self) -> bool {
        self.headers.deaths >= SUSPECT_AT
    }
}

impl Headers {
    pub(crate) fn add_to(self, message: Outgoing) -> Outgoing {
        message
            .with_number(ATTEMPT_HEADER, self.attempt.into())
            .with_number(DEATHS_HEADER, self.deaths.into())
            .with_number(NOT_BEFORE_HEADER, self.not_before.map_or(0, Timestamp::as_millisecond))
            .with_number(STARTED_HEADER, self.has_started.into())
    }
}

impl Body {
    fn keep(bytes: Vec<u8>, folder: &Path) -> Self {
        let write = || {
            let mut file = tempfile::tempfile_in(folder)?;
            file.write_all(&bytes).map(|()| file)
        };
        match (bytes.len() > LARGEST_IN_MEMORY).then(write) {
            Some(Ok(file)) => Self::OnDisk(file, bytes.len()),
            // A worker whose disk fails must still be able to hand the order back.
            _ => Self::InMemory(bytes),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::OnDisk(_, size) => *size,
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size() > LARGEST_IN_MEMORY
    }

    pub(crate) fn read(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::InMemory(bytes) => Ok(bytes.clone()),
            Self::OnDisk(file, size) => {
                let mut bytes = vec![0; *size];
                file.read_exact_at(&mut bytes, 0).map(|()| bytes)
            }
        }
    }
}

impl Settlement {
    /// Puts it back as it came.
    pub(crate) fn hand_back(delivery: &Arc<PoolDelivery>) -> Self {
        Self::Requeue(delivery.clone(), delivery.headers)
    }

    pub(crate) fn later(delivery: &Arc<PoolDelivery>, not_before: Option<Timestamp>) -> Self {
        Self::Requeue(delivery.clone(), Headers { not_before, ..delivery.headers })
    }

    /// Requeues it as the next attempt if `outcome` is this attempt's and announces a retry, and
    /// otherwise acknowledges it. A late copy of an earlier attempt thus starts no further retry.
    pub(crate) fn next_attempt_or_ack(
        delivery: &Arc<PoolDelivery>,
        outcome: Option<&Event>,
    ) -> Self {
        let attempt = delivery.headers.attempt;
        match outcome.filter(|event| event.attempt == attempt).and_then(|event| event.retry_at) {
            None => Self::Ack(delivery.clone()),
            not_before => Self::Requeue(
                delivery.clone(),
                Headers { attempt: attempt + 1, not_before, deaths: 0, has_started: false },
            ),
        }
    }
}
