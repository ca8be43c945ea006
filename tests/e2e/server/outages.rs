//! A server whose broker or database is away.

use hostq_tests::{Fleet, Relay, eventually, shared_broker, shared_postgres};
use serde_json::json;

use super::{finished, submit, with_key};

#[test]
fn pages_say_what_is_away_show_what_they_can_and_come_back() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (to_broker, to_database) =
        (Relay::to(shared_broker().port()), Relay::to(shared_postgres().port()));
    let db = shared_postgres().new_database();
    let db = db
        .replace(&format!(":{}/", shared_postgres().port()), &format!(":{}/", to_database.port()));
    fleet.set_url(&shared_broker().url_at(to_broker.port()));
    let server = with_key(&fleet, &db);
    let spec = json!({"target": "web1", "shell": "echo kept"});
    let job = submit(&server, spec.clone());
    eventually("it is stored", || server.get(&format!("/jobs/{job}")).body.contains("1 succeeded"));

    to_broker.cut();
    eventually("the overview says so", || {
        server.get("/").is(200).body.contains("The broker is away")
    });
    server.get(&format!("/jobs/{job}/0")).is(200).says("The broker is away").says("kept\n");
    server.get("/hosts").is(503).says("The broker is away");
    assert!(finished(&server, &job)["note"].as_str().unwrap().contains("may not be the latest"));
    server.get("/api/jobs").is(200).says(&job);
    server.post("/api/jobs", &spec).is(503);
    to_broker.heal();

    to_database.cut();
    server.get("/jobs").is(503).says("the database is away").says("data-live");
    assert!(!server.get("/api/jobs").is(503).body.contains("postgres://"));
    to_database.heal();
    eventually("all is back", || server.get("/hosts").status == 200);
    finished(&server, &submit(&server, spec));
}

#[test]
fn a_server_that_stands_by_serves_too_and_says_when_the_data_is_behind() {
    let (fleet, db) = (Fleet::with_workers(&["web1"]), shared_postgres().new_database());
    let mut first = with_key(&fleet, &db);
    submit(&first, json!({"target": "web1", "module": "ping"}));
    eventually("the first collects", || first.get("/api/jobs").body.contains("succeeded"));
    let second = with_key(&fleet, &db);
    first.process.signal(hostq_tests::Signal::SIGSTOP);
    let job = submit(&second, json!({"target": "web1", "module": "ping"}));
    second.get(&format!("/jobs/{job}")).is(503).says("The data is behind");
    drop(first);
    eventually("the second has taken over", || {
        let page = second.get(&format!("/jobs/{job}")).body;
        page.contains("1 succeeded") && !page.contains("is behind")
    });
}
