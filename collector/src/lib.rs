//! Keeps a hostq fleet's results in SQLite, and answers look-ups from there.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use hostq_collector::{Broker, Collector};
//!
//! let summary = Collector::open(Broker::from_env()?, "results.db")?.drain().await?;
//! println!("{} new results", summary.results);
//! # Ok(())
//! # }
//! ```

mod answer;
mod collector;
mod error;
mod history;
mod lines;
mod metrics;
mod store;
mod thread;

pub use collector::{Collector, Summary};
pub use error::Error;
pub use hostq_shared::{
    Broker,
    link::{BrokerError, BrokerErrorKind},
};
