//! Webhooks, against endpoints that take, refuse or never answer.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
};

use hostq_tests::{Fleet, eventually};
use serde_json::{Value, json};

use super::{finished, on_both_databases, submit, with_key};

const KEY: &str = "twenty-four bytes or so.";
const SECRET: &str = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb3Igc28u";

/// A request's headers, with its `body` and the `status` that it got.
type Post = HashMap<String, String>;

struct Endpoint {
    url: String,
    status: Arc<AtomicU16>,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Endpoint {
    fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/private-path", listener.local_addr().unwrap());
        let endpoint = Self { url, status: Arc::new(status.into()), posts: Arc::default() };
        let (status, posts) = (endpoint.status.clone(), endpoint.posts.clone());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten().map(BufReader::new) {
                let lines =
                    socket.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let pair = |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into()));
                let mut post: Post = lines.filter_map(pair).collect();
                let Some(length) = post.get("content-length") else { continue };
                let (mut body, status) = (vec![0; length.parse().unwrap()], status.load(SeqCst));
                if socket.read_exact(&mut body).is_ok() {
                    post.insert("body".into(), String::from_utf8(body).unwrap());
                    post.insert("status".into(), status.to_string());
                    posts.lock().unwrap().push(post);
                    let _ = write!(
                        socket.get_mut(),
                        "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n"
                    );
                }
            }
        });
        endpoint
    }

    /// Waits for this many different deliveries to have got `status`.
    fn await_posts(&self, count: usize, status: &str) -> Vec<Post> {
        let distinct = || {
            let (mut posts, mut seen) = (self.posts.lock().unwrap().clone(), HashSet::new());
            posts
                .retain(|post| post["status"] == status && seen.insert(post["webhook-id"].clone()));
            posts
        };
        eventually("the deliveries have come", || distinct().len() >= count);
        distinct()
    }
}

fn table(name: &str, url: &str, more: &str) -> String {
    format!("[[server.webhook]]\nname = '{name}'\nurl = '{url}'\nsecret = '{SECRET}'\n{more}\n")
}

fn body(post: &Post) -> Value {
    serde_json::from_str(&post["body"]).unwrap()
}

#[test]
fn each_webhook_gets_what_it_asks_for_signed_whatever_the_others_do() {
    on_both_databases(|db| {
        let fleet = Fleet::with_workers(&["web1"]);
        let [jobs, tasks, chat, late] = [200, 204, 200, 500].map(Endpoint::answering);
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let tables = [
            table("silent", &format!("http://{}", silent.local_addr().unwrap()), "on = 'task'"),
            table("jobs", &jobs.url, ""),
            table("tasks", &tasks.url, "on = 'task'\ntags = {team = 'web'}"),
            table("chat", &chat.url, "format = 'text'\nstates = ['failed']"),
            table("late", &late.url, "job_name = 'many'"),
        ];
        fleet.write("home/.config/hostq/config.toml", tables.concat());
        let server = with_key(&fleet, db);
        let items = Vec::from_iter((0..300).map(|item| item.to_string()));
        let many = json!({"target": "web1", "module": "ping", "name": "many", "tags": {"team": "web"}, "each": items});
        let many = submit(&server, many);
        let failed =
            submit(&server, json!({"target": "web1", "shell": "false", "name": "<!channel>\n`x`"}));
        finished(&server, &many);

        let posts = jobs.await_posts(2, "200");
        for post in &posts {
            let signed =
                format!("{}.{}.{}", post["webhook-id"], post["webhook-timestamp"], post["body"]);
            let sign = r#"openssl dgst -sha256 -binary -hmac "$0" | openssl base64"#;
            let expected = fleet.command("sh").args(["-c", sign, KEY]).stdin(signed).run().line();
            assert_eq!(post["webhook-signature"], format!("v1,{expected}"));
            assert_eq!(
                (&body(post)["type"], &body(post)["data"]["finished"]),
                (&json!("job.finished"), &json!(true))
            );
        }
        let of_tasks = tasks.await_posts(300, "204");
        assert!(
            of_tasks.len() == 300 && of_tasks.iter().all(|post| body(post)["data"]["job"] == many)
        );
        let line = format!(
            "`&lt;!channel&gt; 'x'` failed on `web1` (1 failed): {}/jobs/{failed}",
            server.url
        );
        assert_eq!(
            Vec::from_iter(chat.await_posts(1, "200").iter().map(body)),
            [json!({"text": line})]
        );

        let refused = late.await_posts(1, "500");
        eventually("the page shows it", || {
            server.get("/webhooks").body.contains("500 Internal Server Error")
        });
        assert!(!server.get("/webhooks").says("delivered").body.contains("private-path"));
        drop(server);
        late.status.store(200, SeqCst);
        let _server = with_key(&fleet, db);
        let taken = late.await_posts(1, "200");
        assert_eq!(
            (&taken[0]["webhook-id"], &taken[0]["body"]),
            (&refused[0]["webhook-id"], &refused[0]["body"])
        );
        assert_eq!(jobs.await_posts(2, "200").len(), 2);
    });
}

#[test]
fn events_that_an_endpoint_refuses_do_not_keep_later_ones_from_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    let endpoint = Endpoint::answering(400);
    fleet.write("home/.config/hostq/config.toml", table("tasks", &endpoint.url, "on = 'task'"));
    let server = with_key(&fleet, "store.db");
    let items = Vec::from_iter((0..150).map(|item| item.to_string()));
    submit(&server, json!({"target": "web1", "module": "ping", "each": items}));
    eventually("every event has been tried", || {
        let ids = endpoint.await_posts(1, "400").into_iter().map(|post| post["webhook-id"].clone());
        std::collections::HashSet::<String>::from_iter(ids).len() == 150
    });
}

#[test]
fn a_webhook_that_cannot_work_stops_the_start() {
    let fleet = Fleet::new();
    let good = table("a", "http://127.0.0.1:1", "");
    for (config, cause) in [
        (good.repeat(2), "the same name"),
        (good.replace(SECRET, "hunter2"), "24 or more bytes"),
        (good.replace("http:", "ftp:"), "its url"),
        (good.clone() + "states = ['running']", "nothing ends in"),
        (good.clone() + "state = ['failed']", "did you mean \"states\""),
    ] {
        let call =
            fleet.hostq(["serve", "--db", "x", "--config"]).arg(fleet.write("c.toml", config));
        call.run().exits(2).says(cause);
    }
}
