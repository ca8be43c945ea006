//! A pool worker with a typed handler. Start any number of them, and then `factor_submit`.
//!
//! `cargo run --example factor_worker -- "$HOSTQ_KEY.pub"`

use hostq_worker::{Broker, Context, Failure, Worker};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Options {
    largest_divisor: u32,
}

#[derive(Serialize)]
struct Factors {
    number: u64,
    primes: Vec<u64>,
}

/// It computes without yielding, which a handler may: each call has a thread.
async fn factor(context: Context, options: Options) -> Result<Factors, Failure> {
    let item = context.item().ok_or_else(|| Failure::permanent("the job has no items"))?;
    let number: u64 = item.parse().map_err(Failure::permanent)?;
    let (mut primes, mut rest, mut divisor) = (Vec::new(), number, 2);
    while divisor <= rest / divisor {
        if context.is_cancelled() || divisor > options.largest_divisor.into() {
            return Err(Failure::permanent(format!("gave up at the divisor {divisor}")));
        } else if rest.is_multiple_of(divisor) {
            primes.push(divisor);
            rest /= divisor;
        } else {
            divisor += 1;
        }
    }
    primes.extend((rest > 1).then_some(rest));
    Ok(Factors { number, primes })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let trusted_keys = std::env::args().nth(1).ok_or("usage: factor_worker TRUST_FILE")?;
    let worker = Worker::ephemeral(Broker::from_env()?, trusted_keys);
    Ok(worker.pool("factor").handler("factor", factor).run().await?)
}
