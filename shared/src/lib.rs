//! hostq's protocol: messages, names, keys and the fold. It does no I/O but to read key files.
//!
//! This crate is the inside of hostq and changes with it. Depend on `hostq-producer` or
//! `hostq-worker`: what they re-export from here is stable, and the rest is not.

mod author;
mod entry;
mod extensions;
pub mod files;
pub mod fold;
pub mod glob;
mod grant;
pub mod held;
mod job_id;
mod key;
pub mod limits;
pub mod listing;
mod names;
mod passwords;
mod ranges;
mod rate;
pub mod schedule;
pub mod spec;
pub mod target;
mod task_id;
pub mod text;
pub mod topology;
pub mod trust;
pub mod wire;

pub use author::{Author, author};
pub use entry::{Content, Decoded, Entry, Signer};
pub use extensions::{
    CallerExt, ConnectLater, DownloadExt, FinalStatus, JobExt, JobStatusExt, LocalWorker,
    OpenLedger, PoolsExt, ScheduleExt, ServerExt, WatchExt,
};
pub use job_id::{JobId, JobIdError, derive_id, id_at};
pub use key::{Key, KeyError, PublicKey, Seal, Signing, digest};
pub use names::{HostName, NameError, Namespace, PoolName};
pub use passwords::without_passwords;
pub use ranges::ranges;
pub use rate::{Rate, RateError};
pub use task_id::{JobOrTask, TaskId};
pub use wire::State;
