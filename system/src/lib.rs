//! What hostq's programs need of the machine that they run on, and not of the broker.
//!
//! This crate is the inside of hostq, and is not a stable API.

pub mod machine;
pub mod monitor;
pub mod signals;
pub mod tree;
