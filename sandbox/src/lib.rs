//! A private RabbitMQ, key and workers in a temporary folder.
//!
//! **This crate is internal to hostq, and its API is not stable.** It exists for `hostq sandbox`
//! and for hostq's tests, and may change in any release.
//!
//! [`run`] is the whole of `hostq sandbox`, and [`Broker`] is its RabbitMQ. Both clean up through
//! [`Tethered`] processes and a [`Folder`], which go away with their owner even if it is killed.
//! Every call blocks. Linux only.

mod broker;
mod cluster;
mod descendants;
mod error;
mod folder;
mod installation;
mod port;
mod session;
mod signals;
mod tether;
mod workers;

pub use broker::{Broker, BrokerBuilder};
pub use error::Error;
pub use folder::Folder;
pub use port::Port;
pub use session::{Options, Progress, run};
pub use tether::Tethered;
pub use workers::NO_REBOOT_CONFIG;
