//! The description of a job that every way of submitting makes, and its one check.

mod check;
mod job_spec;
mod serial;
#[cfg(test)]
mod tests;
mod values;
mod work;

pub use check::Checked;
pub use job_spec::JobSpec;
pub use serial::Serial;
pub use values::{
    Amount, Content, DurationText, SpecError, parse_duration, parse_moment, parse_pair, parse_time,
};
