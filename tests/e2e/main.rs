//! hostq's end-to-end tests, one module a topic. They are one binary so that they share one broker.

mod broker;
mod collector;
mod command_line;
mod doctor;
mod fleet;
mod main_job;
mod permissions;
mod protocol;
mod relay;
mod sandbox;
mod secrets;
mod terminal;
mod tether;
mod tls;
mod trust;
