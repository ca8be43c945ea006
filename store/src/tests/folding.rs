//! The store says what a reader of the history would.

use fastrand::Rng;
use hostq_shared::{
    TaskId,
    listing::{Filter, summary_of},
    wire::{Listed, Note},
};

use super::{
    lists::listed,
    story::{new_journal, retold, story},
    *,
};
use crate::Written;

const BY_JOB: [&str; 14] = [
    "jobs",
    "tasks",
    "messages",
    "spans",
    "parts",
    "early",
    "heard",
    "summaries",
    "terms",
    "feed",
    "driven",
    "waits",
    "unique_keys",
    "runs",
];

/// Compares the documented columns of `tasks` with rows as `--json` has them.
pub(super) fn assert_columns(store: &mut Writer, rows: &[Value], why: &str) {
    let columns = "task, host, item, state, reason, exit_code, signal, stdout, stderr, truncated, \
        result, attempts, started_at, finished_at, errors, check_output";
    let stored = select(store, &format!("SELECT {columns} FROM tasks ORDER BY task"));
    assert_eq!(stored.len(), rows.len(), "{why}");
    for (stored, row) in stored.into_iter().zip(rows) {
        for (column, stored) in columns.split(", ").zip(stored) {
            let without_nul = |value: &Value| value.to_string().replace("\\u0000", "\u{fffd}");
            let expected = match &row[column] {
                Value::Bool(is_so) => u8::from(*is_so).into(),
                json @ (Value::Array(_) | Value::Object(_)) => json.to_string().into(),
                plain => plain.clone(),
            };
            assert_eq!(without_nul(&stored), without_nul(&expected), "{why}: {column}");
        }
    }
}

#[test]
fn the_rows_a_look_up_and_a_list_say_what_a_reader_of_the_history_would() {
    for place in Place::both() {
        let (mut store, mut reader) = (place.open(), place.reader());
        for seed in 0..300 {
            let (rng, why) = (&mut Rng::with_seed(seed), format!("seed {seed} in {}", place.0));
            let mut history = story(rng);
            history.extend((0..rng.u8(..3)).map(|_| new_journal(rng)));
            let history = retold(&history, rng);
            let mut fold = JobFold::new(job());
            history.iter().for_each(|entry| fold.read(entry));
            for batch in history.chunks(rng.usize(1..20)) {
                store.write(batch, None, false).unwrap();
            }

            let rows = folded_rows(&fold);
            assert_columns(&mut store, &rows, &why);
            assert_eq!(folded_rows(&looked_up(&mut reader, job()).0), rows, "{why}");
            if let Some(last) = fold.task_numbers().last() {
                let alone = looked_up(&mut reader, TaskId { job: job(), task: last }).0;
                assert_eq!(folded_rows(&alone), rows[rows.len() - 1..], "{why}");
            }
            assert_eq!(listed(&mut reader, Listed::Tasks, &Filter::default(), 2), rows, "{why}");
            let (mut summary, tally) = (summary_of(&fold), store.tally().unwrap());
            let counted = tally.into_iter().filter(|(_, tasks)| *tasks != 0);
            assert_eq!(
                summary.counts,
                counted.map(|(state, tasks)| (state, tasks as usize)).collect(),
                "{why}"
            );
            summary.finished &=
                fold.size_of_missing_record().is_none_or(|all| fold.size() >= all as usize);
            assert_eq!(
                count(&mut store, "jobs WHERE finished = 1") == 1,
                summary.finished,
                "{why}"
            );
            let jobs = listed(&mut reader, Listed::Jobs, &Filter::default(), 2);
            assert_eq!(jobs, Vec::from_iter(fold.is_known().then(|| json!(summary))), "{why}");
            let feed = lines(&mut reader, Feed::after(0)).unwrap();
            for task in fold.task_numbers().filter(|task| fold.state(*task).is_final()) {
                let last = feed.iter().rfind(|line| line["task"] == task).expect(&why);
                assert_eq!(last["state"], fold.state(task).as_str(), "{why}");
            }

            prune_all(&mut store);
            BY_JOB.iter().for_each(|table| assert_eq!(count(&mut store, table), 0, "{table}"));
        }
    }
}

#[test]
fn both_databases_have_the_same_tables() {
    let [mut file, mut postgres] = Place::both().map(|place| (place.open(), place));
    let of_file = "SELECT m.name, c.name FROM sqlite_schema m, pragma_table_info(m.name) c
        WHERE m.type = 'table' ORDER BY m.name, c.cid";
    let of_postgres = "SELECT table_name::text, column_name::text FROM information_schema.columns
        WHERE table_schema = 'public' ORDER BY table_name, ordinal_position";
    let columns = select(&mut file.0, of_file);
    assert_eq!(columns, select(&mut postgres.0, of_postgres));
    let by_job = columns.iter().filter(|column| column[1] == "job");
    assert_eq!(by_job.count(), BY_JOB.len());
}

#[test]
fn duplicates_and_garbage_store_nothing_and_print_nothing() {
    for place in Place::both() {
        let mut store = place.open();
        for seed in 0..30 {
            let story = story(&mut Rng::with_seed(seed));
            store.write(&story, None, true).unwrap();
            let sizes = |store: &mut Writer| BY_JOB.map(|table| count(store, table));
            let (before, mut again) = (sizes(&mut store), [&story[..], &story].concat());
            let other = JobId::generate();
            for key in [other.to_string(), format!("{other}.web1"), "marker".into(), "é".repeat(40)]
            {
                for body in ["", "{", r#"{"v":2}"#, r#"{"v":1,"kind":"events"}"#] {
                    again.push(entry(key.clone(), body.into()));
                }
            }
            assert_eq!(store.write(&again, None, true).unwrap(), Written::default(), "seed {seed}");
            assert_eq!(sizes(&mut store), before, "seed {seed}");
            prune_all(&mut store);
        }
    }
}

#[test]
fn a_record_in_parts_comes_together_across_restarts_and_is_looked_up_in_pages() {
    for place in Place::both() {
        for part in record(job(), json!({"pool": "p", "items": vec!["\"é".repeat(500); 300]})) {
            place.open().write(&[part], None, false).unwrap();
        }
        let (fold, pages) = looked_up(&mut place.reader(), job());
        assert!(fold.size() == 300 && pages > 1);
        assert_columns(&mut place.open(), &folded_rows(&fold), "");
        let mut lookup = Lookup {
            job: job(),
            reply: Default::default(),
            page: None,
            task: None,
            at_once: false,
        };
        lookup.page = place.reader().look_up(&lookup).unwrap().unwrap().next;
        assert_eq!(place.reader().look_up(&lookup).unwrap(), None, "another reader's page");
    }
}

#[test]
fn a_job_that_outgrows_the_memory_of_a_batch_is_stored_whole_and_one_task_is_read_alone() {
    let (tasks, output) = (600, "x".repeat(50_000));
    for place in Place::both() {
        let mut batch =
            record(job(), json!({"hosts": [{"name": "a"}], "items": vec![""; tasks as usize]}));
        batch.extend(
            (0..tasks - 1).rev().map(|task| results(job(), "a", [task], "succeeded", &output)),
        );
        let skip = json!({"v": 1, "kind": "decided", "tasks": [[0, tasks]], "state": "skipped", "reason": "", "at": wire::now()});
        batch.push(entry(job().to_string(), skip.to_string()));
        let mut store = place.open();
        assert_eq!(store.write(&batch, None, false).unwrap().results, u64::from(tasks));
        assert_eq!(
            count(&mut store, "tasks WHERE state = 'succeeded' AND length(stdout) = 50000"),
            599
        );
        assert_eq!(count(&mut store, "tasks WHERE state = 'skipped'"), 1);
        let (alone, pages) = looked_up(&mut place.reader(), TaskId { job: job(), task: 7 });
        assert!(alone.status(7).stdout == output && pages == 1);
    }
}

#[test]
fn a_message_of_a_newer_hostq_is_kept_once_counted_passed_on_and_pruned() {
    let event = json!({"task": 0, "attempt": 1, "state": "failed", "at": wire::now()});
    let large = json!({"v": 1, "kind": "wave", "text": "x".repeat(100)}).to_string();
    let part = |index: usize| {
        json!({"v": 1, "kind": "part", "job": job(), "index": index, "count": 2,
            "digest": hostq_shared::digest(large.as_bytes()),
            "text": ([&large[..50], &large[50..]][index])})
    };
    let feature =
        json!({"v": 1, "kind": "events", "requires": ["waves"], "job": job(), "events": [event]});
    for place in Place::both() {
        let mut store = place.open();
        for (host, bodies, why) in [
            ("", vec![json!({"v": 2, "kind": "submitted"})], "version 2"),
            ("", vec![json!({"v": 1, "kind": "wave"})], "kind"),
            ("", vec![part(1), part(0)], "kind"),
            (".web1", vec![feature.clone()], "\"waves\""),
        ] {
            let entry = |body: &Value| entry(format!("{}{host}", job()), body.to_string());
            let entries: Vec<_> = bodies.iter().map(entry).collect();
            let written = store.write(&entries, None, false).unwrap();
            assert_eq!(written, Written { results: 0, unreadable: 1 }, "{why}");
            assert_eq!(store.write(&entries, None, false).unwrap(), Written::default(), "{why}");
            assert_eq!(count(&mut store, "messages"), entries.len() as i64);
            let (fold, _) = looked_up(&mut place.reader(), job());
            assert!(!fold.is_known() && fold.unreadable().unwrap().contains(why), "{fold:?}");
            prune_all(&mut store);
            assert_eq!(count(&mut store, "messages"), 0);
        }
    }
}

#[test]
fn a_note_that_goes_back_to_an_earlier_value_is_no_duplicate_whatever_its_key() {
    // Random text does not compress, so this is past the limit of PostgreSQL's indexes.
    let mut rng = Rng::with_seed(1);
    let long: String = (0..9000).map(|_| rng.alphanumeric()).collect();
    for place in Place::both() {
        let mut store = place.open();
        for key in ["k", "\0", &long] {
            let note = |value: u8| {
                let note = Note { job: job(), key: key.into(), value: wire::Json::of(&value) };
                entry(job().to_string(), Message::from(note).encode())
            };
            store.write(&[1, 1, 2, 1].map(note), None, false).unwrap();
            let (fold, _) = looked_up(&mut place.reader(), job());
            let values: Vec<_> = fold.notes().iter().map(|(.., value)| value.as_str()).collect();
            assert_eq!(values, ["1", "2", "1"]);
            prune_all(&mut store);
        }
    }
}

#[test]
fn pruning_waits_longer_for_a_job_that_is_not_finished() {
    for place in Place::both() {
        let mut store = place.open();
        let prune = |store: &mut Writer, hours: u32| {
            let retention = Retention { keep: DAY, grace: 7 * DAY, printed: None };
            store.prune(wire::later(wire::now(), DAY * hours / 24), retention).unwrap()
        };
        store.write(&[result("a", 0, "running")], None, false).unwrap();
        assert_eq!(prune(&mut store, 25), 0);
        store.write(&[result("a", 0, "failed")], None, false).unwrap();
        assert_eq!((prune(&mut store, 23), prune(&mut store, 25)), (0, 1));
        store.write(&[result("a", 0, "running")], None, false).unwrap();
        assert_eq!(prune(&mut store, 8 * 24 + 1), 1);
    }
}
