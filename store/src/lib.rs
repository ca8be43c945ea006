//! Keeps a hostq fleet's results in SQLite or PostgreSQL. The fold in `hostq-shared` decides what
//! they are.
//!
//! This crate is the inside of hostq, and changes with it: it is not a stable API. The schema is.
//! Every call blocks.

mod activity;
mod backlog;
mod batch;
mod bookmark;
mod connection;
mod database;
mod error;
mod feed;
mod job_detail;
mod job_row;
mod listing;
mod location;
mod lookup;
mod migration;
mod position;
mod prune;
mod reader;
mod server;
mod task_row;
mod terms;
#[cfg(test)]
mod tests;
mod writer;

pub use activity::Activity;
pub use batch::Written;
pub use bookmark::{Bookmark, Gap, GapCause};
pub use error::StoreError;
pub use feed::{Feed, FeedPage, ResultLine};
pub use job_detail::{BriefTask, JobDetail};
pub use listing::{Page, PageStart};
pub use location::Location;
pub use prune::Retention;
pub use reader::{Reader, Version};
pub use server::{
    Delivery, Driven, Edge, Intake, KeptSchedule, Looked, NewDriven, OpenRun, Role, ServerStore,
    Token, WebhookPlace,
};
pub use writer::Writer;
