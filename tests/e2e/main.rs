//! hostq's end-to-end tests, one module a topic. They are one binary so that they share one broker.

mod broker;
mod relay;
mod tether;
