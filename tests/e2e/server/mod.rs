//! `hostq serve`, over HTTP. Its pages are also tested in a browser, in `tests/browser/`.

mod access;
mod api;
mod outages;
mod webhooks;

use hostq_tests::{Fleet, Server, shared_postgres};
use serde_json::Value;

/// A server that signs with the fleet's own key.
fn with_key(fleet: &Fleet, db: &str) -> Server {
    fleet.serve(db, ["--key", "key"])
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
