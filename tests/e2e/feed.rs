//! The feed's cursors, and the store's migration, on the real binary.

use std::{collections::HashSet, fs};

use hostq_tests::{Fleet, Postgres, Signal, eventually, psql, shared_postgres};
use rusqlite::Connection;
use serde_json::Value;

use crate::collector::follower_of;

const TASKS: usize = 3000;

/// A consumer that is killed each time, after it has dealt with only some of what it was sent.
struct Consumer {
    cursor: u64,
    seen: Vec<String>,
}

impl Consumer {
    fn take(&mut self, stdout: &str, at_most: usize) {
        for line in stdout.split_inclusive('\n').filter(|line| line.ends_with('\n')).take(at_most) {
            let line: Value = serde_json::from_str(line).unwrap();
            assert!(line["cursor"].as_u64().unwrap() > self.cursor, "{line}");
            self.cursor = line["cursor"].as_u64().unwrap();
            self.seen.push(line["item"].as_str().unwrap().into());
        }
    }
}

fn sees_every_result_through_kills(db: &str, mut kill_database: impl FnMut()) {
    let fleet = Fleet::with_workers(&["web1"]);
    let mut consumer = Consumer { cursor: 0, seen: Vec::new() };
    let mut collector = follower_of(&fleet, db, &[]);
    let read =
        |cursor: u64| fleet.hostq(["collect", "--db", db, "--after-cursor", &cursor.to_string()]);
    for round in 0..6 {
        let items: String = (0..TASKS / 6).map(|item| format!("{round}.{item}\n")).collect();
        let mut reading = read(consumer.cursor).arg("--follow").spawn();
        eventually("the consumer is under way", || round == 0 || reading.stdout().contains('\n'));
        fleet
            .hostq(["run", "web1", "-d", "--each", "-", "-m", "ping"])
            .stdin(items)
            .run()
            .success();
        if round % 2 == 1 {
            kill_database();
        }
        eventually("a new result is printed", || {
            assert!(!reading.has_ended());
            reading.stdout().contains(&format!("\"item\":\"{round}.20\""))
        });
        collector.signal(Signal::SIGKILL);
        reading.signal(Signal::SIGKILL);
        collector.wait();
        consumer.take(&reading.wait().stdout, 11);
        collector = follower_of(&fleet, db, &[]);
    }
    eventually("the consumer has caught up", || {
        consumer
            .take(&read(consumer.cursor).run().success().says("only read it").stdout, usize::MAX);
        consumer.seen.len() >= TASKS
    });
    assert_eq!(
        (consumer.seen.len(), HashSet::<_>::from_iter(&consumer.seen).len()),
        (TASKS, TASKS)
    );
    assert_eq!(read(0).run().success().stdout.lines().count(), TASKS);
}

#[test]
fn a_consumer_that_keeps_its_cursor_sees_every_result_through_kills_on_sqlite() {
    sees_every_result_through_kills("results.db", || {});
}

#[test]
fn a_consumer_that_keeps_its_cursor_sees_every_result_through_kills_on_postgresql() {
    let mut postgres = Postgres::start("");
    let db = postgres.new_database();
    sees_every_result_through_kills(&db, || postgres.restart());
    assert_eq!(
        psql(&db, "SELECT state, count(*) FROM tasks GROUP BY 1").unwrap(),
        format!("succeeded|{TASKS}")
    );
    assert_eq!(
        psql(&db, "SELECT 1 FROM messages GROUP BY job, body HAVING count(*) > 1").unwrap(),
        ""
    );
}

#[test]
fn a_consumer_takes_over_a_store_that_has_lost_its_collector() {
    let fleet = Fleet::with_workers(&["web1"]);
    let mut collector = follower_of(&fleet, "results.db", &[]);
    let consumer =
        fleet.hostq(["collect", "--db", "results.db", "--follow", "--after-cursor", "0"]).spawn();
    fleet.run(["run", "web1", "-m", "ping"]).success();
    eventually("the first result is printed", || consumer.stdout().lines().count() == 1);
    collector.signal(Signal::SIGKILL);
    collector.wait();
    fleet.run(["run", "web1", "-m", "ping"]).success();
    eventually("the second result is printed", || consumer.stdout().lines().count() == 2);
}

#[test]
fn a_follower_ends_with_its_reader_though_no_result_comes() {
    let fleet = Fleet::with_workers(&["web1"]);
    let text = r#"set -o pipefail; "$0" collect --db results.db --follow --after-cursor 0 | true"#;
    fleet.command("bash").args(["-c", text]).arg(hostq_tests::hostq_binary()).run().exits(141);
}

#[test]
fn a_pruned_cursor_is_exit_6_and_one_that_the_store_never_gave_is_exit_2() {
    for db in ["results.db".into(), shared_postgres().new_database()] {
        let fleet = Fleet::with_workers(&["web1"]);
        let read = |cursor: &Value| {
            fleet.hostq(["collect", "--db", &db, "--after-cursor", &cursor.to_string()])
        };
        fleet
            .hostq(["run", "web1", "--each", "-", "-m", "ping", "-a", "data=x"])
            .stdin("a\nb")
            .run()
            .success();
        let lines = read(&0.into()).run().success().json_lines();
        assert_eq!(
            (lines.len(), &lines[0]["module"], &lines[0]["args"]["data"]),
            (2, &"ping".into(), &"x".into())
        );
        assert_eq!(read(&lines[0]["cursor"]).run().success().json(), lines[1]);
        eventually("the job is pruned", || {
            read(&lines[0]["cursor"]).args(["--keep", "1ms"]).run().code == 6
        });
        assert_eq!(read(&lines[1]["cursor"]).run().success().stdout, "");
        read(&(u64::MAX / 4).into()).run().exits(2).says("past its last result");
    }
}

#[test]
fn a_kill_in_mid_migration_leaves_format_1_and_the_next_run_migrates_it() {
    let fleet = Fleet::new().in_namespace("migration");
    let path = fleet.write("old.db", include_bytes!("../../store/fixtures/format-1.db"));
    // Enough copies of the fixture's job that the migration spills to the log before it commits.
    let grow = "UPDATE store SET namespace = 'migration';
        CREATE TEMP TABLE ids AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
            SELECT printf('019b5a3c-7e10-7c42-9d5e-%012d', i) AS id FROM n;
        CREATE TEMP TABLE j AS SELECT id, jobs.* FROM ids, jobs WHERE tasks = 6;
        CREATE TEMP TABLE t AS SELECT id, tasks.* FROM ids, tasks;
        UPDATE j SET job = id, name = printf('%.8000c', 'n'); UPDATE t SET job = id;
        ALTER TABLE j DROP id; ALTER TABLE t DROP id;
        INSERT INTO jobs SELECT * FROM j; INSERT INTO tasks SELECT * FROM t";
    Connection::open(&path).unwrap().execute_batch(grow).unwrap();
    let contents = || {
        let db = Connection::open(&path).unwrap();
        let rows = "SELECT (SELECT group_concat(json_array(job, name, tags, work, tasks, updated_at)) FROM jobs)
            || (SELECT group_concat(json_array(job, task, state, stdout, fold)) FROM tasks), user_version
            FROM pragma_user_version";
        db.query_row(rows, [], |row| Ok((row.get::<_, String>(0)?, row.get::<_, i64>(1)?))).unwrap()
    };
    let (before, _) = contents();
    let mut collector = fleet.hostq(["collect", "--db", "old.db"]).spawn();
    while fs::metadata(fleet.path("old.db-wal")).map_or(0, |log| log.len()) < 1 << 20 {
        assert!(!collector.has_ended());
        std::thread::yield_now();
    }
    collector.signal(Signal::SIGKILL);
    collector.wait().exits(128 + 9).says("migrating the store");
    assert!(contents() == (before.clone(), 1));

    let feed = fleet.run(["collect", "--db", "old.db", "--after-cursor", "0"]).success();
    assert_eq!(feed.stdout.lines().count(), 2501 * 4);
    assert!(contents() == (before, 4));
}
