//! A job's tasks, counted by state.

use std::{collections::BTreeMap, fmt};

use hostq_producer::{State, TaskStatus, Watch};
use hostq_shared::wire::STATES;

use super::task;

/// How many tasks are in each state.
pub struct Tally(pub BTreeMap<State, usize>);

impl Tally {
    pub fn of_watch(watch: &Watch) -> Self {
        Self(STATES.into_iter().map(|state| (state, watch.count(state))).collect())
    }

    pub(super) fn of_tasks(tasks: &[TaskStatus]) -> Self {
        let mut counts = BTreeMap::new();
        tasks.iter().for_each(|task| *counts.entry(task.state).or_default() += 1);
        Self(counts)
    }

    pub(super) fn total(&self) -> usize {
        self.0.values().sum()
    }

    pub(super) fn finished(&self) -> usize {
        self.0.iter().filter(|(state, _)| state.is_final()).map(|(_, count)| count).sum()
    }

    pub(super) fn coloured(&self) -> String {
        self.join(|state, words| task::colour(state).apply_to(words).to_string())
    }

    fn join(&self, dress: impl Fn(State, String) -> String) -> String {
        let mut present: Vec<_> = self.0.iter().filter(|(_, count)| **count > 0).collect();
        present.sort_by_key(|(state, _)| (!state.is_final(), **state != State::Running));
        let parts = present.iter().map(|(state, count)| dress(**state, format!("{count} {state}")));
        parts.collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.join(|_, words| words))
    }
}
