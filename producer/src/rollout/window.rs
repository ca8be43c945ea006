//! Which tasks of a rollout go next. It needs nothing but their states, so anyone can resume.

use hostq_shared::{
    State,
    wire::{Rollout, is_failure},
};

use crate::waves;

#[derive(Debug, Clone, Copy)]
pub(super) struct Seen {
    pub(super) state: State,
    pub(super) was_released: bool,
    pub(super) cancel_requested: bool,
    pub(super) offline: bool,
    /// Whether its host takes work; `None` if the broker has not been asked.
    pub(super) is_available: Option<bool>,
}

impl Seen {
    fn is_failure(self) -> bool {
        let given_up = self.state == State::Lost && self.cancel_requested;
        is_failure(self.state) && !given_up
    }

    /// Such a task takes no place in a wave, or an offline canary would leave the rollout with none.
    fn was_passed_over(self) -> bool {
        matches!(self.state, State::Skipped | State::Cancelled) && !self.was_released
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Moves {
    pub(super) release: Vec<u32>,
    pub(super) unavailable: Vec<u32>,
    /// The next tasks, which can move once it is known whether their hosts take work.
    pub(super) to_ask: Vec<u32>,
    pub(super) over_budget: Vec<u32>,
    pub(super) abandoned_queued: Vec<u32>,
    pub(super) abandoned_running: Vec<u32>,
}

/// How far a rollout may go for now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Allowance {
    All,
    /// It waits for an approval.
    FirstWave,
    /// It is paused.
    Nothing,
}

pub(super) struct Window {
    pub(super) allowance: Allowance,
    /// How many tasks have taken a place so far.
    begun: u32,
    rollout: Rollout,
    /// If there are any, they take the place of the rollout's window.
    waves: Vec<u32>,
    waves_begun: usize,
    left_in_wave: u32,
    size: u32,
    next: u32,
    open: Vec<u32>,
    failures: u32,
}

impl Window {
    pub(super) fn new(rollout: Rollout, waves: Vec<u32>, size: u32) -> Self {
        Self {
            allowance: Allowance::All,
            begun: 0,
            rollout,
            waves,
            waves_begun: 0,
            left_in_wave: 0,
            size,
            next: 0,
            open: Vec::new(),
            failures: 0,
        }
    }

    /// The tasks that hold a place in the rollout.
    pub(super) fn open(&self) -> &[u32] {
        &self.open
    }

    /// How many more tasks may be released now.
    fn room(&self) -> usize {
        let room = match self.left_in_wave {
            _ if self.waves.is_empty() => {
                (self.rollout.window as usize).saturating_sub(self.open.len())
            }
            0 if self.open.is_empty() => waves::size(&self.waves, self.waves_begun) as usize,
            left => left as usize,
        };
        match self.allowance {
            Allowance::All => room,
            Allowance::FirstWave => {
                room.min(self.rollout.window.saturating_sub(self.begun) as usize)
            }
            Allowance::Nothing => 0,
        }
    }

    fn count_in_wave(&mut self) {
        if self.left_in_wave == 0 {
            self.left_in_wave = waves::size(&self.waves, self.waves_begun);
            self.waves_begun += 1;
        }
        self.left_in_wave -= 1;
        self.begun += 1;
    }

    pub(super) fn advance(&mut self, look: impl Fn(u32) -> Seen) -> Moves {
        let mut moves = Moves::default();
        self.open.retain(|&task| {
            let seen = look(task);
            self.failures += u32::from(seen.is_failure());
            match seen.state {
                state if state.is_final() => {}
                _ if !(seen.cancel_requested && seen.offline) => return true,
                State::Running => moves.abandoned_running.push(task),
                _ => moves.abandoned_queued.push(task),
            }
            false
        });
        while self.next < self.size {
            let (task, seen) = (self.next, look(self.next));
            if seen.state.is_final() {
                self.failures += u32::from(seen.is_failure());
                if !seen.was_passed_over() {
                    self.count_in_wave();
                }
            } else if seen.state != State::Held {
                self.open.push(task);
                self.count_in_wave();
            } else if self.failures > self.rollout.max_failures {
                moves.over_budget.push(task);
            } else if self.room() == 0 {
                break;
            } else if self.rollout.skip_offline && seen.is_available.is_none() {
                moves.to_ask = (task..self.size).take(self.room()).collect();
                break;
            } else if self.rollout.skip_offline && seen.is_available == Some(false) {
                moves.unavailable.push(task);
            } else {
                self.open.push(task);
                self.count_in_wave();
                moves.release.push(task);
            }
            self.next += 1;
        }
        moves
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    #[test]
    fn an_offline_host_keeps_its_slot_until_its_task_is_cancelled() {
        let mut window =
            Window::new(Rollout { window: 1, max_failures: 0, skip_offline: false }, Vec::new(), 2);
        let first_is = |state, cancel_requested| {
            move |task| match task {
                0 => Seen {
                    state,
                    was_released: false,
                    cancel_requested,
                    offline: true,
                    is_available: None,
                },
                _ => Seen {
                    state: State::Held,
                    was_released: false,
                    cancel_requested: false,
                    offline: false,
                    is_available: None,
                },
            }
        };
        assert_eq!(window.advance(first_is(State::Held, false)).release, [0]);
        assert_eq!(window.advance(first_is(State::Queued, false)), Moves::default());
        let freed = Moves { release: vec![1], abandoned_queued: vec![0], ..Moves::default() };
        assert_eq!(window.advance(first_is(State::Queued, true)), freed);
    }

    #[test]
    fn skipping_asks_about_each_host_once_and_only_when_its_turn_comes() {
        let mut window =
            Window::new(Rollout { window: 2, max_failures: 0, skip_offline: true }, Vec::new(), 80);
        let mut advance = |known: &[bool]| {
            let is_available = |task| known.get(task as usize).copied();
            window.advance(|task| Seen {
                state: State::Held,
                was_released: false,
                cancel_requested: false,
                offline: false,
                is_available: is_available(task),
            })
        };
        assert_eq!(advance(&[]).to_ask, [0, 1]);
        let expected =
            Moves { release: vec![0], unavailable: vec![1], to_ask: vec![2], ..Moves::default() };
        assert_eq!(advance(&[true, false]), expected);
        assert_eq!(advance(&[true, false, true]), Moves { release: vec![2], ..Moves::default() });
        assert_eq!(advance(&[]), Moves::default());
    }

    /// The tasks that each turn releases, when one task ends a turn and these hosts are offline.
    fn releases(waves: &[u32], size: u32, offline: &[u32], resumes: bool) -> Vec<Vec<u32>> {
        let rollout = Rollout { window: waves[0], max_failures: 0, skip_offline: true };
        let new = || Window::new(rollout, waves.to_vec(), size);
        let (mut window, mut states, mut all) =
            (new(), vec![State::Held; size as usize], Vec::new());
        while states.iter().any(|state| !state.is_final()) {
            if resumes {
                window = new();
            }
            let moves = window.advance(|task| Seen {
                state: states[task as usize],
                was_released: !matches!(states[task as usize], State::Held | State::Skipped),
                cancel_requested: false,
                offline: false,
                is_available: Some(!offline.contains(&task)),
            });
            assert!(moves.release.is_empty() || !states.contains(&State::Running));
            moves.unavailable.iter().for_each(|task| states[*task as usize] = State::Skipped);
            moves.release.iter().for_each(|task| states[*task as usize] = State::Running);
            all.extend((!moves.release.is_empty()).then_some(moves.release));
            if let Some(state) = states.iter_mut().find(|state| **state == State::Running) {
                *state = State::Succeeded;
            }
        }
        all
    }

    #[test]
    fn a_wave_waits_for_the_one_before_and_a_skipped_task_is_no_canary() {
        for resumes in [false, true] {
            assert_eq!(releases(&[1, 2], 6, &[], resumes), [&[0][..], &[1, 2], &[3, 4], &[5]]);
            assert_eq!(releases(&[3, 1], 5, &[], resumes), [&[0, 1, 2][..], &[3], &[4]]);
            assert_eq!(releases(&[1, 2], 6, &[0, 3], resumes), [&[1][..], &[2, 4], &[5]]);
        }
    }

    #[test]
    fn with_no_approval_only_the_first_wave_goes_and_in_a_pause_nothing_does() {
        use State::*;
        let next = |allowance, waves: &[u32], states: [State; 5]| {
            let rollout = Rollout { window: 2, max_failures: 0, skip_offline: false };
            let mut window = Window { allowance, ..Window::new(rollout, waves.to_vec(), 5) };
            let moves = window.advance(|task| Seen {
                state: states[task as usize],
                was_released: !matches!(states[task as usize], Held | Skipped),
                cancel_requested: false,
                offline: false,
                is_available: None,
            });
            moves.release
        };
        for waves in [&[][..], &[2, 3]] {
            assert_eq!(next(Allowance::Nothing, waves, [Held; 5]), [0; 0]);
            assert_eq!(
                next(Allowance::FirstWave, waves, [Skipped, Held, Held, Held, Held]),
                [1, 2]
            );
            let past_first = [Succeeded, Succeeded, Held, Held, Held];
            assert_eq!(next(Allowance::FirstWave, waves, past_first), [0; 0]);
            assert_eq!(next(Allowance::All, waves, past_first)[..2], [2, 3]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn order_window_and_budget_hold_across_any_resumes(
            fails in collection::vec(any::<bool>(), 1..20),
            steps in collection::vec((any::<Index>(), any::<bool>()), 20),
            width in 1..4_u32,
            max_failures in 0..4_u32,
        ) {
            let (rollout, size) = (Rollout { window: width, max_failures, skip_offline: false }, fails.len() as u32);
            let mut states = vec![State::Held; fails.len()];
            let (mut window, mut released) = (Window::new(rollout, Vec::new(), size), Vec::new());
            for (which, resume) in steps {
                if resume {
                    window = Window::new(rollout, Vec::new(), size);
                }
                let moves = window.advance(|task| Seen { state: states[task as usize], was_released: false, cancel_requested: false, offline: false, is_available: None });
                let failed = states.iter().filter(|state| **state == State::Failed).count() as u32;
                let wrong = if failed > max_failures { &moves.release } else { &moves.over_budget };
                prop_assert!(wrong.is_empty());
                moves.release.iter().for_each(|task| states[*task as usize] = State::Running);
                moves.over_budget.iter().for_each(|task| states[*task as usize] = State::Skipped);
                released.extend(moves.release);
                let running: Vec<_> = (0..states.len()).filter(|task| states[*task] == State::Running).collect();
                prop_assert!(running.len() <= width as usize);
                prop_assert!(running.len() == width as usize || !states.contains(&State::Held));
                if !running.is_empty() {
                    let task = *which.get(&running);
                    states[task] = if fails[task] { State::Failed } else { State::Succeeded };
                }
            }
            prop_assert!(states.iter().all(|state| state.is_final()));
            prop_assert!(released.iter().copied().eq(0..released.len() as u32));
        }
    }
}
