//! The harness for hostq's end-to-end tests: a real broker, the real binary and real processes.
//!
//! A test makes a [`Fleet`], starts workers on it and runs `hostq`. Fleets share one broker, each
//! in its own namespace. A test that kills or alarms a broker takes a [`private_broker`], and one
//! that cuts links puts a [`Relay`] in between. [`Amqp`] speaks to the broker directly.
//!
//! Every call blocks, has a time limit, and panics with the evidence when it fails. All work inside
//! `#[tokio::test]` too; ask for `flavor = "multi_thread"` if other tasks must run meanwhile.

mod amqp;
mod binary;
mod brokers;
mod call;
mod fleet;
mod output;
mod postgres;
mod relay;
mod server;
mod waiting;
mod worker;

pub use amqp::{Amqp, QueueState};
pub use binary::{example_binary, hostq_binary};
pub use brokers::{private_broker, private_broker_with, shared_broker, unique_name};
pub use call::{Background, Call};
pub use fleet::Fleet;
pub use hostq_sandbox::{Broker, Folder, Port, Tethered};
pub use lapin;
pub use nix::sys::signal::Signal;
pub use output::Output;
pub use postgres::{POSTGRES_PASSWORD, Postgres, psql, shared_postgres};
pub use relay::Relay;
pub use server::{Reply, Server, bearer};
pub use waiting::{LIMIT, eventually, eventually_within, is_running};
pub use worker::WorkerSetup;
