//! What people see. Text from hosts and users passes through here, and comes out harmless.

mod csv;
mod folded;
mod hint;
mod job;
mod listing;
mod log;
mod play;
mod progress;
mod queue;
mod safe;
mod stderr;
mod stdout;
mod table;
mod tally;
mod task;
mod transfer;

pub use self::csv::TaskCsv;
pub use hostq_shared::text::counted;
pub use hostq_shared::{ranges, without_passwords};
pub use job::JobView;
pub use listing::{in_zone, job_row, job_table, minute, schedule_table, task_row, task_table};
pub use log::LogWriter;
pub use play::{PlayOutput, outline};
pub use queue::{flush_stderr, stop_waiting_for_stdout};
pub use safe::{one_line, safe_json};
pub use stderr::{note, write_log, write_stderr};
pub use stdout::{Stdout, StdoutError};
pub use table::table;
pub use task::label;
pub use transfer::TransferBar;

/// Labels or tags, as `a=1,b=2`.
pub fn pairs(map: &std::collections::BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
