//! Work that the server drives: asking it, and what the server itself needs of a client.

mod driving;
mod jobs;
mod requests;
mod schedules;

pub use self::schedules::Schedule;
pub(crate) use self::{jobs::is_with_server, requests::Answers};
