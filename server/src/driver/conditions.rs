//! Whether a waiting job may be released. It does no I/O, and is given the time.

use std::collections::HashMap;

use hostq_shared::{
    JobOrTask, State,
    wire::{Condition, SKIPPED_FOR_PARENT, is_failure},
};
use jiff::Timestamp;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Wait,
    Release,
    /// Its conditions can no longer come true, for this reason.
    Skip(String),
}

/// `ended` has the states of the tasks of each parent that has ended.
pub(super) fn judge(
    parents: impl Iterator<Item = (JobOrTask, Condition)>,
    ended: &HashMap<JobOrTask, Vec<State>>,
    due: Option<Timestamp>,
    now: Timestamp,
) -> Verdict {
    let mut may_go = due.is_none_or(|due| due <= now);
    for (parent, condition) in parents {
        let Some(states) = ended.get(&parent) else {
            may_go = false;
            continue;
        };
        let is_met = match condition {
            Condition::Success => states.iter().all(|state| *state == State::Succeeded),
            Condition::Failure => states.iter().copied().any(is_failure),
            Condition::Any => true,
        };
        if !is_met {
            return Verdict::Skip(format!(
                "{SKIPPED_FOR_PARENT} {parent}, which did not {}",
                condition.verb()
            ));
        }
    }
    if may_go { Verdict::Release } else { Verdict::Wait }
}

#[cfg(test)]
mod tests {
    use hostq_shared::JobId;

    use super::*;

    /// Runs random graphs to their ends, with jobs that end and are looked at in any order.
    #[test]
    fn every_job_of_any_graph_ends_and_starts_only_once_its_conditions_hold() {
        use {Condition::*, State::*};
        let (mut released, mut skipped) = (0, 0);
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let ids: Vec<JobOrTask> = (0..12).map(|_| JobId::generate().into()).collect();
            let mut waiting = Vec::new();
            for (index, id) in ids.iter().enumerate() {
                let count = rng.usize(..=index.min(3));
                let parent =
                    |_| (ids[rng.usize(..index)], [Success, Success, Failure, Any][rng.usize(..4)]);
                let parents: Vec<_> = (0..count).map(parent).collect();
                waiting.push((
                    *id,
                    parents,
                    rng.bool()
                        .then(|| Timestamp::from_second(rng.i64(..50).rem_euclid(50)).unwrap()),
                ));
            }
            let (mut ended, mut running) = (HashMap::<_, Vec<State>>::new(), Vec::new());
            for second in 0..100 {
                let now = Timestamp::from_second(second).unwrap();
                rng.shuffle(&mut waiting);
                waiting.retain(|(id, parents, due)| {
                    let holds = |(parent, condition): &(_, Condition)| {
                        ended.get(parent).map(|states| match (condition, &states[..]) {
                            (Any, _) | (Success, [Succeeded]) | (Failure, [Succeeded, Lost]) => {
                                true
                            }
                            (Success | Failure, _) => false,
                        })
                    };
                    let all_hold =
                        parents.iter().all(|it| holds(it) == Some(true)) && *due <= Some(now);
                    let one_cannot = parents.iter().any(|it| holds(it) == Some(false));
                    let verdict = judge(parents.iter().copied(), &ended, *due, now);
                    assert_eq!(verdict == Verdict::Release, all_hold, "seed {seed}");
                    assert_eq!(matches!(verdict, Verdict::Skip(_)), one_cannot, "seed {seed}");
                    running.extend(all_hold.then_some(*id));
                    ended.extend(one_cannot.then(|| (*id, vec![Skipped])));
                    (released, skipped) =
                        (released + u32::from(all_hold), skipped + u32::from(one_cannot));
                    verdict == Verdict::Wait
                });
                rng.shuffle(&mut running);
                let ends =
                    [vec![Succeeded], vec![Succeeded], vec![Succeeded, Lost], vec![Cancelled]];
                ended.extend(running.pop().map(|id| (id, ends[rng.usize(..4)].clone())));
            }
            assert_eq!(ended.len(), ids.len(), "seed {seed}");
        }
        assert!(released > 500 && skipped > 500);
    }
}
