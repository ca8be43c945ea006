//! Ctrl-C, for verbs that have something to say before they leave.

use anyhow::{Context, Result};
use nix::sys::signal::{self, SigHandler};
use tokio::{signal::unix::SignalKind, task::JoinHandle};

use crate::show;

/// Catches Ctrl-C once; the second one ends the process. Make only one in a process.
pub struct Interrupt(Option<JoinHandle<()>>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let signals = tokio::signal::unix::signal(SignalKind::interrupt());
        let mut signals = signals.context("cannot catch Ctrl-C")?;
        // A task of its own, since the verb may be waiting for the reader of its stdout.
        Ok(Self(Some(tokio::spawn(async move {
            signals.recv().await;
            // SAFETY: the default action runs no code in this process.
            let _ = unsafe { signal::signal(signal::SIGINT, SigHandler::SigDfl) };
            show::stop_waiting_for_stdout();
        }))))
    }

    /// Waits for Ctrl-C. Once that has come, it returns at once.
    pub async fn comes(&mut self) {
        if let Some(listener) = &mut self.0 {
            let _ = listener.await;
            self.0 = None;
        }
    }
}
