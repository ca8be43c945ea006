//! Submits 10,000 tasks to the pool of `factor_worker`, and prints the results as they come.
//!
//! `cargo run --example factor_submit`

use hostq_producer::{Client, Job};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct Options {
    largest_divisor: u32,
}

#[derive(Deserialize)]
struct Factors {
    number: u64,
    primes: Vec<u64>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env().await?;
    client.create_pool("factor").await?;

    let job = Job::module("pool:factor", "factor", Options { largest_divisor: 1000 })
        .each((2..=10_001).map(|number| number.to_string()))
        .name("factors");
    let mut watch = client.start(job).await?;
    eprintln!("job {}", watch.id());

    while let Some(task) = watch.next().await? {
        let Factors { number, primes } = task.result_as()?;
        println!("{number} {primes:?}");
    }
    client.close().await;
    Ok(())
}
