//! The wire and the fold, from outside. Every random test is seeded, so a failure repeats.

mod decoders;
mod fold;
mod ranking;
mod story;
mod vectors;
