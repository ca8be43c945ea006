//! hostq's server: a following collector with pages, an HTTP API and webhooks, which also drives
//! the work that needs no submitter.
//!
//! This crate is the inside of `hostq serve`, and changes with it: it is not a stable API. The HTTP
//! API is.

mod access;
mod api;
mod app;
mod cached;
mod condition;
mod driver;
mod error;
mod filters;
mod input;
mod listener;
mod pages;
mod problem;
mod public_url;
mod routes;
mod server;
mod stores;
mod submit;
mod tls;
mod webhooks;

pub use access::Tokens;
pub use driver::Timetable;
pub use error::Error;
pub use hostq_store::{Role, Token};
pub use server::{DEFAULT_ADDRESS, serve};
