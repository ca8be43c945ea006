//! How many deliveries to hold from a pool, by how its tasks have been going.

use std::time::Duration;

use hostq_shared::wire::{self, Event};

/// After a run of tasks this quick, the round trips to the broker are what takes the time.
const QUICK: Duration = Duration::from_millis(10);
const QUICK_RUN: u32 = 32;
const EAGER_PREFETCH: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Pace {
    quick_run: u32,
    /// Whether tasks had to be given back, since when it asks for no more than it has room for.
    is_wary: bool,
}

impl Pace {
    pub(super) fn note_outcome(&mut self, outcome: &Event, order_is_large: bool) {
        let was_quick =
            outcome.started_at.is_none_or(|start| wire::later(start, QUICK) > outcome.at);
        self.quick_run =
            if was_quick && !order_is_large { self.quick_run.saturating_add(1) } else { 0 };
    }

    pub(super) fn note_turn(&mut self, gave_back: bool, is_idle: bool) {
        if gave_back {
            (self.is_wary, self.quick_run) = (true, 0);
        } else if is_idle || self.quick_run >= QUICK_RUN {
            self.is_wary = false;
        }
    }

    pub(super) fn appetite(&self, slots: usize, free_slots: usize) -> u16 {
        let appetite = match () {
            () if self.is_wary => free_slots,
            () if self.quick_run >= QUICK_RUN => slots.max(EAGER_PREFETCH),
            () => slots,
        };
        appetite as u16
    }
}
