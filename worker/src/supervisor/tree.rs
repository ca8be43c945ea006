//! Signalling every descendant of this process.

use std::{collections::HashMap, fs};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub(super) fn signal_descendants(signals: &[Signal]) {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    for pid in processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut pending = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        for signal in signals {
            let _ = kill(Pid::from_raw(pid), *signal);
        }
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
}

fn parent_of(pid: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before this, in brackets, can hold anything.
    let fields = &stat[memchr::memrchr(b')', &stat)? + 1..];
    str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()
}
