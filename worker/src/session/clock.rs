//! Making sure that a pool task is late, and not just this machine's clock early.
//!
//! A worker whose clock is ahead would take a whole pool's backlog, and call all of it expired.

use std::{
    cell::Cell,
    convert::Infallible,
    time::{Duration, Instant},
};

use hostq_link::{BrokerError, CLOCK_TOLERANCE, Link};
use hostq_shared::{topology::Stream, wire};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::problems::{Cause, Problems};

const LOOK_FOR_A_CHANGE_EVERY: Duration = Duration::from_secs(1);
/// Each question adds two markers to a stream, so it is repeated sooner only if the clock is set.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

/// A time that the broker's clock had reached, and when that was found.
#[derive(Default)]
pub(super) struct BrokerClock(Cell<Option<(Timestamp, Instant)>>);

impl BrokerClock {
    /// Says whether the broker agrees that `deadline` has passed, and notes a problem if not.
    pub(super) async fn confirms(
        &self,
        link: &Link,
        problems: &Problems,
        deadline: Timestamp,
    ) -> Result<bool, BrokerError> {
        if problems.has(Cause::Clock) {
            return Ok(false);
        } else if self.is_known_to_be_near(deadline)
            || self.is_near(link, wire::now()).await?
            || self.is_near(link, deadline).await?
        {
            return Ok(true);
        }
        let problem = format!("its clock is more than {CLOCK_TOLERANCE:?} ahead of the broker's");
        problems.set(Cause::Clock, Some(problem));
        Ok(false)
    }

    /// Clears the problem once the clocks agree.
    pub(super) async fn keep_checking(
        &self,
        link: &Link,
        problems: &Problems,
    ) -> Result<Infallible, BrokerError> {
        loop {
            let _ = problems.changes().wait_for(|all| all.contains_key(&Cause::Clock)).await;
            let (since, then) = (Instant::now(), wire::now());
            let was_set_back = || {
                wire::later(wire::now(), LOOK_FOR_A_CHANGE_EVERY)
                    < wire::later(then, since.elapsed())
            };
            if self.is_near(link, then).await? {
                problems.set(Cause::Clock, None);
                continue;
            }
            while since.elapsed() < ASK_AGAIN_AFTER && !was_set_back() {
                sleep(LOOK_FOR_A_CHANGE_EVERY).await;
            }
        }
    }

    fn is_known_to_be_near(&self, time: Timestamp) -> bool {
        self.0.get().is_some_and(|(reached, when)| {
            wire::later(reached, when.elapsed() + CLOCK_TOLERANCE) >= time
        })
    }

    /// Whether the broker's clock is past `time`, or short of it by no more than the tolerance.
    async fn is_near(&self, link: &Link, time: Timestamp) -> Result<bool, BrokerError> {
        let earliest = time.checked_sub(CLOCK_TOLERANCE).unwrap_or_default();
        let is_near = link.clock_has_reached(Stream::Cancels, earliest).await?;
        if is_near {
            self.0.set(Some((earliest, Instant::now())));
        }
        Ok(is_near)
    }
}
