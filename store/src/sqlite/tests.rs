use std::{fs, os::unix::fs::PermissionsExt};

use fastrand::Rng;
use hostq_shared::{
    JobId, Key, Signing,
    fold::JobFold,
    wire::{self, Message, Note},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::story::{job, new_journal, retold, story};
use super::*;

#[path = "../../../shared/tests/wire/story.rs"]
mod story;

const DAY: Duration = Duration::from_secs(24 * 3600);

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_the_first_format() -> Self {
        let folder = Self::new();
        fs::write(folder.file(), include_bytes!("../../fixtures/format-1.db")).unwrap();
        folder
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("results.db")
    }

    fn open(&self) -> Store {
        Store::open(&self.file(), &Namespace::default()).unwrap()
    }

    /// Why the store is refused, which must leave every byte of it as it was.
    fn refusal(&self, namespace: &str) -> String {
        let before = fs::read(self.file()).unwrap();
        let refused = Store::open(&self.file(), &namespace.parse().unwrap()).err().unwrap();
        assert!(fs::read(self.file()).unwrap() == before);
        refused.to_string()
    }
}

fn number(store: &Store, sql: &str) -> i64 {
    store.db.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn entry(key: String, body: String) -> Entry {
    let seal = Some(Key::from_seed(&[0; 32]).seal(body.as_bytes()));
    Entry { offset: 0, key, body: body.into(), seal, sent_at: None }
}

fn result(host: &str, task: u32, state: &str) -> Entry {
    let event = json!({"task": task, "attempt": 1, "state": state, "at": wire::now()});
    let body = json!({"v": 1, "kind": "events", "job": job(), "events": [event]});
    entry(format!("{}.{host}", job()), body.to_string())
}

/// The rows of `tasks`, as `--json` has them.
fn stored_rows(store: &Store) -> Vec<Value> {
    let select = "SELECT json_object('task', task, 'host', host, 'item', item, 'state', state,
        'reason', reason, 'exit_code', exit_code, 'signal', signal, 'stdout', stdout,
        'stderr', stderr, 'truncated', json(iif(truncated, 'true', 'false')),
        'result', json(result), 'attempts', attempts, 'started_at', started_at,
        'finished_at', finished_at, 'errors', json(errors), 'check_output', check_output)
        FROM tasks ORDER BY task";
    let rows: Vec<(String,)> = all(&store.db, select, []).unwrap();
    rows.iter().map(|(row,)| serde_json::from_str(row).unwrap()).collect()
}

fn folded_rows(fold: &JobFold) -> Vec<Value> {
    let row = |task| {
        let mut row = json!(fold.status(task));
        // The first two are about the present, and the third has no column.
        let is_stored = |field: &str| !["online", "overdue", "starts"].contains(&field);
        row.as_object_mut().unwrap().retain(|field, _| is_stored(field));
        row
    };
    fold.task_numbers().map(row).collect()
}

/// What a reader makes of a look-up, and the number of its pages.
fn looked_up(store: &Store, job: JobId) -> (JobFold, usize) {
    let (mut pages, mut fold, mut page) = (store.pages().unwrap(), JobFold::new(job), None);
    for count in 1.. {
        let found = pages.read(job, page).unwrap().unwrap();
        assert!(Message::from(found.clone()).encode().len() <= 1 << 20);
        found.messages.into_iter().for_each(|kept| fold.read(&kept.into()));
        page = found.next;
        if page.is_none() {
            return (fold, count);
        }
    }
    unreachable!()
}

#[test]
fn the_rows_and_a_look_up_say_what_a_reader_of_the_history_would() {
    let folder = Folder::new();
    let mut store = folder.open();
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let mut history = story(rng);
        history.extend((0..rng.u8(..3)).map(|_| new_journal(rng)));
        let history = retold(&history, rng);
        let mut fold = JobFold::new(job());
        for entry in &history {
            fold.read(entry);
        }
        for batch in history.chunks(rng.usize(1..10)) {
            store.write(batch, None, false).unwrap();
        }

        let rows = folded_rows(&fold);
        assert_eq!(stored_rows(&store), rows, "seed {seed}");
        assert_eq!(folded_rows(&looked_up(&store, job()).0), rows, "seed {seed}");
        for (state, tasks) in store.tally().unwrap() {
            let expected = rows.iter().filter(|row| row["state"] == state.as_str()).count();
            assert_eq!(tasks, expected as i64, "seed {seed}: {state}");
        }
        let is_whole = fold.size_of_missing_record().is_none_or(|all| fold.size() >= all as usize);
        let finished = number(&store, "SELECT count(*) FROM jobs WHERE finished");
        assert_eq!(finished == 1, fold.is_finished() && is_whole, "seed {seed}");

        store.prune(wire::later(wire::now(), DAY), Duration::ZERO, Duration::ZERO).unwrap();
        let by_job = "SELECT m.name FROM sqlite_schema m, pragma_table_info(m.name) c
            WHERE m.type = 'table' AND c.name = 'job'";
        for (table,) in all::<(String,)>(&store.db, by_job, []).unwrap() {
            assert_eq!(number(&store, &format!("SELECT count(*) FROM {table}")), 0, "{table}");
        }
    }
}

#[test]
fn duplicates_and_garbage_store_nothing_and_print_nothing() {
    for seed in 0..30 {
        let (folder, rng) = (Folder::new(), &mut Rng::with_seed(seed));
        let (mut store, story) = (folder.open(), story(rng));
        store.write(&story, None, true).unwrap();
        let sizes = |store: &Store| {
            ["jobs", "tasks", "messages", "early", "unprinted"]
                .map(|table| number(store, &format!("SELECT count(*) FROM {table}")))
        };
        let (before, mut again) = (sizes(&store), [&story[..], &story].concat());
        let other = JobId::generate();
        for key in [other.to_string(), format!("{other}.web1"), "marker".into(), "é".repeat(40)] {
            for body in ["", "{", r#"{"v":2}"#, r#"{"v":1,"kind":"events"}"#] {
                again.push(entry(key.clone(), body.into()));
            }
        }
        assert_eq!(store.write(&again, None, true).unwrap(), Written::default(), "seed {seed}");
        assert_eq!(sizes(&store), before, "seed {seed}");
    }
}

#[test]
fn a_record_in_parts_comes_together_across_restarts_and_is_looked_up_in_pages() {
    let (folder, items) = (Folder::new(), vec!["\"é".repeat(500); 300]);
    let record = json!({"v": 1, "kind": "record", "job": job(), "at": wire::now(), "target": "p",
        "pool": "p", "items": items, "work": {"action": {"shell": ""}}, "start_within_ms": 1});
    for part in wire::split(job(), &Message::decode(record.to_string().as_bytes()).unwrap()) {
        folder.open().write(&[entry(job().to_string(), part)], None, false).unwrap();
    }
    let store = folder.open();
    let (fold, pages) = looked_up(&store, job());
    assert!(fold.size() == 300 && pages > 1);
    assert_eq!(stored_rows(&store), folded_rows(&fold));
    let cursor = store.pages().unwrap().read(job(), None).unwrap().unwrap().next;
    assert_eq!(store.pages().unwrap().read(job(), cursor).unwrap(), None, "another's cursor");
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
    for (host, bodies, why) in [
        ("", vec![json!({"v": 2, "kind": "submitted"})], "version 2"),
        ("", vec![json!({"v": 1, "kind": "wave"})], "kind"),
        ("", vec![part(1), part(0)], "kind"),
        (".web1", vec![feature], "\"waves\""),
    ] {
        let folder = Folder::new();
        let mut store = folder.open();
        let entry = |body: &Value| entry(format!("{}{host}", job()), body.to_string());
        let entries: Vec<_> = bodies.iter().map(entry).collect();
        let written = store.write(&entries, None, false).unwrap();
        assert_eq!(written, Written { results: 0, unreadable: 1 }, "{why}");
        assert_eq!(store.write(&entries, None, false).unwrap(), Written::default(), "{why}");
        assert_eq!(number(&store, "SELECT count(*) FROM messages"), entries.len() as i64);
        let (fold, _) = looked_up(&store, job());
        assert!(!fold.is_known() && fold.unreadable().unwrap().contains(why), "{fold:?}");
        store.prune(wire::later(wire::now(), DAY), Duration::ZERO, Duration::ZERO).unwrap();
        assert_eq!(number(&store, "SELECT count(*) FROM messages"), 0);
    }
}

#[test]
fn the_private_columns_are_written_as_format_1_has_them() {
    let (old, new) = (Folder::with_the_first_format(), Folder::new());
    let (old, mut new) = (old.open(), new.open());
    for (id,) in all::<(String,)>(&old.db, "SELECT job FROM jobs", []).unwrap() {
        let found = old.pages().unwrap().read(id.parse().unwrap(), None).unwrap().unwrap();
        let entries: Vec<Entry> = found.messages.into_iter().map(Entry::from).collect();
        new.write(&entries, None, false).unwrap();
    }
    for select in [
        "SELECT fold FROM jobs ORDER BY job",
        "SELECT ifnull(fold, '') FROM tasks ORDER BY task",
        "SELECT json_array(host, first, last, journal) FROM spans",
        "SELECT subject || digest FROM heard",
    ] {
        let rows = |store: &Store| all::<(String,)>(&store.db, select, []).unwrap();
        assert_eq!(rows(&new), rows(&old), "{select}");
    }
}

#[test]
fn a_note_that_goes_back_to_an_earlier_value_is_no_duplicate() {
    let note = |value: u8| {
        let note = Note { job: job(), key: "k".into(), value: wire::Json::of(&value) };
        entry(job().to_string(), Message::from(note).encode())
    };
    let folder = Folder::new();
    let mut store = folder.open();
    store.write(&[1, 1, 2, 1].map(note), None, false).unwrap();
    let (fold, _) = looked_up(&store, job());
    let values: Vec<_> = fold.notes().iter().map(|(.., value)| value.as_str()).collect();
    assert_eq!(values, ["1", "2", "1"]);
}

#[test]
fn a_line_waits_until_it_is_written_and_a_corrected_result_gets_another() {
    let folder = Folder::new();
    folder.open().write(&[result("a", 0, "lost")], None, true).unwrap();
    assert_eq!(folder.open().unprinted().unwrap().unwrap().0.len(), 1);
    let mut store = folder.open();
    let successes = [result("a", 0, "succeeded"), result("b", 0, "succeeded")];
    store.write(&successes, None, true).unwrap();
    let (lines, last) = store.unprinted().unwrap().unwrap();
    store.printed(last).unwrap();
    assert_eq!(store.unprinted().unwrap(), None);
    let lines = lines.iter().map(|line| serde_json::from_str::<Value>(line));
    let keys: Vec<_> = lines.map(|line| line.unwrap()["key"].clone()).collect();
    assert_eq!(keys, ["lost", "succeeded"].map(|state| format!("{}/0/{state}", job())));
}

#[test]
fn pruning_waits_longer_for_a_job_that_is_not_finished() {
    let folder = Folder::new();
    let mut store = folder.open();
    let prune = |store: &mut Store, hours: u32| {
        store.prune(wire::later(wire::now(), DAY * hours / 24), DAY, 7 * DAY).unwrap()
    };
    store.write(&[result("a", 0, "running")], None, false).unwrap();
    assert_eq!(prune(&mut store, 25), 0);
    store.write(&[result("a", 0, "failed")], None, false).unwrap();
    assert_eq!((prune(&mut store, 23), prune(&mut store, 25)), (0, 1));
    store.write(&[result("a", 0, "running")], None, false).unwrap();
    assert_eq!(prune(&mut store, 8 * 24 + 1), 1);
}

#[test]
fn a_store_of_format_1_opens_and_takes_more_results() {
    let folder = Folder::with_the_first_format();
    let mut store = folder.open();
    assert_eq!(store.bookmark().unwrap().unwrap().offset, 14);
    assert_eq!(store.write(&[result("web2", 3, "cancelled")], None, false).unwrap().results, 1);
    store.write(&[result("web1", 1, "lost")], None, false).unwrap();
    let rows = stored_rows(&store);
    let states: Vec<_> = rows.iter().map(|row| &row["state"]).collect();
    assert_eq!(states, ["succeeded", "timed_out", "queued", "cancelled", "lost", "skipped"]);
    assert_eq!(rows, folded_rows(&looked_up(&store, job()).0));
}

#[test]
fn a_file_that_is_not_this_collectors_is_refused_untouched() {
    let folder = Folder::with_the_first_format();
    assert!(folder.refusal("other").contains("of the namespace \"hostq\", not of \"other\""));
    let newer = Connection::open(folder.file()).unwrap();
    newer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 2").unwrap();
    // As after a crash, the version is in the write-ahead log alone.
    newer
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    drop(newer);
    assert!(folder.refusal("hostq").contains("it has format 2"));

    let folder = Folder::new();
    Connection::open(folder.file()).unwrap().execute_batch("CREATE TABLE jobs (a)").unwrap();
    assert!(folder.refusal("hostq").contains("not a hostq store"));
    fs::write(folder.file(), "a note to self\n").unwrap();
    assert!(folder.refusal("hostq").contains("not a hostq store"));
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

#[test]
fn a_store_is_private_and_has_one_collector_at_a_time() {
    let folder = Folder::new();
    let mut store = folder.open();
    store.write(&[result("a", 0, "failed")], None, false).unwrap();
    let mode = |file: fs::DirEntry| file.metadata().unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = fs::read_dir(&folder.0).unwrap().flatten().map(mode).collect();
    assert_eq!(modes, [0o600; 3], "the store, its log and the log's index");
    assert!(folder.refusal("hostq").contains("another collector"));
}
