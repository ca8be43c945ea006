//! The journal's housekeeping, a little in each turn that it is due.

use std::time::{Duration, Instant};

use hostq_link::BrokerSettings;
use hostq_shared::wire::milliseconds;

use super::turn::Turn;
use crate::journal::Result;

const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// After this long on one connection with no part, the submits of incomplete orders have broken off.
const PARTS_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub(super) struct Upkeep {
    pruned: Option<Instant>,
    /// The order after which a pruning under way goes on.
    pruning_from: Option<i64>,
    measured: Option<Instant>,
    /// The task up to which results have been dropped for space.
    outcomes_dropped: i64,
    outbox_cleared: i64,
    /// Since when parts could have come, and none has.
    without_parts_since: Option<Instant>,
}

impl Upkeep {
    pub(super) fn expect_parts(&mut self) {
        self.without_parts_since = None;
    }
}

impl Turn<'_> {
    pub(super) fn keep_up(&mut self) -> Result<()> {
        let (journal, upkeep) = (self.journal, &mut self.memory.upkeep);
        let is_due = |last: &mut Option<Instant>, every| {
            last.is_none_or(|last| last.elapsed() >= every)
                .then(|| *last = Some(Instant::now()))
                .is_some()
        };
        if is_due(&mut upkeep.pruned, PRUNE_EVERY) {
            journal.prune_requests(self.now)?;
            (upkeep.pruning_from, upkeep.outcomes_dropped) = (Some(0), 0);
        }
        if !self.conditions.is_taking_in {
            upkeep.expect_parts();
        } else if upkeep.without_parts_since.get_or_insert_with(Instant::now).elapsed()
            > PARTS_PATIENCE
        {
            self.effects.must_scrub |= journal.remove_all_parts()?;
            upkeep.expect_parts();
        }
        if let Some(after) = upkeep.pruning_from {
            let cutoff =
                self.now.saturating_sub_unsigned(milliseconds(self.site.broker.retention()));
            upkeep.pruning_from = journal.prune_orders(after, cutoff)?;
            self.effects.has_more |= upkeep.pruning_from.is_some();
        }
        if !is_due(&mut upkeep.measured, MEASURE_EVERY) {
            return Ok(());
        }
        if self.conditions.safely_out > upkeep.outbox_cleared {
            journal.clear_outbox_through(self.conditions.safely_out)?;
            upkeep.outbox_cleared = self.conditions.safely_out;
        }
        if journal.bytes_used()? > self.site.tuning.state_budget / 4
            && let Some(reached) = journal.drop_outcomes(upkeep.outcomes_dropped)?
        {
            (upkeep.outcomes_dropped, upkeep.measured, self.effects.has_more) =
                (reached, None, true);
        }
        if self.site.tuning.metrics.is_some() {
            self.site.metrics.backlog.set(journal.backlog()?);
        }
        Ok(())
    }
}
