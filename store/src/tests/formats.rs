//! Stores of earlier formats, and what is not a store at all.

use std::{fs, os::unix::fs::PermissionsExt};

use hostq_shared::{listing::Filter, wire::Listed};
use hostq_tests::psql;
use rusqlite::{Connection, config::DbConfig, types};

use super::{folding::assert_columns, lists::listed, *};

const FORMAT_1: &[u8] = include_bytes!("../../fixtures/format-1.db");
const FORMAT_2: &[u8] = include_bytes!("../../fixtures/format-2.db");
const FORMAT_3: &[u8] = include_bytes!("../../fixtures/format-3.db");

fn file_of(bytes: &[u8]) -> Place {
    let place = Place::file();
    fs::write(place.path(), bytes).unwrap();
    place
}

fn documented_rows(place: &Place) -> Vec<Vec<types::Value>> {
    let db = Connection::open(place.path()).unwrap();
    let rows = |table| {
        let mut select = db.prepare(&format!("SELECT * FROM {table} ORDER BY 1, 2")).unwrap();
        // `fold` is the last column, and the collector's own.
        let width = select.column_count() - usize::from(table != "gaps");
        let rows = select.query_map([], |row| (0..width).map(|at| row.get(at)).collect());
        rows.unwrap().map(Result::unwrap).collect::<Vec<_>>()
    };
    ["jobs", "tasks", "gaps"].into_iter().flat_map(rows).collect()
}

/// Why the store is refused, which must leave every byte of a file as it was.
fn refusal(place: &Place, namespace: &str) -> String {
    let before = fs::read(place.path()).ok();
    let refused = place.try_open(namespace, Duration::ZERO).err().unwrap();
    assert!(fs::read(place.path()).ok() == before);
    refused.to_string()
}

#[test]
fn a_store_of_each_format_opens_with_every_row_as_it_was_and_takes_more_results() {
    for fixture in [FORMAT_1, FORMAT_2, FORMAT_3] {
        let place = file_of(fixture);
        let before = documented_rows(&place);
        drop(place.open());
        assert!(before.len() >= 7 && documented_rows(&place) == before);

        let (mut store, mut reader) = (place.open(), place.reader());
        assert_eq!(store.bookmark().unwrap().unwrap().offset, 14);
        assert_eq!(store.write(&[result("web2", 3, "cancelled")], None, false).unwrap().results, 1);
        store.write(&[result("web1", 1, "lost")], None, false).unwrap();
        let rows = folded_rows(&looked_up(&mut reader, job()).0);
        let states: Vec<_> = rows.iter().map(|row| &row["state"]).collect();
        assert_eq!(states, ["succeeded", "timed_out", "queued", "cancelled", "lost", "skipped"]);
        assert_columns(&mut store, &rows, "");
        let (host, tags) = ("web2".parse().ok(), vec![("team".into(), "web".into())]);
        for (filter, expected) in [
            (Filter { host, ..Filter::default() }, &rows[2..4]),
            (Filter { tags, ..Filter::default() }, &rows),
            (
                Filter { states: vec![hostq_shared::State::TimedOut], ..Filter::default() },
                &rows[1..2],
            ),
        ] {
            assert_eq!(listed(&mut reader, Listed::Tasks, &filter, 100), expected);
        }
        let feed = lines(&mut reader, Feed::after(0)).unwrap();
        assert_eq!(feed.iter().map(|line| &line["task"]).collect::<Vec<_>>(), [0, 1, 5, 4, 3]);
    }
}

#[test]
fn a_migrated_store_equals_one_that_read_the_same_messages() {
    let (old, new) = (file_of(FORMAT_1), Place::file());
    let (mut reader, mut old, mut new) = (old.reader(), old.open(), new.open());
    for id in select(&mut old, "SELECT job FROM jobs") {
        let job = id[0].as_str().unwrap().parse().unwrap();
        let lookup =
            Lookup { job, reply: Default::default(), page: None, task: None, at_once: false };
        let messages = reader.look_up(&lookup).unwrap().unwrap().messages;
        new.write(&messages.into_iter().map(Entry::from).collect::<Vec<_>>(), None, false).unwrap();
    }
    for sql in [
        "SELECT fold FROM jobs ORDER BY job",
        "SELECT * FROM tasks ORDER BY job, task",
        "SELECT * FROM spans",
        "SELECT * FROM heard",
        "SELECT job, work_bytes, summary FROM summaries ORDER BY job",
        "SELECT * FROM terms",
    ] {
        assert_eq!(select(&mut new, sql), select(&mut old, sql), "{sql}");
    }
}

#[test]
fn lines_that_format_1_had_not_printed_still_wait_even_if_their_job_was_pruned() {
    let place = file_of(FORMAT_1);
    let line = |job: JobId, task: u32, state: &str| {
        json!({"key": format!("{job}/{task}/{state}"), "job": job, "name": "greet", "tags": {}, "task": task,
            "state": state, "stdout": "kept", "stderr": "", "truncated": false, "attempts": 1,
            "errors": [], "overdue": false})
    };
    let waiting = [line(job(), 4, "lost"), line(JobId::generate(), 0, "succeeded")];
    let db = Connection::open(place.path()).unwrap();
    db.execute("DELETE FROM unprinted", []).unwrap();
    for line in &waiting {
        db.execute("INSERT INTO unprinted (line) VALUES (?)", [line.to_string()]).unwrap();
    }
    drop(db);
    let (mut store, mut reader) = (place.open(), place.reader());
    let gist = |line: &Value| json!([line["key"], line["name"], line["stdout"]]);
    let printed = lines(&mut reader, store.unprinted().unwrap()).unwrap();
    assert_eq!(printed.iter().map(gist).collect::<Vec<_>>(), waiting.each_ref().map(gist));
    assert_eq!(lines(&mut reader, Feed::after(0)).unwrap().len(), 5, "no result is there twice");
}

#[test]
fn a_file_that_is_not_this_collectors_is_refused_untouched() {
    let place = file_of(FORMAT_1);
    assert!(refusal(&place, "other").contains("of the namespace \"hostq\", not of \"other\""));
    let newer = Connection::open(place.path()).unwrap();
    newer.execute_batch("PRAGMA journal_mode = WAL; PRAGMA user_version = 5").unwrap();
    // As after a crash, the version is in the write-ahead log alone.
    newer.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    drop(newer);
    assert!(refusal(&place, "hostq").contains("it has format 5"));

    let place = Place::file();
    Connection::open(place.path()).unwrap().execute_batch("CREATE TABLE jobs (a)").unwrap();
    assert!(refusal(&place, "hostq").contains("not a hostq store"));
    fs::write(place.path(), "a note to self\n").unwrap();
    assert!(refusal(&place, "hostq").contains("not a hostq store"));
    assert_eq!(fs::read_dir(&place.1).unwrap().count(), 1);
}

#[test]
fn a_database_that_is_not_this_collectors_is_refused_untouched() {
    let url = hostq_tests::shared_postgres().new_database();
    let place = |url: &str| Place(Location::parse(url.as_ref()).unwrap(), TempDir::new().unwrap());
    psql(&url, "CREATE TABLE tasks (mine text); CREATE SCHEMA own").unwrap();
    assert!(refusal(&place(&url), "hostq").contains("not a hostq store"));
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(psql(&url, tables).unwrap(), "1");

    let in_a_schema = place(&format!("{url}?options=-csearch_path%3Down"));
    let _writer = in_a_schema.open();
    assert!(refusal(&in_a_schema, "other").contains("not of \"other\""));
    psql(&url, "UPDATE own.store SET format = 5").unwrap();
    assert!(refusal(&in_a_schema, "hostq").contains("it has format 5"));
}

#[test]
fn a_store_has_one_writer_at_a_time_and_a_file_is_private() {
    let places = Place::both();
    let writers = places.each_ref().map(|place| {
        let mut store = place.open();
        store.write(&[result("a", 0, "failed")], None, false).unwrap();
        assert!(matches!(place.try_open("hostq", Duration::ZERO), Err(StoreError::InUse)));
        store
    });
    let mode = |file: fs::DirEntry| file.metadata().unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = fs::read_dir(&places[0].1).unwrap().flatten().map(mode).collect();
    assert_eq!(modes, [0o600; 3], "the store, its log and the log's index");
    drop(writers);
}
