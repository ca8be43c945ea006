//! The journal's housekeeping, a little in each turn that it is due.

use std::time::{Duration, Instant};

use hostq_link::BrokerSettings;
use hostq_shared::wire::milliseconds;

use super::turn::{Scrub, Turn};
use crate::journal::Result;

const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// After this long on one connection with no part, the submits of incomplete orders have broken off.
const PARTS_TIMEOUT: Duration = Duration::from_secs(3600);

impl Turn<'_> {
    pub(super) fn do_upkeep(&mut self) -> Result<()> {
        let (journal, upkeep) = (self.journal, &mut self.memory.upkeep);
        let now = self.machine.instant();
        let is_due = |last: &mut Option<Instant>, every| {
            last.is_none_or(|last| now - last >= every).then(|| *last = Some(now)).is_some()
        };
        if is_due(&mut upkeep.pruned, PRUNE_EVERY) {
            journal.prune_requests(self.now)?;
            (upkeep.pruning_from, upkeep.outcomes_dropped) = (Some(0), 0);
        }
        if !self.conditions.is_taking_in {
            upkeep.without_parts_since = None;
        } else if now - *upkeep.without_parts_since.get_or_insert(now) > PARTS_TIMEOUT {
            if journal.remove_all_parts()? {
                self.decisions.scrub = Scrub::Now;
            }
            upkeep.without_parts_since = None;
        }
        if let Some(after) = upkeep.pruning_from {
            let cutoff =
                self.now.saturating_sub_unsigned(milliseconds(self.instance.broker.retention()));
            upkeep.pruning_from = journal.prune_orders(after, cutoff)?;
            self.decisions.has_more |= upkeep.pruning_from.is_some();
        }
        if !is_due(&mut upkeep.measured, MEASURE_EVERY) {
            return Ok(());
        }
        if self.conditions.safely_out > upkeep.outbox_cleared {
            journal.clear_outbox_through(self.conditions.safely_out)?;
            upkeep.outbox_cleared = self.conditions.safely_out;
        }
        if journal.bytes_used()? > self.instance.settings.state_budget / 4
            && let Some(reached) = journal.drop_outcomes(upkeep.outcomes_dropped)?
        {
            (upkeep.outcomes_dropped, upkeep.measured, self.decisions.has_more) =
                (reached, None, true);
        }
        if self.instance.settings.metrics.is_some() {
            self.instance.metrics.backlog.set(journal.backlog()?);
        }
        Ok(())
    }
}
