//! The measurements, a group to a file. Each checks that its tasks really finished.

pub mod ansible;
pub mod driver;
pub mod files;
pub mod fleet;
pub mod growth;
pub mod latency;
pub mod memory;
pub mod pools;
pub mod python;
pub mod server;
pub mod spawn;
pub mod store;
pub mod throughput;
