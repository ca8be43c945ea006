//! Ends everything below this process, which must be a subreaper.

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
    let own = hostq_system::machine::children_by_parent().remove(&getpid().as_raw());
    own.into_iter().flatten().map(Pid::from_raw).collect()
}
