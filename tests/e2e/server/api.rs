//! What the API's operations do.

use std::collections::HashSet;

use hostq_tests::{Fleet, Server, bearer, eventually};
use serde_json::{Value, json};

use super::{finished, on_both_databases, submit, with_key};
use crate::scene::Held;

fn all_pages(server: &Server, list: &str, query: &str) -> Vec<Value> {
    let (mut rows, mut before) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/api/{list}?{query}{before}")).is(200).json();
        assert!(before.is_empty() || page[list] != json!([]), "an empty last page");
        rows.extend(page[list].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return rows };
        before = format!("&before={next}");
    }
}

#[test]
fn jobs_lists_and_the_feed_are_those_of_the_command_line() {
    on_both_databases(|db| {
        let fleet = Fleet::with_workers(&["web1", "web2"]);
        let server = with_key(&fleet, db);
        let mut jobs = Vec::new();
        for number in 0..4 {
            let spec = json!({"target": "web*", "shell": "echo Nginx; [ $HOSTQ_HOST = web1 ]",
                "name": format!("check-{number}"), "tags": {"odd": (number % 2).to_string()}, "each": ["a", "b"]});
            jobs.push(submit(&server, spec));
            let status = finished(&server, &jobs[number]);
            assert_eq!(status, fleet.run(["status", "--json", &jobs[number]]).json());
            assert_eq!(status["signer"]["user"], "token:op");
        }
        let one = format!("{}/3", jobs[0]);
        assert_eq!(finished(&server, &one), fleet.run(["status", "--json", &one]).json());
        for list in ["jobs", "tasks"] {
            for (query, flags) in [
                ("limit=2", ""),
                ("limit=3&state=failed,lost&tag=odd=1", "--state failed,lost --tag odd=1"),
                ("limit=1&host=web1&since=1h", "--host web1"),
                ("q=NGINX+check+2", "--name check-2"),
                ("q=ngin", "--name none"),
            ] {
                let expected = fleet.hostq([list, "--json"]).args(flags.split_whitespace()).run();
                assert_eq!(
                    all_pages(&server, list, query),
                    expected.json_lines(),
                    "{list} {query}"
                );
            }
        }
        assert_eq!(all_pages(&server, "tasks", &format!("job={}&limit=3", jobs[1])).len(), 4);
        assert_eq!(
            server.get("/api/hosts").json()["hosts"],
            json!(fleet.run(["hosts", "--json"]).json_lines())
        );

        let (mut results, mut after) = (Vec::new(), json!(0));
        while results.len() < 16 {
            let page = server.get(&format!("/api/results?after={after}&limit=5")).is(200).json();
            results.extend(page["results"].as_array().unwrap().clone());
            after = page["next"].clone();
        }
        assert_eq!(results, fleet.run(["collect", "--db", db, "--after-cursor", "0"]).json_lines());
        std::thread::scope(|scope| {
            let waiting =
                scope.spawn(|| server.get(&format!("/api/results?after={after}&wait=80s")));
            let job = submit(&server, json!({"target": "web1", "module": "ping"}));
            assert_eq!(waiting.join().unwrap().json()["results"][0]["job"], job);
        });
        server.get("/api/results?after=1").is(410);
        server.get("/").is(200).says("<strong>8</strong> <span>failed in the last hour");
    });
}

#[test]
fn a_bad_request_is_a_problem_that_names_its_cause() {
    let fleet = Fleet::with_workers(&["web1"]);
    let server = with_key(&fleet, "store.db");
    for (body, status, cause) in [
        (r#"{"target": "web1""#, 400, "not JSON"),
        (r#"["web1"]"#, 400, "not a JSON object"),
        (r#"{"target": "web1", "shel": "x"}"#, 422, "unknown field `shel`"),
        (r#"{"target": "web1", "shell": "x", "timeout": "soon"}"#, 422, "timeout: "),
        (r#"{"target": "wbe1", "shell": "x"}"#, 422, "did you mean"),
        (r#"{"target": "web1,localhost", "shell": "x"}"#, 422, "localhost"),
    ] {
        assert_eq!(server.post("/api/jobs", body).is(status).says(cause).json()["status"], status);
    }
    let misplaced = server.post("/api/jobs", r#"{"secret_env": "hunter2"}"#).is(422);
    assert!(!misplaced.says("secret_env: ").body.contains("hunter2"));
    server.get("/api/jobs?stat=failed").is(400).says("unknown field");
    server.get("/api/jobs?state=faild").is(400).says("did you mean");
    server.get("/api/jobs/123").is(400).says("not a job ID");
    let unknown = fleet.run(["id"]).line();
    server.get(&format!("/api/jobs/{unknown}")).is(404);
    server.get(&format!("/jobs/{unknown}")).is(404).says("<h1>Not Found");
    assert_eq!(server.get("/api/jobs").json()["jobs"], json!([]));
    submit(&server, json!({"target": "web1", "module": "ping"}));
    server.post("/api/jobs", "\u{feff}{\"target\": \"web1\",\r\n\"module\": \"ping\"}\r\n").is(201);
}

#[test]
fn a_repeat_with_one_idempotency_key_runs_nothing_twice_in_a_race_or_after_a_restart() {
    on_both_databases(|db| {
        let fleet = Fleet::new();
        fleet.worker("web1").args(["--pool", "p"]).start();
        let spec = json!({"target": "pool:p", "shell": "echo ran >>runs", "cwd": fleet.dir()});
        let post = |server: &Server, key, spec: &Value| {
            let headers = [("authorization", &*bearer(&server.token)), ("idempotency-key", key)];
            server.send("POST", "/api/jobs", &headers, &spec.to_string())
        };
        let server = with_key(&fleet, db);
        let mut answers: HashSet<String> = std::thread::scope(|scope| {
            let racers: Vec<_> =
                (0..6).map(|_| scope.spawn(|| post(&server, "one", &spec))).collect();
            racers.into_iter().map(|racer| racer.join().unwrap().is(201).body).collect()
        });
        drop(server);
        let server = with_key(&fleet, db);
        answers.insert(post(&server, "one", &spec).is(201).body);
        assert_eq!(answers.len(), 1);
        post(&server, "one", &json!({"target": "web1", "shell": "true"}))
            .is(422)
            .says("another request");
        post(&server, "two", &json!({"target": "wbe1", "shell": "true"})).is(422);
        post(&server, "two", &spec).is(201);
        for job in server.get("/api/jobs").json()["jobs"].as_array().unwrap() {
            finished(&server, job["job"].as_str().unwrap());
        }
        assert_eq!(fleet.read("runs"), "ran\nran\n");
    });
}

#[test]
fn a_repeated_retry_gives_its_first_job_even_if_more_tasks_have_failed_since() {
    let fleet = Fleet::with_workers(&["web1"]);
    let server = with_key(&fleet, "store.db");
    let shell = "while [ $HOSTQ_ITEM = late ] && [ ! -e go ]; do sleep 0.05; done; false";
    let items = ["early", "late"];
    let spec = json!({"target": "web1", "shell": shell, "each": items, "cwd": fleet.dir()});
    let job = submit(&server, spec);
    let early = server.get(&format!("/api/jobs/{job}/0?wait=80s")).is(200).json();
    assert_eq!(early["tasks"][0]["state"], "failed");
    let retry = |body| {
        let headers = [("authorization", &*bearer(&server.token)), ("idempotency-key", "one")];
        server.send("POST", &format!("/api/jobs/{job}/retry"), &headers, body)
    };
    retry(r#"{"tasks": []}"#).is(422).says("tasks is empty");
    let first = retry(r#"{"finished": true}"#).is(201).body;
    fleet.write("go", "");
    finished(&server, &job);
    assert_eq!(retry(r#"{"finished": true}"#).is(201).body, first);
}

#[test]
fn a_cancel_names_its_token_and_a_retry_needs_a_record_that_the_server_trusts() {
    let fleet = Fleet::new();
    fleet.keygen("server");
    let both = fleet.write("both.pub", fleet.read("key.pub") + &fleet.read("server.pub"));
    fleet.worker("web1").trust(both).start();
    fleet.write("people.pub", "");
    let server = fleet.serve("store.db", ["--key", "server", "--trust", "people.pub"]);
    let held = Held::start(&fleet, "web1", &[]);
    let (job, retry) = (&held.job, format!("/api/jobs/{}/retry", held.job));
    server.post(&retry, "").is(409).says("not finished");
    assert_eq!(server.post(&format!("/api/jobs/{job}/0/cancel"), "").is(200).json()["asked"], 1);
    assert_eq!(finished(&server, job)["tasks"][0]["cancelled_by"]["user"], "token:op");

    server.post(&retry, "").is(403).says("trust file");
    fleet.write("people.pub", fleet.read("key.pub"));
    // What the store's own columns say must count for nothing.
    let store = rusqlite::Connection::open(fleet.path("store.db")).unwrap();
    store.execute(r#"UPDATE jobs SET work = '{"action":{"shell":"touch forged"}}'"#, []).unwrap();
    let again = server.post(&retry, "").is(201).json()["job"].as_str().unwrap().to_owned();
    eventually("the real work runs again", || !fleet.read(&format!("{again}.starts")).is_empty());

    let fine = submit(&server, json!({"target": "web1", "module": "ping"}));
    finished(&server, &fine);
    assert_eq!(
        server.post(&format!("/api/jobs/{fine}/retry"), "").is(200).json(),
        json!({"job": null})
    );
}
