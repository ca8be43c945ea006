//! `hostq serve`, over HTTP. Its pages are also tested in a browser, in `tests/browser/`.

mod access;
mod api;
mod chaos;
mod dependencies;
mod outages;
mod rollouts;
mod schedules;
mod trust;
mod webhooks;

use hostq_tests::{Call, Fleet, Server, shared_postgres};
use serde_json::Value;

/// A server that signs with the fleet's own key.
fn with_key(fleet: &Fleet, db: &str) -> Server {
    fleet.serve(db, ["--key", "key"])
}

/// Workers whose trust file, `trusted`, has the fleet's key and the key `server`.
pub fn start_trusting_workers(fleet: &Fleet, names: &[&str]) {
    fleet.keygen("server");
    let trusted = fleet.write("trusted", fleet.read("key.pub") + &fleet.read("server.pub"));
    for name in names {
        fleet.worker(name).trust(&trusted).args(["--concurrency", "16", "--pool", "p"]).start();
    }
}

/// A server with the key `server`, which works for the fleet's key.
pub fn with_own_key(fleet: &Fleet, db: &str) -> Server {
    fleet.serve(db, ["--key", "server", "--trust", "key.pub"])
}

pub fn driven_fleet(workers: &[&str]) -> (Fleet, Server) {
    let fleet = Fleet::new();
    start_trusting_workers(&fleet, workers);
    let server = with_own_key(&fleet, "store.db");
    (fleet, server)
}

/// `hostq schedule add`, for a day that comes once in four years. `words` begins with the name.
fn add_schedule(fleet: &Fleet, words: &str) -> Call {
    fleet.hostq(["schedule", "add", "--cron", "0 0 29 2 *"]).args(words.split(' '))
}

fn schedules(fleet: &Fleet) -> Vec<Value> {
    fleet.run(["schedule", "list", "--json"]).success().json_lines()
}

pub fn on_both_databases(test: impl Fn(&str)) {
    test("store.db");
    test(&shared_postgres().new_database());
}

#[track_caller]
fn submit(server: &Server, spec: Value) -> String {
    server.post("/api/jobs", spec).is(201).json()["job"].as_str().unwrap().into()
}

#[track_caller]
fn finished(server: &Server, job: &str) -> Value {
    let status = server.get(&format!("/api/jobs/{job}?wait=80s")).is(200).json();
    assert_eq!(status["finished"], true, "{status}");
    status
}
