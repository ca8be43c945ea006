//! hostq's wire types, state fold, signing and broker link.
//!
//! This crate is the inside of hostq and changes with it. Depend on `hostq-producer` or
//! `hostq-worker`: what they re-export from here is stable, and the rest is not.

mod broker;
pub mod fold;
pub mod glob;
mod job_id;
mod key;
pub mod layout;
pub mod limits;
pub mod link;
pub mod machine;
pub mod monitor;
mod names;
pub mod signals;
pub mod text;
pub mod topology;
pub mod trust;
pub mod wire;

pub use broker::{Broker, DEFAULT_URL, SettingsError, TLS_VARIABLES};
pub use job_id::{JobId, JobIdError};
pub use key::{Key, KeyError, PublicKey, Seal, digest};
pub use names::{HostName, NameError, Namespace, PoolName};
pub use wire::State;
