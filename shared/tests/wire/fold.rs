use std::collections::BTreeSet;

use fastrand::Rng;
use hostq_shared::{
    Entry,
    fold::{JobFold, TaskStatus},
    wire::STATES,
};

use crate::story::{job, new_journal, retold, story};

const SEEDS: u64 = 400;

fn fold(entries: &[Entry]) -> JobFold {
    let mut fold = JobFold::new(job());
    for entry in entries {
        fold.read(entry);
    }
    fold
}

fn rows(fold: &JobFold) -> Vec<TaskStatus> {
    fold.task_numbers().map(|task| fold.status(task)).collect()
}

fn answer(fold: &JobFold) -> impl PartialEq + std::fmt::Debug + use<> {
    let flags = (fold.is_finished(), fold.is_definitive(), fold.is_submitted());
    (rows(fold), flags, fold.size_of_missing_record())
}

#[test]
fn duplicated_and_reordered_messages_give_the_same_answer() {
    let mut states = BTreeSet::new();
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let story = story(rng);
        let first = fold(&story);
        for _ in 0..3 {
            assert_eq!(answer(&fold(&retold(&story, rng))), answer(&first), "seed {seed}");
        }
        states.extend(rows(&first).iter().map(|row| row.state));
    }
    assert_eq!(states, STATES.into(), "the stories must reach every state");
}

#[test]
fn a_job_is_finished_exactly_when_all_its_rows_are_final() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let fold = fold(&retold(&story(rng), rng));
        let all_final = rows(&fold).iter().all(|row| row.state.is_final());
        assert_eq!(fold.is_finished(), fold.is_known() && all_final, "seed {seed}");
    }
}

#[test]
fn a_repeat_of_a_new_journal_changes_nothing_whatever_came_between() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (mut story, news) = (story(rng), new_journal(rng));
        // After the record, which has two parts at most.
        story.insert(rng.usize(story.len().min(2)..=story.len()), news.clone());
        let once = answer(&fold(&story));
        story.push(news);
        assert_eq!(answer(&fold(&story)), once, "seed {seed}");
    }
}
