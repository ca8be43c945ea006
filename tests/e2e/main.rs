//! hostq's end-to-end tests, one module a topic. They are one binary so that they share one broker.

mod broker;
mod fleet;
mod relay;
mod sandbox;
mod tether;
mod command_line;
mod main_job;
mod terminal;
