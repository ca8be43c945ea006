//! No-op tasks a second, beside Dramatiq and Celery on the same broker.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use hostq_producer::{Client, Job};
use hostq_tests::Background;
use tokio::runtime::Builder;

use crate::{
    hosts,
    report::{Row, Series, Target},
    rig::{Rig, in_turns, peer_file},
};

const TASKS: usize = 10_000;
/// Rates do not depend on it, and the peers would take minutes over the full number.
const PEER_TASKS: usize = 4000;
const CALLERS: usize = 1000;
const ROUNDS: usize = 5;

pub fn start_peer(rig: &Rig, peer: &str) -> Background {
    rig.command("python3").arg(peer_file(&format!("{peer}_peer.py"))).arg("work").spawn()
}

/// Tasks a second, as the peer's own submitter measured them.
pub fn peer_rate(rig: &Rig, peer: &str, tasks: usize) -> Result<f64> {
    let script = peer_file(&format!("{peer}_peer.py"));
    rig.time("python3", &[&script.to_string_lossy(), "submit", &tasks.to_string()])?;
    Ok(tasks as f64 / rig.read("out").trim().parse::<f64>()?)
}

async fn one_by_one(client: &Client, target: &str) -> Result<f64> {
    let caller = async |_| {
        for _ in 0..TASKS / CALLERS {
            let job = client.run(Job::module(target, "ping", ())).await?;
            ensure!(job.succeeded(), "a job did not succeed: {job:?}");
        }
        Ok(())
    };
    let started = Instant::now();
    try_join_all((0..CALLERS).map(caller)).await?;
    Ok(TASKS as f64 / started.elapsed().as_secs_f64())
}

pub fn measure() -> Result<Vec<Row>> {
    let rig = Rig::with_workers(&[]);
    rig.worker("host").args(["--pool", "any"]).start();
    let _others =
        [start_peer(&rig, "dramatiq"), start_peer(&rig, "celery"), hosts::start(&rig, 0..1)?];
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (client, items) = (runtime.block_on(rig.client())?, rig.items(TASKS));
    let in_one_job = |host, module| {
        Ok(TASKS as f64 / rig.time_job(&[host, "--each", &items, "-m", module], TASKS)?)
    };

    let [dramatiq, celery, batch, handled, to_host, to_pool] = in_turns(
        ROUNDS,
        [
            &mut || peer_rate(&rig, "dramatiq", PEER_TASKS),
            &mut || peer_rate(&rig, "celery", PEER_TASKS),
            &mut || in_one_job("host", "ping"),
            &mut || in_one_job("h0", hosts::HANDLER),
            &mut || runtime.block_on(one_by_one(&client, "host")),
            &mut || runtime.block_on(one_by_one(&client, "pool:any")),
        ],
    )?;
    let mut peers = [Series::new("Dramatiq", dramatiq), Series::new("Celery", celery)];
    peers.sort_by(|a, b| a.median().total_cmp(&b.median()));
    let [slower, faster] = peers;
    let row = |work, ours, target| Row::new(work, "tasks/s", ours, target).beside(faster.clone());
    Ok(vec![
        row("10,000 no-op tasks in one job", batch.clone(), Target::AtLeast(10.0)),
        row("the same, beside the slower peer", batch, Target::None).beside(slower),
        row("the same with a typed handler, each start fsynced", handled, Target::None),
        row("no-op jobs one by one, to a host", to_host, Target::AtLeast(3.0)),
        row("no-op jobs one by one, to a pool", to_pool, Target::AtLeast(3.0)),
    ])
}
