//! Turns the signals that would end a sandbox into requests, so that it can clean up first.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI32, Ordering};

use libc::{c_int, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::error::{Context, Error};

/// The latest signal from the keyboard, which every foreground process also got. Zero for none.
static TYPED: AtomicI32 = AtomicI32::new(0);
/// The latest other signal. Zero for none.
static SENT: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: with SA_SIGINFO, the kernel passes a valid pointer.
    let from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
    let slot = if from_terminal && signal != libc::SIGHUP { &TYPED } else { &SENT };
    slot.store(signal, Ordering::SeqCst);
}

/// Catches the signals until it is dropped.
pub(crate) struct Catcher(Vec<(Signal, SigAction)>);

impl Catcher {
    pub fn install() -> Result<Self, Error> {
        let action = SigAction::new(
            SigHandler::SigAction(note),
            SaFlags::SA_SIGINFO | SaFlags::SA_RESTART,
            SigSet::empty(),
        );
        let mut catcher = Self(Vec::new());
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
            // SAFETY: the handler only stores to an atomic.
            let before = unsafe { sigaction(signal, &action) }.trying_to("catch signals")?;
            if signal == Signal::SIGHUP && matches!(before.handler(), SigHandler::SigIgn) {
                // Started under nohup.
                restore(signal, &before);
            } else {
                catcher.0.push((signal, before));
            }
        }
        Ok(catcher)
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            restore(*signal, before);
        }
        TYPED.store(0, Ordering::SeqCst);
        SENT.store(0, Ordering::SeqCst);
    }
}

fn restore(signal: Signal, before: &SigAction) {
    // SAFETY: this action was in place before.
    let _ = unsafe { sigaction(signal, before) };
}

/// Fails if any signal has been caught. With no [`Catcher`], none has.
pub(crate) fn check() -> Result<(), Error> {
    match SENT.load(Ordering::SeqCst).max(TYPED.load(Ordering::SeqCst)) {
        0 => Ok(()),
        signal => Err(Error::Interrupted(signal)),
    }
}

/// Takes the latest signal that did not come from the keyboard.
pub(crate) fn take_sent() -> Option<Signal> {
    Signal::try_from(SENT.swap(0, Ordering::SeqCst)).ok()
}
