//! The index finds exactly what the filter would pick from all the rows.

use fastrand::Rng;
use hostq_shared::{
    State,
    listing::{Filter, summary_of},
    wire::{Listed, Query},
};
use jiff::Timestamp;

use super::*;

/// The rows of a list that is read in pages of `limit`.
pub(super) fn listed(reader: &mut Reader, of: Listed, filter: &Filter, limit: u32) -> Vec<Value> {
    let mut query = Query {
        reply: Default::default(),
        of,
        filter: filter.clone(),
        limit,
        page: None,
        offset: None,
    };
    let mut rows = Vec::new();
    loop {
        let (listing, before) = (reader.list(&query).unwrap().unwrap(), rows.len());
        for job in listing.jobs {
            rows.extend((of == Listed::Jobs).then(|| json!(job.summary)));
            rows.extend(job.tasks.iter().map(|task| {
                let mut row = json!(hostq_shared::fold::parse_status(task.as_str()).unwrap());
                row.as_object_mut().unwrap().remove("overdue");
                row
            }));
        }
        assert!(rows.len() - before <= limit as usize);
        query.page = listing.next;
        if query.page.is_none() {
            return rows;
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn sometimes<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..4) == 0).then(|| make(rng))
}

const NAMES: [&str; 3] = ["a", "it's; \0 é", "A"];
const HOSTS: [&str; 3] = ["web1", "web2", "db"];
const STATES: [State; 4] = [State::Succeeded, State::Failed, State::Running, State::Queued];

fn time(rng: &mut Rng) -> Timestamp {
    Timestamp::from_millisecond(1_700_000_000_000 + rng.i64(0..30)).unwrap()
}

fn random_job(rng: &mut Rng, play: JobId) -> (JobId, Vec<Entry>) {
    let (id, items, is_for_pool) = (JobId::generate(), rng.u32(1..12), rng.u8(..3) == 0);
    let hosts = &HOSTS[rng.usize(..3)..];
    let mut entries = record(
        id,
        json!({
            "at": time(rng), "name": pick(rng, &NAMES), "tags": {"k": pick(rng, &NAMES)},
            "work": {"action": {"module": {"name": pick(rng, &NAMES)}}},
            "items": vec![""; items as usize], "step_of": sometimes(rng, |_| play),
            "pool": is_for_pool.then(|| pick(rng, &HOSTS)),
            "hosts": hosts.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        }),
    );
    let states = &STATES[..rng.usize(1..=4)];
    for task in 0..if is_for_pool { items } else { items * hosts.len() as u32 } {
        let host = if is_for_pool { pick(rng, &HOSTS) } else { hosts[(task / items) as usize] };
        entries.push(results(id, host, [task], pick(rng, states).as_str(), &id.to_string()));
    }
    (id, entries)
}

#[test]
fn every_filter_lists_what_it_should_in_order_whatever_the_size_of_a_page() {
    let (rng, play) = (&mut Rng::with_seed(1), job());
    let (mut folds, mut history) = (Vec::new(), Vec::new());
    for (id, entries) in (0..80).map(|_| random_job(rng, play)) {
        let mut fold = JobFold::new(id);
        entries.iter().for_each(|entry| fold.read(entry));
        folds.push((summary_of(&fold), fold));
        history.extend(entries);
    }
    folds.sort_by_key(|(job, _)| std::cmp::Reverse((job.submitted_at, job.job)));
    // Some events then come before their record, which moves the job in the index.
    rng.shuffle(&mut history[..300]);
    for place in Place::both() {
        let (mut store, mut reader, mut listed_tasks) = (place.open(), place.reader(), 0);
        history.chunks(50).for_each(|batch| assert!(store.write(batch, None, false).is_ok()));
        for _ in 0..100 {
            let filter = Filter {
                states: (0..rng.u8(..3)).map(|_| pick(rng, &STATES)).collect(),
                host: sometimes(rng, |rng| pick(rng, &HOSTS).parse().unwrap()),
                pool: sometimes(rng, |rng| pick(rng, &HOSTS).parse().unwrap()),
                module: sometimes(rng, |rng| pick(rng, &NAMES).into()),
                name: sometimes(rng, |rng| pick(rng, &NAMES).into()),
                tags: Vec::from_iter(sometimes(rng, |rng| ("k".into(), pick(rng, &NAMES).into()))),
                since: sometimes(rng, time),
                until: sometimes(rng, time),
                without_steps: rng.u8(..4) == 0,
                job: None,
                words: Default::default(),
                steps_of: Vec::from_iter((rng.u8(..8) == 0).then_some(play)),
            };
            let (mut jobs, mut tasks) = (Vec::new(), Vec::new());
            for (job, fold) in folds.iter().filter(|(job, _)| filter.admits_job(job)) {
                let is_on_host = |(task, _): &(u32, Value)| {
                    filter.host.is_none() || fold.status(*task).host == filter.host
                };
                let rows: Vec<_> = (0..).zip(folded_rows(fold)).filter(is_on_host).collect();
                let states: std::collections::BTreeSet<_> =
                    rows.iter().map(|(task, _)| fold.state(*task)).collect();
                jobs.extend(filter.admits_states(&Vec::from_iter(states)).then(|| json!(job)));
                tasks.extend(
                    rows.into_iter()
                        .filter(|(task, _)| filter.admits_state(fold.state(*task)))
                        .map(|(_, row)| row),
                );
            }
            let limit = pick(rng, &[3, 20, 10_000]);
            assert_eq!(listed(&mut reader, Listed::Jobs, &filter, limit), jobs, "{filter:?}");
            assert_eq!(listed(&mut reader, Listed::Tasks, &filter, limit), tasks, "{filter:?}");
            listed_tasks += tasks.len();
        }
        assert!(listed_tasks > 1000, "the filters are too narrow to test much");
    }
}
