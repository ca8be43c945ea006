use std::time::{Duration, Instant};

/// The default limit on any wait. Only a failing test reaches it, so it allows for a busy machine.
pub const LIMIT: Duration = Duration::from_secs(90);

/// Waits until `condition` holds. `what` completes the sentence "gave up waiting until ...".
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(LIMIT, what, condition);
}

/// [`eventually`], with another limit.
#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < limit, "gave up, after {limit:?}, waiting until {what}");
        // A condition often runs hostq, so long waits ask less often.
        std::thread::sleep(
            (started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
}

/// Whether a process exists and is not a zombie.
pub fn is_running(pid: u32) -> bool {
    std::fs::read(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !String::from_utf8_lossy(&status).contains("\nState:\tZ"))
}
