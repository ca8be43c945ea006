//! Keeps a hostq fleet's results in a store, and answers look-ups and queries from there.
//!
//! This crate is the inside of `hostq collect`, and changes with it: it is not a stable API. The
//! store's schema is.

mod answer;
mod collector;
mod error;
mod history;
mod lines;
mod metrics;
mod pool_metrics;
mod run;
mod thread;

pub use collector::Collector;
pub use error::Error;
pub use hostq_link::{Broker, BrokerError};
pub use metrics::Summary;
pub use thread::Thread;
