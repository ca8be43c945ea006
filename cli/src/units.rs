//! Durations, times and pairs, as flags spell them.

pub use hostq_shared::spec::{
    parse_duration as duration, parse_moment as moment, parse_pair as pair, parse_time as time,
};
