//! Run hostq tasks: supervised processes, modules, and typed handlers of your own.
//!
//! ```no_run
//! use hostq_worker::{Broker, Context, Failure, Worker};
//!
//! async fn add(_: Context, (a, b): (i64, i64)) -> Result<i64, Failure> {
//!     a.checked_add(b).ok_or_else(|| Failure::permanent("overflow"))
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let worker = Worker::ephemeral(Broker::from_env()?, "trusted_keys");
//!     Ok(worker.pool("maths").handler("add", add).run().await?)
//! }
//! ```
//!
//! The worker runs on threads of its own, and needs Linux. It starts its supervisors by running
//! your program again, in a mode that this crate enters before `main`. So it can start no
//! process from a shared library, a set-user-ID program, or one that was started through `ld.so`.

// A task's path: session (intake) → engine (journal, scheduler) → runner → supervisor → engine
// (outbox) → session.
mod cleanup;
mod disk;
mod engine;
mod engine_thread;
mod error;
mod files;
mod handler;
mod health;
mod instance;
mod journal;
mod launch;
mod metrics;
mod modules;
mod output;
mod permission;
mod pool_delivery;
mod private_files;
mod problems;
mod progress;
mod repair;
mod request;
mod runner;
mod session;
mod settings;
mod settlement;
#[cfg(test)]
mod simulation;
mod slot_limit;
mod state_dir;
mod steps;
mod supervisor;
mod task;
mod trust_file;
mod worker;

pub use error::Error;
pub use handler::{Context, Failure};
pub use hostq_link::{Broker, SettingsError};
pub use hostq_shared::{HostName, JobId, JobIdError, NameError};
pub use hostq_shared::{
    TaskId,
    wire::{Parent, State},
};
pub use worker::Worker;
