//! Ends everything below this process, which must be a subreaper.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpid};

/// A process stuck in the kernel must not hold the sandbox open for ever.
const LIMIT: Duration = Duration::from_secs(10);

/// Kills and reaps every descendant but the child `spared`.
///
/// Only children are signalled, a generation at a time: a child's pid cannot be reused until we
/// reap it, and its orphans then become our children.
pub(crate) fn end_all_but(spared: u32) {
    let started = Instant::now();
    while started.elapsed() < LIMIT {
        let mut doomed = children();
        doomed.retain(|child| {
            child.as_raw().cast_unsigned() != spared && kill(*child, Signal::SIGKILL).is_ok()
        });
        if doomed.is_empty() {
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
        for child in doomed {
            let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
        }
    }
}

fn children() -> Vec<Pid> {
    let own = getpid();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
        .filter(|pid| {
            fs::read(format!("/proc/{pid}/stat")).is_ok_and(|stat| parent_in(&stat) == Some(own))
        })
        .collect()
}

/// Reads `pid (name) state parent ...`, where the name may hold any byte.
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_process_name_does_not_hide_its_parent() {
        assert_eq!(parent_in(b"71 (a) S 1 (\xff\n) S 42 71 71 0"), Some(Pid::from_raw(42)));
    }
}
