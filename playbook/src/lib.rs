//! Runs Ansible playbooks over a hostq [`Client`](hostq_producer::Client).
//!
//! This crate is the inside of `hostq play`, and changes with it: it is not a stable API. It prints
//! nothing, and tells a [`Console`] what happens.

mod action;
mod ad_hoc;
mod argument_spec;
mod config;
mod diff;
mod error;
mod event;
mod files;
mod installed;
mod inventory;
mod library;
mod limit;
mod load;
mod mistake;
mod model;
mod node;
mod outline;
mod payload;
mod place;
mod playbook;
mod replay;
mod role;
mod run;
mod secret_digests;
mod shell;
mod source;
mod template;
mod vault;
mod words;
mod yaml;

pub use crate::ad_hoc::ad_hoc;
pub use crate::error::Error;
pub use crate::event::{Console, Event, Failure, Recap, Report, Status, Tally};
pub use crate::mistake::Mistake;
pub use crate::outline::{ListedPlay, ListedTask};
pub use crate::playbook::{Options, Playbook};
pub use crate::words::split as split_words;
