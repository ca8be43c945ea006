//! Stopping in stages: what would die with the worker gets the grace period to finish, an
//! ephemeral worker then ends the rest, and the last results get a moment to go out.

use std::time::{Duration, Instant};

use super::turn::Memory;
use crate::site::Site;

const LAST_RESULTS_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Stopping {
    since: Instant,
    /// The last moment at which a task was still being waited for.
    last_waited: Instant,
}

impl Stopping {
    pub(super) fn begin() -> Self {
        Self { since: Instant::now(), last_waited: Instant::now() }
    }

    /// Goes on to whichever stage is due, and says whether the last is over.
    pub(super) fn advance(&mut self, site: &Site, memory: &Memory, is_sending: bool) -> bool {
        let (grace, is_ephemeral) = (site.tuning.kill_grace, site.is_ephemeral());
        let running = memory.running.values();
        let mut mortal = running.filter(|r| is_ephemeral || r.run.progress.in_process).peekable();
        let (is_waiting, limit) =
            (mortal.peek().is_some(), grace.saturating_mul(if is_ephemeral { 2 } else { 1 }));
        if is_ephemeral && self.since.elapsed() >= grace {
            mortal.for_each(|running| running.run.cancel.cancel());
        }
        if is_waiting {
            self.last_waited = Instant::now();
        }
        let is_quiet = self.last_waited.elapsed() > LAST_RESULTS_PATIENCE;
        self.since.elapsed() > limit.saturating_add(LAST_RESULTS_PATIENCE)
            || (!is_waiting && (!is_sending || is_quiet))
    }
}
