//! hostq's end-to-end tests, one module a topic. They are one binary so that they share one broker.

mod bad_input;
mod broker;
mod chaos;
mod collector;
mod command_line;
mod disk;
mod doctor;
mod fleet;
mod logs;
mod main_job;
mod names;
mod outages;
mod permissions;
mod processes;
mod promises;
mod protocol;
mod relay;
mod sandbox;
mod scene;
mod secrets;
mod survival;
mod terminal;
mod tether;
mod tls;
mod trust;
