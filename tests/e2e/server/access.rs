//! Who may do what, and what nobody is shown.

use std::io::{Read, Write};

use hostq_tests::{Fleet, Server, bearer, eventually};
use serde_json::json;

use super::{finished, on_both_databases, submit, with_key};
use crate::scene::Held;

/// Every method and path: the API's from its document, and the pages' from their source.
fn routes(server: &Server, job: &str) -> Vec<(&'static str, String)> {
    let work = json!({"target": "web1", "shell": "echo $S", "secret_env": {"S": "hunter2hunter2"}});
    server.post("/api/schedules", json!({"name": "n", "cron": "0 0 29 2 *", "job": work})).is(200);
    let document = server.get("/api/openapi.json").is(200).json();
    let mut all = vec![("GET", "/api/openapi.json".to_owned())];
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = ["GET", "POST"].into_iter();
        let methods = methods.filter(|method| !operations[method.to_lowercase()].is_null());
        all.extend(methods.map(|method| (method, path.clone())));
    }
    for line in include_str!("../../../server/src/pages/mod.rs").lines() {
        let Some((path, handlers)) =
            line.trim().strip_prefix(".route(\"").and_then(|it| it.split_once('"'))
        else {
            continue;
        };
        let methods = [("GET", "get("), ("POST", "post(")].into_iter();
        all.extend(
            methods.filter(|(_, call)| handlers.contains(call)).map(|it| (it.0, path.into())),
        );
    }
    let values = [
        ("{job}", job),
        ("{task}", "0"),
        ("{stream}", "stdout"),
        ("{host}", "web1"),
        ("{pool}", "p"),
        ("{name}", "n"),
        ("{change}", "pause"),
    ];
    let fill = |path: String| values.iter().fold(path, |path, (name, it)| path.replace(name, it));
    assert!(all.len() > 30, "{all:?}");
    all.into_iter().filter(|(_, path)| path != "/login").map(|(m, path)| (m, fill(path))).collect()
}

fn log_in(server: &Server, token: &str) -> String {
    let reply = server.send("POST", "/login", &[], &format!("token={token}")).is(303);
    let cookie = reply.header("set-cookie");
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    cookie.split(';').next().unwrap().into()
}

#[test]
fn every_route_needs_a_token_and_a_viewer_can_change_nothing() {
    let fleet = Fleet::with_workers(&["web1"]);
    let server = with_key(&fleet, "store.db");
    let job = submit(&server, json!({"target": "web1", "shell": "exit 3"}));
    finished(&server, &job);
    let viewer = fleet.add_token("store.db", "eve", "viewer");
    let (viewers_cookie, cookie) = (log_in(&server, &viewer), log_in(&server, &server.token));
    let (viewer, operator) = (bearer(&viewer), bearer(&server.token));
    for (method, path) in routes(&server, &job) {
        let status = |headers: &[(&str, &str)]| server.open(method, &path, headers, "?").status();
        for headers in [&[][..], &[("authorization", "Bearer x")], &[("cookie", "hostq_session=x")]]
        {
            let refusal = server.send(method, &path, headers, "").is(401);
            assert_eq!(refusal.header("content-type"), "application/problem+json");
            assert!(refusal.header("content-security-policy").starts_with("default-src 'none'"));
        }
        let own_page = ("sec-fetch-site", "same-origin");
        if method == "GET" {
            for who in
                [("authorization", &*viewer), ("cookie", &viewers_cookie), ("cookie", &cookie)]
            {
                assert_eq!(status(&[who]), 200, "{path}");
            }
        } else if path != "/logout" {
            assert_eq!(status(&[("authorization", &viewer)]), 403, "{path}");
            assert_eq!(status(&[("cookie", &viewers_cookie), own_page]), 403, "{path}");
            for from in
                [("sec-fetch-site", "same-site"), ("origin", "http://127.0.0.1:1"), ("x", "y")]
            {
                assert_eq!(status(&[("cookie", &cookie), from]), 403, "{path} {from:?}");
            }
            for who in [&[("authorization", &*operator)][..], &[("cookie", &cookie), own_page]] {
                assert!(![401, 403, 500].contains(&status(who).as_u16()), "{path}");
            }
        }
    }
    server.send("GET", "/no/such/page", &[], "").is(401);
    for open in ["/health", "/login", "/assets/app.js"] {
        server.send("GET", open, &[], "").is(200);
    }
    assert_eq!(fleet.run(["jobs", "--json"]).json_lines().len(), 1);
}

#[test]
fn a_removed_token_loses_its_requests_sessions_and_streams_at_once_and_none_is_stored() {
    on_both_databases(|db| {
        let fleet = Fleet::new();
        let server = fleet.serve(db, [""; 0]);
        let token = fleet.add_token(db, "eve", "viewer");
        fleet.run(["token", "add", "eve", "--role", "viewer", "--db", db]).exits(2).says("already");
        let (cookie, header) = (log_in(&server, &token), bearer(&token));
        let both = [("cookie", &*cookie), ("authorization", &header)];
        let streams = both.map(|who| server.open("GET", "/events", &[who], ""));
        let listed = fleet.run(["token", "list", "--json", "--db", db]).success().json_lines();
        assert_eq!((&listed[0]["name"], &listed[0]["role"]), (&json!("eve"), &json!("viewer")));
        let stored = match db {
            "store.db" => fleet.read(db) + &fleet.read("store.db-wal"),
            _ => hostq_tests::psql(db, "SELECT * FROM tokens, sessions").unwrap(),
        };
        assert!(
            stored.contains("eve")
                && !stored.contains(&token[10..])
                && !stored.contains(&cookie[20..])
        );

        fleet.run(["token", "remove", "eve", "--db", db]).success();
        both.into_iter().for_each(|who| _ = server.send("GET", "/api/jobs", &[who], "").is(401));
        for stream in streams {
            assert!(stream.into_body().read_to_string().unwrap().contains("\nid: "));
        }
        fleet.run(["token", "remove", "eve", "--db", db]).exits(4);
    });
}

#[test]
fn failed_logins_are_limited_and_a_login_leads_only_to_the_servers_own_pages() {
    let fleet = Fleet::new();
    let server = fleet.serve("store.db", [""; 0]);
    let log_in = |token: &str, next: &str| {
        server.send("POST", "/login", &[], &format!("token={token}&next={next}"))
    };
    for (next, expected) in
        [("jobs%3Fq=a", "/jobs?q=a"), ("//a.test", "/"), ("%5Ca.test", "/"), ("%09/a.test", "/")]
    {
        assert_eq!(log_in(&server.token, next).is(303).header("location"), expected);
    }
    let elsewhere = [("sec-fetch-site", "cross-site")];
    server.send("POST", "/login", &elsewhere, &format!("token={}", server.token)).is(403);
    (0..10).for_each(|_| _ = log_in("wrong", "").is(401));
    assert_eq!(log_in(&server.token, "").is(429).header("retry-after"), "60");
    server.get("/api/jobs").is(200);
}

#[test]
fn a_server_takes_no_default_key_says_how_to_make_a_token_and_has_its_file_to_itself() {
    let fleet = Fleet::with_workers(&["web1"]);
    let first = fleet.hostq(["serve", "--listen", "127.0.0.1:0", "--db", "new.db"]).spawn();
    eventually("it says how", || {
        first.stderr().contains("hostq token add NAME --role operator --db new.db")
    });
    fleet
        .run(["serve", "--listen", "127.0.0.1:0", "--db", "new.db"])
        .exits(2)
        .says("another collector");
    drop(first);
    fleet.write("home/.config/hostq/config.toml", format!("key = {:?}", fleet.key()));
    let server = fleet.serve("new.db", [""; 0]);
    server.post("/api/jobs", json!({"target": "web1", "shell": "true"})).is(403).says("only reads");
}

#[test]
fn secrets_and_no_log_output_appear_nowhere() {
    let fleet = Fleet::with_workers(&["web1"]);
    let server = with_key(&fleet, "store.db");
    let spec = json!({"target": "web1", "shell": "echo $S; seq 30000; exit 1", "secret_env": {"S": "hunter2hunter2"}});
    let headers = [("authorization", &*bearer(&server.token)), ("idempotency-key", "k")];
    server.send("POST", "/api/jobs", &headers, &spec.to_string()).is(201);
    let play = "- hosts: web1\n  gather_facts: false\n  tasks:\n  - {shell: echo hunter2hunter2, no_log: true}";
    fleet.hostq(["play"]).arg(fleet.write("play.yml", play)).run().success();
    let jobs = server.get("/api/jobs").json()["jobs"].take();
    assert_eq!(jobs.as_array().unwrap().len(), 3);
    let mut downloads = Vec::new();
    for job in jobs.as_array().unwrap().iter().map(|job| job["job"].as_str().unwrap()) {
        finished(&server, job);
        for (_, path) in routes(&server, job)
            .iter()
            .filter(|(method, path)| *method == "GET" && path != "/events")
        {
            let reply = server.get(path);
            assert!(!reply.body.contains("hunter2"), "{path}: {reply:?}");
            downloads.extend(path.ends_with("/stdout").then_some(reply.status));
        }
    }
    assert_eq!(downloads, [403, 403, 200]);
    assert!(
        !(fleet.read("store.db") + &fleet.read("store.db-wal") + &server.process.stderr())
            .contains("hunter2")
    );
}

#[test]
fn past_a_limit_the_answer_comes_at_once_and_names_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    let server = with_key(&fleet, "store.db");
    server.get("/api/tasks?limit=1001").is(400).says("from 1 to 1000");
    server.get("/api/results?wait=1h").is(400).says("5m");
    let mut socket = std::net::TcpStream::connect(&server.url["http://".len()..]).unwrap();
    let token = bearer(&server.token);
    let head = format!("POST /api/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\n");
    write!(socket, "{head}Content-Length: 99999999999\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("16777216 bytes"), "{answer}");

    let held = Held::start(&fleet, "web1", &[]);
    let streams: Vec<_> =
        (0..500).map(|_| server.open("GET", "/events", &[("authorization", &token)], "")).collect();
    server.get(&format!("/api/jobs/{}?wait=1m", held.job)).is(429).says("500 live streams");
    server.get("/jobs").is(200);
    drop(streams);
    eventually("places are free", || {
        server.get(&format!("/api/jobs/{}?wait=1ms", held.job)).status == 200
    });
}

#[test]
fn it_serves_tls_and_under_a_prefix() {
    let fleet = Fleet::new();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t \
        -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem";
    fleet.command("sh").args(["-c", make]).run().success();
    fleet.write("windows.pem", format!("\u{feff}{}", fleet.read("tls.pem").replace('\n', "\r\n")));
    fleet
        .run(["serve", "--db", "x", "--tls-cert", "tls.pem"])
        .exits(2)
        .says("no unencrypted private key");
    let tls = [
        "--tls-cert",
        "windows.pem",
        "--tls-key",
        "tls.key",
        "--public-url",
        "https://ops.test/hq",
    ];
    let server = fleet.serve("store.db", tls);
    let curl = |path: &str| {
        let call = fleet.command("curl").args(["-si", "--cacert", "tls.pem", "-H"]);
        call.arg(format!("Authorization: Bearer {}", server.token))
            .arg(format!("{}{path}", server.url))
            .run()
            .success()
            .stdout
    };
    for path in ["/hq/jobs", "/jobs", "/hq", "/hq?period=7d"] {
        assert!(curl(path).contains(r#"<base href="/hq/">"#), "{path}");
    }
    let login = curl(&format!("/hq/login?token={}", server.token));
    assert!(login.contains("location: /hq/\r") && login.contains("Secure; Path=/hq;"), "{login}");
    assert!(curl("/hq/api/openapi.json").contains(r#""url": "/hq""#));
}
