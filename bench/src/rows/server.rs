//! The server: its pages as the store grows, what open pages cost the collector, and its submits.

use std::{
    io::{BufRead, BufReader, Read, Write},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use hostq_producer::Job;
use hostq_tests::{Port, Postgres, Server, bearer, eventually, unique_name};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::store::{History, TASKS_IN_A_JOB, fill};
use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const FILTERS: [&str; 6] =
    ["", "state=rejected", "host=rare", "tag=team=rare", "q=missing", "since=1d"];
const OPEN_PAGES: usize = 100;
const SUBMITS: usize = 10_000;
const SUBMITTERS: usize = 64;

/// Every page and list, with `JOB` in the place of a job's ID.
fn addresses() -> Vec<String> {
    let lists = ["/jobs", "/tasks", "/api/jobs", "/api/tasks"].into_iter();
    let lists = lists.flat_map(|list| FILTERS.map(|filter| format!("{list}?limit=20&{filter}")));
    let others = "/ /?period=7d /jobs/JOB /jobs/JOB/0 /hosts /hosts/host /pools /run /webhooks /schedules \
        /api/jobs/JOB /api/results?limit=20 /api/hosts /api/pools /api/schedules";
    lists.chain(others.split_whitespace().map(String::from)).collect()
}

fn oldest_job(server: &Server) -> Result<String> {
    let first = server.get("/api/results?limit=1&wait=1m").is(200).json();
    Ok(first["results"][0]["job"].as_str().context("no result is stored")?.into())
}

/// The page or list that a large store slows the most. The stores have been filled.
pub fn slowest_page(histories: &[History; 2], stores: &[String; 2], database: &str) -> Result<Row> {
    let servers = [0, 1].map(|at| histories[at].rig.serve(&stores[at], ["--key", "key"]));
    let jobs = [oldest_job(&servers[0])?, oldest_job(&servers[1])?];
    let mut rows = Vec::new();
    for address in addresses() {
        let time = |at: usize| {
            let (address, began) = (address.replace("JOB", &jobs[at]), Instant::now());
            servers[at].get(&address).is(200);
            Ok(began.elapsed().as_secs_f64() * 1000.0)
        };
        let [small, large] = in_turns(21, [&mut || time(0), &mut || time(1)])?;
        let work = format!("the worst page or list of 1,000,000 tasks in {database}, `{address}`");
        rows.push(
            Row::new(work, "ms", large, Target::AtMost(2.0))
                .against(Series::new("1,000 tasks", small)),
        );
    }
    let ratio = |row: &Row| row.ratio().unwrap_or(0.0);
    rows.into_iter().max_by(|a, b| ratio(a).total_cmp(&ratio(b))).context("there is no page")
}

pub fn measure() -> Result<Vec<Row>> {
    let (history, postgres) = (fill(30_000)?, Postgres::start(""));
    let mut rows = Vec::new();
    for database in ["SQLite", "PostgreSQL"] {
        let store = || if database == "SQLite" { unique_name() } else { postgres.new_database() };
        let rate = |pages| collecting_rate(&history, &store(), pages);
        let [alone, watched] = in_turns(3, [&mut || rate(0), &mut || rate(OPEN_PAGES)])?;
        let work =
            format!("the server's collector, into {database}, with {OPEN_PAGES} live pages open");
        rows.push(
            Row::new(work, "tasks/s", watched, Target::AtLeast(0.9))
                .against(Series::new("none", alone)),
        );
    }
    drop((history, postgres));
    rows.push(submits()?);
    Ok(rows)
}

/// The rate over the last four fifths of the history, while `pages` do what the pages' script does.
fn collecting_rate(history: &History, store: &str, pages: usize) -> Result<f64> {
    let port = Port::claim()?;
    let metrics = format!("127.0.0.1:{}", port.number());
    let server = history.rig.serve(store, ["--metrics", &metrics]);
    let (job, token) = (oldest_job(&server)?, bearer(&server.token));
    let (is_over, refreshes) = (AtomicBool::new(false), AtomicUsize::new(0));
    let keep_open = |page: &str| {
        let headers = [("authorization", &*token), ("hostq-refresh", "yes")];
        let events = BufReader::new(
            server.open("GET", "/events", &headers[..1], "").into_body().into_reader(),
        );
        for _ in events.lines().map_while(Result::ok).filter(|line| line.starts_with("data:")) {
            if is_over.load(Relaxed) {
                break;
            }
            server.send("GET", &page.replace("JOB", &job), &headers, "").is(200);
            refreshes.fetch_add(1, Relaxed);
        }
    };
    let stored_at_least = |results: usize| loop {
        let (mut socket, mut text) = (std::net::TcpStream::connect(&metrics)?, String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut text)?;
        let line =
            text.lines().find_map(|line| line.strip_prefix("hostq_collector_results_total "));
        match line.context("no count of results")?.parse::<usize>()? {
            stored if stored >= results => break anyhow::Ok((stored, Instant::now())),
            _ => thread::sleep(Duration::from_millis(20)),
        }
    };
    thread::scope(|scope| {
        for page in ["/", "/jobs", "/tasks", "/jobs/JOB", "/jobs/JOB/0", "/hosts"]
            .iter()
            .cycle()
            .take(pages)
        {
            scope.spawn(|| keep_open(page));
        }
        let all = history.jobs * TASKS_IN_A_JOB;
        let ends = stored_at_least(all / 5).and_then(|first| Ok((first, stored_at_least(all)?)));
        is_over.store(true, Relaxed);
        let ((first, began), (last, ended)) = ends?;
        ensure!(pages == 0 || refreshes.load(Relaxed) > 0, "no page was refreshed");
        Ok((last - first) as f64 / (ended - began).as_secs_f64())
    })
}

fn submits() -> Result<Row> {
    let (rig, runtime) = (Rig::with_workers(&[]), tokio::runtime::Runtime::new()?);
    let (server, client) = (rig.serve("store", ["--key", "key"]), runtime.block_on(rig.client())?);
    runtime.block_on(client.create_pool("idle"))?;
    let rate = |submit_all: &dyn Fn() -> Result<()>| {
        let began = Instant::now();
        submit_all()?;
        let rate = SUBMITS as f64 / began.elapsed().as_secs_f64();
        let last = runtime.block_on(client.submit(Job::module("pool:idle", "ping", ())))?;
        eventually("all are stored", || server.get(&format!("/jobs/{last}")).status == 200);
        Ok(rate)
    };
    let by_client = || {
        let submits =
            stream::iter(0..SUBMITS).map(|_| client.submit(Job::module("pool:idle", "ping", ())));
        Ok(runtime.block_on(submits.buffer_unordered(SUBMITTERS).try_for_each(async |_| Ok(())))?)
    };
    let by_http = || {
        let sent = AtomicUsize::new(0);
        runtime
            .block_on(try_join_all((0..SUBMITTERS).map(|_| keep_posting(&server, &sent))))
            .map(drop)
    };
    let [posted, submitted] = in_turns(3, [&mut || rate(&by_http), &mut || rate(&by_client)])?;
    let work = format!("`POST /api/jobs`, {SUBMITTERS} at a time");
    Ok(Row::new(work, "jobs/s", posted, Target::AtLeast(0.7))
        .against(Series::new("`Client::submit`", submitted)))
}

/// It speaks HTTP by hand, since it shares two cores with the server that it measures.
async fn keep_posting(server: &Server, sent: &AtomicUsize) -> Result<()> {
    let body = r#"{"target": "pool:idle", "module": "ping"}"#;
    let (token, length) = (bearer(&server.token), body.len());
    let request = format!(
        "POST /api/jobs HTTP/1.1\r\nHost: x\r\nAuthorization: {token}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await?;
    let mut answer = Vec::with_capacity(2048);
    while sent.fetch_add(1, Relaxed) < SUBMITS {
        socket.write_all(request.as_bytes()).await?;
        answer.clear();
        while !answer.ends_with(b"}\n") {
            ensure!(socket.read_buf(&mut answer).await? > 0, "the server hung up");
        }
        ensure!(answer.starts_with(b"HTTP/1.1 201"), "{}", String::from_utf8_lossy(&answer));
    }
    Ok(())
}
