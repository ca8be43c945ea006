//! How questions about past work hold up as the store grows, on each database.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hostq_producer::{Job, JobId, Timestamp};
use hostq_tests::{Postgres, eventually_within};

use super::{growth::collect, server::slowest_page};
use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

pub const TASKS_IN_A_JOB: usize = 10;
/// Most filters match only some of these, which are the oldest in either store.
const FIRST_JOBS: usize = 100;
const ALL_JOBS: usize = 100_000;
const ROUNDS: usize = 9;
const FILTERS: [&str; 11] = [
    "",
    "--state succeeded",
    "--state rejected",
    "--host host",
    "--host rare",
    "--pool rare",
    "--module missing",
    "--name rare",
    "--tag team=rare",
    "--since 1d",
    "--until THEN",
];

/// A fleet whose history has some number of jobs.
pub struct History {
    pub rig: Rig,
    pub jobs: usize,
    after_the_first: Timestamp,
    tasks_a_second: f64,
}

fn job(number: usize) -> Job {
    let ping = |target| Job::module(target, "ping", ());
    let job = match number % 4 {
        _ if number >= FIRST_JOBS => ping("host"),
        0 => ping("rare").name("rare").tag("team", "rare"),
        1 => ping("pool:rare"),
        2 => Job::module("rare", "missing", ()),
        _ => ping("host"),
    };
    job.each((0..TASKS_IN_A_JOB).map(|item| item.to_string()))
}

#[tokio::main]
pub async fn fill(jobs: usize) -> Result<History> {
    let rig = Rig::with_workers(&["host"]);
    rig.worker("rare").args(["--pool", "rare"]).start();
    let client = rig.client().await?;
    let run = |numbers: std::ops::Range<usize>| {
        let runs = stream::iter(numbers).map(|number| client.run(job(number)));
        runs.buffer_unordered(500).try_for_each(async |_| Ok(()))
    };
    run(0..FIRST_JOBS).await?;
    let (after_the_first, began) = (Timestamp::now(), Instant::now());
    run(FIRST_JOBS..jobs).await?;
    let tasks_a_second =
        ((jobs - FIRST_JOBS) * TASKS_IN_A_JOB) as f64 / began.elapsed().as_secs_f64();
    client.close().await;
    Ok(History { rig, jobs, after_the_first, tasks_a_second })
}

impl History {
    fn first_page(&self, verb: &str, filter: &str) -> Result<f64> {
        let filter = filter.replace("THEN", &self.after_the_first.to_string());
        let args: Vec<_> = [verb, "--json", "--limit", "20"]
            .into_iter()
            .chain(filter.split_whitespace())
            .collect();
        let seconds = self.rig.time_hostq(&args)?;
        let (rows, said) = (self.rig.read("out").lines().count(), self.rig.read("err"));
        ensure!(rows == 20 && said.is_empty(), "{args:?} gave {rows} rows: {said}");
        Ok(seconds * 1000.0)
    }

    fn submit_with_id(&self) -> Result<f64> {
        let id = JobId::generate().to_string();
        Ok(self.rig.time_job(&["host", "--id", &id, "-m", "ping"], 1)? * 1000.0)
    }
}

pub fn measure() -> Result<Vec<Row>> {
    let (histories, postgres) = ([fill(FIRST_JOBS)?, fill(ALL_JOBS)?], Postgres::start(""));
    let stores = [
        ("SQLite", ["store".to_owned(), "store".to_owned()]),
        ("PostgreSQL", [postgres.new_database(), postgres.new_database()]),
    ];
    let mut rows = Vec::new();
    for (name, stores) in &stores {
        let drain = |at: usize| {
            collect(&histories[at].rig, &[&stores[at]], histories[at].jobs * TASKS_IN_A_JOB)
        };
        let (rate, _) = drain(0).and_then(|_| drain(1))?;
        let work = format!("the collector's rate for 100,000 jobs of 10 tasks, into {name}");
        let worker = Series::new("their worker", vec![histories[1].tasks_a_second]);
        rows.push(Row::new(work, "tasks/s", vec![rate], Target::AtLeast(1.0)).against(worker));
    }
    for (name, stores) in &stores {
        rows.push(slowest_page(&histories, stores, name)?);
        let _collectors = [0, 1].map(|at| {
            histories[at].rig.hostq(["collect", "--follow", "--db", &stores[at]]).spawn()
        });
        for History { rig, .. } in &histories {
            let (amqp, replies) = (rig.amqp(), format!("{}.replies", rig.namespace()));
            eventually_within(Duration::from_secs(60), "it listens", || {
                amqp.publish(&replies, "lookup", b"")
            });
        }
        let [small, large] = &histories;
        let row = |work: String, [small, large]: [Vec<f64>; 2]| {
            Row::new(work, "ms", large, Target::AtMost(2.0))
                .against(Series::new("1,000 tasks", small))
        };
        for verb in ["jobs", "tasks"] {
            let mut by_filter = Vec::new();
            for filter in FILTERS {
                let times = in_turns(
                    ROUNDS,
                    [&mut || small.first_page(verb, filter), &mut || {
                        large.first_page(verb, filter)
                    }],
                )?;
                let filter = if filter.is_empty() { "(none)" } else { filter };
                by_filter.push(row(
                    format!(
                        "`{verb}` of 1,000,000 tasks in {name}, by its worst filter, `{filter}`"
                    ),
                    times,
                ));
            }
            rows.extend(
                by_filter
                    .into_iter()
                    .max_by(|a, b| a.ratio().unwrap_or(0.0).total_cmp(&b.ratio().unwrap_or(0.0))),
            );
        }
        let times =
            in_turns(ROUNDS, [&mut || small.submit_with_id(), &mut || large.submit_with_id()])?;
        rows.push(row(format!("`run --id` beside 1,000,000 tasks in {name}"), times));
    }
    Ok(rows)
}
