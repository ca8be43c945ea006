//! The work that needs no submitter, on a server that already has a great deal waiting.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hostq_producer::{Client, Job, JobFilter, JobId, Schedule, Timestamp};
use hostq_tests::{Postgres, Server, eventually};

use crate::{
    pool_workers, process,
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const SCHEDULES: usize = 10_000;
const WAITING_JOBS: usize = 100_000;
const SUBMITTERS: usize = 256;
const RUNS: usize = 30;
const IDLE: Duration = Duration::from_secs(10);
const STEPS: u32 = 100;

fn add() -> Job {
    Job::module("pool:maths", pool_workers::ADD, (1, 2))
}

pub fn measure() -> Result<Vec<Row>> {
    let (postgres, runtime) = (Postgres::start(""), tokio::runtime::Runtime::new()?);
    let mut rows = Vec::new();
    for (database, store) in [("SQLite", "store".into()), ("PostgreSQL", postgres.new_database())] {
        let rig = Rig::with_workers(&[]);
        let (server, client) =
            (rig.serve(&store, ["--key", "key"]), runtime.block_on(rig.client())?);
        runtime.block_on(client.create_pool("maths"))?;
        let _workers = pool_workers::start(&rig, "maths", 1, 4)?;
        let last = runtime.block_on(fill(&client))?;
        eventually("all are stored", || server.get(&format!("/jobs/{last}")).status == 200);

        let load = format!("10,000 schedules and 100,000 waiting jobs in {database}");
        let idle = (0..3).map(|_| idle_percent(&server)).collect();
        rows.push(Row::new(
            format!("an idle server with {load}"),
            "% of a core",
            idle,
            Target::Under(2.0),
        ));
        let lateness = vec![runtime.block_on(worst_lateness(&client))?];
        let work = format!("the same: the latest of {RUNS} runs, from its due time to its start");
        rows.push(Row::new(work, "ms", lateness, Target::Under(1000.0)));
        let [step, lone] = in_turns(
            5,
            [&mut || runtime.block_on(chain_step(&client)), &mut || {
                runtime.block_on(lone_call(&client))
            }],
        )?;
        let row = Row::new(
            format!("the same: a step in a chain of {STEPS}"),
            "ms",
            step,
            Target::AtMost(5.0),
        );
        rows.push(row.against(Series::new("a lone call", lone)));
    }
    Ok(rows)
}

/// Half of the jobs wait for a time, and half for another job. It gives the last.
async fn fill(client: &Client) -> Result<JobId> {
    let schedules = stream::iter(0..SCHEDULES).map(|number| {
        let cron = format!("{} {} 29 2 *", number % 60, number % 24);
        client.add_schedule(Schedule::new(format!("s{number}"), cron, add()))
    });
    schedules.buffer_unordered(SUBMITTERS).try_for_each(async |_| Ok(())).await?;
    let far_off: Timestamp = "2100-01-01T00:00Z".parse()?;
    let pairs = stream::iter(1..WAITING_JOBS / 2).map(async |_| {
        client.submit(add().after(client.submit(add().start_at(far_off)).await?)).await
    });
    pairs.buffer_unordered(SUBMITTERS).try_for_each(async |_| Ok(())).await?;
    Ok(client.submit(add().after(client.submit(add().start_at(far_off)).await?)).await?)
}

fn idle_percent(server: &Server) -> f64 {
    let before = process::cpu_seconds(server.process.pid());
    thread::sleep(IDLE);
    (process::cpu_seconds(server.process.pid()) - before) / IDLE.as_secs_f64() * 100.0
}

async fn worst_lateness(client: &Client) -> Result<f64> {
    client.add_schedule(Schedule::new("tick", "* * * * * *", add())).await?;
    tokio::time::sleep(Duration::from_secs(RUNS as u64 + 1)).await;
    client.remove_schedule("tick").await?;
    let jobs = client.jobs(JobFilter::all().name("tick")).await?;
    ensure!(jobs.len() >= RUNS, "only {} runs had a job", jobs.len());
    let mut worst = 0.0_f64;
    for job in jobs {
        let status = client.watch(job.job).await?.finish().await?;
        let started = status.tasks[0].started_at.context("a run never started")?;
        // A run's ID has its due time in it.
        worst = worst.max(started.duration_since(job.job.time()).as_secs_f64() * 1000.0);
    }
    Ok(worst)
}

/// The chain starts only once all of it has been submitted, so this times the server alone.
async fn chain_step(client: &Client) -> Result<f64> {
    let start = Timestamp::now() + Duration::from_secs(3);
    let first = client.submit(add().start_at(start)).await?;
    let mut last = first;
    for _ in 1..STEPS {
        last = client.submit(add().after(last)).await?;
    }
    let last = client.start(add().after(last)).await?;
    ensure!(Timestamp::now() < start, "the chain started before it was whole");
    let ends = [last.finish().await?, client.status(first).await?];
    ensure!(ends[0].succeeded(), "the chain failed");
    let [end, begin] = ends.map(|job| job.tasks[0].finished_at.unwrap_or_default());
    Ok(end.duration_since(begin).as_secs_f64() * 1000.0 / f64::from(STEPS))
}

async fn lone_call(client: &Client) -> Result<f64> {
    let began = Instant::now();
    for _ in 0..STEPS {
        ensure!(client.run(add()).await?.succeeded(), "a call failed");
    }
    Ok(began.elapsed().as_secs_f64() * 1000.0 / f64::from(STEPS))
}
