//! From messages to the state of tasks, with no I/O.
//!
//! Duplicated or reordered messages give the same answer. The one exception is a host's new
//! journal, which ends what was unfinished at its place in the history.

mod facts;
mod header;
mod job;
mod rules;
mod status;

pub use facts::{Fact, Report, TaskContext, TaskFacts, Verdict};
pub use header::{JobHeader, RecordSummary};
pub use job::JobFold;
pub use rules::{JobStorage, apply};
pub use status::{AttemptError, Start, TaskStatus, Unavailable, parse_status, took};
