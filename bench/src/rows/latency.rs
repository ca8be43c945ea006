//! One no-op's round trip, beside the least that the broker allows.

use std::{env, time::Instant};

use anyhow::{Result, ensure};
use hostq_producer::Job;

use crate::{
    relay,
    report::{Row, Series, Target},
    rig::Rig,
};

const TRIPS: usize = 1000;
/// Few, so that both sides meet the same changes in the machine's speed.
const TRIPS_IN_A_ROW: usize = 100;
const ROUNDS: usize = 5;

#[tokio::main(flavor = "current_thread")]
pub async fn measure() -> Result<Vec<Row>> {
    let rig = Rig::with_workers(&["host"]);
    let (client, mut caller) = (rig.client().await?, relay::Caller::connect(&rig).await?);
    let _relay = rig.command(env::current_exe()?).arg(relay::VERB).spawn();
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..TRIPS / TRIPS_IN_A_ROW {
            for _ in 0..TRIPS_IN_A_ROW {
                let started = Instant::now();
                let job = client.run(Job::module("host", "ping", ())).await?;
                ours.push(started.elapsed().as_secs_f64() * 1000.0);
                ensure!(job.succeeded(), "a job did not succeed: {job:?}");
            }
            for _ in 0..TRIPS_IN_A_ROW {
                bare.push(caller.round_trip().await?);
            }
        }
        rounds.push([Series::new("", ours), Series::new("", bare)]);
    }
    let row = |work, share, target| {
        let of =
            |side: usize| rounds[1..].iter().map(|round| round[side].quantile(share)).collect();
        Row::new(work, "ms", of(0), target).beside(Series::new("bare lapin relay", of(1)))
    };
    Ok(vec![
        row("one no-op's round trip, p50", 0.5, Target::AtMost(1.5)),
        row("the same, p99", 0.99, Target::None),
    ])
}
