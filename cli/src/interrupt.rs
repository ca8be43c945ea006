//! Ctrl-C, for verbs that have something to say before they leave.

use anyhow::{Context, Result};
use nix::sys::signal::{self, SigHandler};
use tokio::signal::unix::{Signal, SignalKind};

/// Catches Ctrl-C once; the second one ends the process. Make only one in a process.
pub struct Interrupt {
    signals: Signal,
    has_come: bool,
}

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let signals = tokio::signal::unix::signal(SignalKind::interrupt());
        Ok(Self { signals: signals.context("cannot catch Ctrl-C")?, has_come: false })
    }

    /// Waits for Ctrl-C. Once that has come, it returns at once.
    pub async fn comes(&mut self) {
        if !self.has_come {
            self.signals.recv().await;
            self.has_come = true;
            // SAFETY: the default action runs no code in this process.
            let _ = unsafe { signal::signal(signal::SIGINT, SigHandler::SigDfl) };
        }
    }
}
