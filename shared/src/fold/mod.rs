//! From messages to the state of tasks, with no I/O.
//!
//! Duplicated or reordered messages give the same answer. The one exception is a host's new
//! journal, which ends what was unfinished at its place in the history.

mod facts;
mod job;
mod status;

pub use facts::{Context, Fact, Report, TaskFacts, Verdict};
pub use job::{JobFold, task_facts};
pub use status::{AttemptError, Start, TaskStatus, Unavailable};
