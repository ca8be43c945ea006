//! Signalling every descendant of this process.

use hostq_system::machine;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub(super) fn signal_descendants(signals: &[Signal]) {
    for pid in machine::descendants(Pid::this().as_raw()) {
        for signal in signals {
            let _ = kill(Pid::from_raw(pid), *signal);
        }
    }
}
