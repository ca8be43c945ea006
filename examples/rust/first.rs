//! A worker and a client in one program: `hostq sandbox -- cargo run --example first`

use hostq_producer::{Client, Job};
use hostq_worker::{Broker, Context, Failure, Worker};

async fn add(_: Context, (a, b): (i64, i64)) -> Result<i64, Failure> {
    a.checked_add(b).ok_or_else(|| Failure::permanent("the sum is too large"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env().await?;
    client.create_pool("maths").await?;
    let id = client.submit(Job::module("pool:maths", "add", (2, 3))).await?;

    let trusted_keys = std::env::var("HOSTQ_KEY")? + ".pub";
    let worker = Worker::ephemeral(Broker::from_env()?, trusted_keys);
    let until_done = async { drop(client.wait(id).await) };
    worker.pool("maths").handler("add", add).run_until(until_done).await?;

    println!("2 + 3 = {}", client.status(id).await?.tasks[0].result_as::<i64>()?);
    Ok(())
}
