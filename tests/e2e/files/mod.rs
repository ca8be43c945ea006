//! `hostq copy` and `hostq fetch`, and the library's jobs behind them.

mod access;
mod copy;
mod faults;
mod fetch;
mod placement;

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use hostq_producer::{Job, Placement, Source};
use hostq_tests::{Call, Fleet};
use serde_json::Value;

/// Several chunks, and not a whole number of them.
const LARGE: usize = 3_000_000;

/// Bytes in which a piece that is out of place shows.
fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::fill(&mut bytes);
    bytes
}

fn at(fleet: &Fleet, name: &str) -> String {
    format!("{}/{name}", fleet.dir().display())
}

/// `hostq copy` to a path in the fleet's folder.
fn copy(fleet: &Fleet, target: &str, source: &str, dest: &str) -> Call {
    fleet.hostq(["copy", target, source, &at(fleet, dest), "--json"])
}

fn copy_job(fleet: &Fleet, source: &str, to: Placement) -> Job {
    Job::copy("web1", Source::path(at(fleet, source)), to)
}

#[track_caller]
fn first_task(call: Call, code: i32) -> Value {
    call.run().exits(code).json()["tasks"][0].take()
}

#[track_caller]
fn assert_holds(fleet: &Fleet, name: &str, content: &[u8]) {
    assert!(fs::read(fleet.path(name)).unwrap() == content, "{name} has other content");
}

#[track_caller]
fn mode_of(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
}

#[track_caller]
fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into();
    let mut names: Vec<String> = fs::read_dir(folder).unwrap().flatten().map(name).collect();
    names.sort();
    names
}

/// Gives what is published under `key` on an exchange from now on.
fn listen(fleet: &Fleet, exchange: &str, key: &str) -> impl Fn() -> Vec<u8> + use<> {
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let queue = format!("{namespace}.{}", hostq_tests::unique_name());
    amqp.declare_queue(&queue, "classic");
    amqp.bind(&queue, &format!("{namespace}.{exchange}"), key);
    move || std::iter::from_fn(|| amqp.take(&queue)).flat_map(|message| message.data).collect()
}
