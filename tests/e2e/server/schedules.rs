//! Schedules. Their times are tested with an injected clock, in `server/src/driver/timetable.rs`.

use hostq_tests::{Call, Fleet, eventually};
use serde_json::{Value, json};

use super::{
    add_schedule, driven_fleet, finished, on_both_databases, schedules, start_trusting_workers,
    with_own_key,
};
use crate::shorthand::*;

fn every_second(fleet: &Fleet, words: &str) -> Call {
    fleet.hostq(["schedule", "add", "--cron", "* * * * * *"]).args(words.split(' '))
}

fn run_now(fleet: &Fleet, name: &str) -> String {
    fleet.run(["schedule", "run", name]).success().line()
}

/// The first run that is seen to be as wanted, of the schedule at this place in the list.
fn await_run(fleet: &Fleet, place: usize, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut found = None;
    eventually("there is such a run", || {
        let runs = schedules(fleet)[place]["runs"].take();
        found = runs.as_array().unwrap().iter().find(|run| is_wanted(run)).cloned();
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_schedule_is_replaced_by_name_matches_its_target_anew_and_outlasts_its_server() {
    on_both_databases(|db| {
        let fleet = Fleet::new();
        start_trusting_workers(&fleet, &["web1"]);
        let server = with_own_key(&fleet, db);
        add_schedule(&fleet, "greet web* -- echo old").run().success();
        let added = add_schedule(&fleet, "greet --tz Asia/Tokyo web* -- echo new").run().success();
        assert!(added.stdout.contains("-02-29 00:00:00 JST"), "{added}");
        drop(server);
        let _server = with_own_key(&fleet, db);
        fleet.worker("web2").trust(fleet.path("trusted")).start();

        let job = wait(&fleet, &run_now(&fleet, "greet")).success().json();
        assert_eq!(
            (&job["name"], column(&job, "stdout")),
            (&json!("greet"), json!(["new\n", "new\n"]))
        );
        let run = await_run(&fleet, 0, |run| run["counts"] == json!({"succeeded": 2}));
        assert_eq!(run["job"], job["job"]);
        let [listed] = &schedules(&fleet)[..] else { panic!("not one schedule") };
        assert_has(&listed["next"][2], "-02-28T15:00:00");
        assert!(fleet.run(["schedule", "list"]).success().stdout.contains("2 succeeded"));

        fleet.run(["schedule", "pause", "greet"]).success();
        every_second(&fleet, "greet --start-within 5m web1 -- echo often").run().success();
        assert_eq!(
            (&schedules(&fleet)[0]["paused"], &schedules(&fleet)[0]["next"]),
            (&json!(true), &json!([]))
        );
        fleet.run(["schedule", "resume", "greet"]).success();
        await_run(&fleet, 0, |run| run["counts"] == json!({"succeeded": 1}));
        fleet.run(["schedule", "remove", "greet"]).success();
        assert!(schedules(&fleet).is_empty());
        fleet.run(["schedule", "run", "greet"]).exits(4).says("there is no schedule");
    });
}

#[test]
fn a_bad_schedule_is_refused_with_its_cause_and_a_missing_server_leaves_nothing_behind() {
    let fleet = Fleet::with_workers(&["web1"]);
    for (cron, zone, cause) in [
        ("* * * *", "UTC", "has 4 fields"),
        ("61 * * * *", "UTC", "is not cron"),
        ("0 0 30 2 *", "UTC", "never comes"),
        ("0 0 * * *", "Mars/Olympus", "not a time zone"),
    ] {
        let words = ["schedule", "add", "s", "--cron", cron, "--tz", zone, "web1", "--", "true"];
        fleet.run(words).exits(2).says(cause);
    }
    add_schedule(&fleet, "s localhost -- true").run().exits(2).says("localhost");
    add_schedule(&fleet, "../s web1 -- true").run().exits(2).says("not a schedule's name");
    add_schedule(&fleet, "s web1 -- true").run().exits(5).says("no server is running");
    for options in ["--serial 1", "--unique k", "--start-at 2100-01-01", "--start-after 400d"] {
        let refused = shell(&fleet, &format!("web1 -d {options}"), "true").run();
        assert_eq!(refused.exits(5).says("no server is running").stdout, "");
    }
    let _reader = fleet.serve("store.db", [""; 0]);
    add_schedule(&fleet, "s web1 -- true").run().exits(2).says("only reads");
    assert_eq!((schedules(&fleet).len(), fleet.run(["jobs", "--json"]).json_lines().len()), (0, 0));
}

#[test]
fn overlap_is_judged_host_by_host() {
    let (fleet, server) = driven_fleet(&["web1", "web2"]);
    let add =
        |words| add_schedule(&fleet, words).args(["--shell", GATED, "--cwd"]).arg(fleet.dir());
    add("s all").run().success();
    let first = run_now(&fleet, "s");
    await_states(&fleet, &first, &["running", "running"]);
    fleet.run(["schedule", "run", "s"]).exits(2).says("is not finished").says(&first);

    fleet.write("go.web2", "");
    await_states(&fleet, &first, &["running", "succeeded"]);
    let second = finished(&server, &run_now(&fleet, "s"));
    assert_eq!(column(&second, "state"), json!(["skipped", "succeeded"]));
    assert_has(&second["tasks"][0]["reason"], &first);

    add("s --overlap allow all").run().success();
    await_states(&fleet, &run_now(&fleet, "s"), &["running", "succeeded"]);
}

#[test]
fn an_offline_host_comes_back_to_no_pile_and_a_target_with_no_host_is_recorded() {
    let (fleet, _server) = driven_fleet(&["web1"]);
    fleet.stop_worker("web1");
    let tick = every_second(&fleet, "a --overlap allow web1 --cwd").arg(fleet.dir());
    tick.args(["--shell", "echo $HOSTQ_JOB >>log"]).run().success();
    every_second(&fleet, "b db* -- true").run().success().says("skipped for as long as");
    let old = await_run(&fleet, 0, |run| run["counts"] == json!({"queued": 1}))["job"].take();
    let old = old.as_str().unwrap();
    eventually("its time is over", || status(&fleet, old)["tasks"][0]["overdue"] == true);
    fleet.start_worker("web1");
    await_states(&fleet, old, &["expired"]);
    assert!(!fleet.read("log").contains(old));
    await_run(&fleet, 1, |run| run["reason"].as_str().unwrap().contains("db*"));
}

#[test]
fn after_downtime_one_run_is_made_up_and_the_rest_are_recorded_as_missed() {
    let (fleet, server) = driven_fleet(&["web1"]);
    add_schedule(&fleet, "a --catch-up 1500d web1 -- true").run().success();
    add_schedule(&fleet, "b --catch-up 0 web1 -- true").run().success();
    drop(server);
    let store = rusqlite::Connection::open(fleet.path("store.db")).unwrap();
    let leap_day_of_2000 = 951_782_400_000_i64;
    store.execute("UPDATE schedules SET next_due = ?", [leap_day_of_2000]).unwrap();
    let _server = with_own_key(&fleet, "store.db");

    await_run(&fleet, 0, |run| run["counts"] == json!({"succeeded": 1}));
    let missed = [0, 1].map(|place| await_run(&fleet, place, |run| run["job"].is_null()));
    assert_has(&missed[0]["reason"], "missed");
    assert_has(&missed[0]["due_at"], "2000-02-29");
    assert_eq!(missed[1]["times"], missed[0]["times"].as_u64().unwrap() + 1);
    assert_eq!(fleet.run(["jobs", "--json"]).json_lines().len(), 1);
}

#[test]
fn the_api_adds_pages_runs_and_removes_schedules() {
    let (_fleet, server) = driven_fleet(&["web1"]);
    let spec = |name, cron| json!({"name": name, "cron": cron, "job": {"target": "web1", "module": "ping"}});
    server.post("/api/schedules", spec("a", "0 0 31 4 *")).is(422).says("never comes");
    for name in ["a", "a.b", "b"] {
        server.post("/api/schedules", spec(name, "0 0 29 2 *")).is(200).says("token:op");
    }
    assert_eq!(server.get("/api/schedules?limit=1").is(200).json()["next"], "a");
    let rest = server.get("/api/schedules?after=a").is(200).json();
    assert_eq!((&rest["schedules"][0]["name"], &rest["next"]), (&json!("a.b"), &json!(null)));
    let run = server.post("/api/schedules/b/run", "").is(200).json();
    assert_eq!(finished(&server, run["job"].as_str().unwrap())["tasks"][0]["state"], "succeeded");
    server.post("/api/schedules/b/remove", "").is(200);
    server.post("/api/schedules/b/run", "").is(404);
}
