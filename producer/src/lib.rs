//! Submit jobs to a hostq fleet or pool, and read their results, now or days later.
//!
//! ```no_run
//! use hostq_producer::{Client, Job};
//!
//! # async fn example() -> Result<(), hostq_producer::Error> {
//! let client = Client::from_env().await?;
//! let id = client.submit(Job::shell("web*", "apt-get -y upgrade")).await?;
//!
//! // Any process, on any machine, needs only the ID.
//! for task in client.wait(id).await?.tasks {
//!     println!("{:?}: {} {}", task.host, task.state, task.stdout);
//! }
//! # Ok(())
//! # }
//! ```

mod again;
mod availability;
mod background;
mod batcher;
mod batches;
mod caller;
mod cancel;
mod client;
mod collectors;
mod drain;
mod driver_lock;
mod dry_run;
mod each_args;
mod error;
mod files;
mod gone;
mod history;
mod hosts;
mod job;
mod ledger;
mod listing;
mod logs;
mod obedience;
mod orders;
mod play;
mod pools;
mod prepare;
mod rollout;
mod roster;
mod send;
mod server;
mod shared_watches;
mod status;
mod submit;
mod watch;
mod waves;

pub use caller::Caller;
pub use cancel::Selection;
pub use client::{Client, ClientBuilder};
pub use dry_run::DryRun;
pub use error::Error;
pub use files::{Fetched, Source};
pub use hostq_link::{Broker, BrokerError, BrokerErrorKind, SettingsError};
pub use hostq_shared::{
    Author, HostName, JobId, JobIdError, JobOrTask, Key, KeyError, NameError, PoolName, Rate,
    RateError, State, TaskId,
    fold::{AttemptError, Start, TaskStatus, Unavailable},
    listing::{JobSummary, TaskRow},
    schedule::{ScheduleStatus, ScheduledRun},
    wire::{OutputStream, Placement, TaskProgress},
};
pub use hosts::Host;
pub use jiff::Timestamp;
pub use job::{Amount, Job};
pub use listing::{JobFilter, Tasks};
pub use logs::{LogPiece, Logs};
pub use pools::Pool;
pub use server::Schedule;
pub use status::JobStatus;
pub use watch::Watch;
