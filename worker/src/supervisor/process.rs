//! Shedding whatever the worker's process had inherited.

use std::{
    fs,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd, IntoRawFd},
        unix::net::UnixStream,
    },
    ptr,
    sync::atomic::{AtomicI32, Ordering},
};

use nix::{
    sys::{
        prctl,
        signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction},
        stat::{Mode, umask},
    },
    unistd::setsid,
};

static WAKE: AtomicI32 = AtomicI32::new(-1);

/// Becomes readable when a child has exited.
pub(super) struct ChildSignals(UnixStream);

impl ChildSignals {
    pub(super) fn clear(&self) {
        let _ = (&self.0).read(&mut [0; 256]);
    }
}

impl AsFd for ChildSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

extern "C" fn wake(_: libc::c_int) {
    let errno = nix::errno::Errno::last_raw();
    // SAFETY: `write` is async-signal-safe, and the descriptor is never closed.
    unsafe { libc::write(WAKE.load(Ordering::Relaxed), [0_u8].as_ptr().cast(), 1) };
    nix::errno::Errno::set_raw(errno);
}

pub(super) fn start_clean() -> io::Result<ChildSignals> {
    close_inherited_descriptors()?;
    restore_default_signals()?;
    setsid()?;
    umask(Mode::from_bits_truncate(0o022));
    prctl::set_name(c"hostq-super")?;
    // Orphans of a task become this process's children, so none can slip out of the tree.
    prctl::set_child_subreaper(true)?;

    let (signals, waker) = UnixStream::pair()?;
    signals.set_nonblocking(true)?;
    waker.set_nonblocking(true)?;
    WAKE.store(waker.into_raw_fd(), Ordering::Relaxed);
    // Handlers, unlike ignored or blocked signals, do not pass on to a task. Catching the others
    // keeps the supervisor alive to record the exit when a shutdown signals every process.
    let action = SigAction::new(SigHandler::Handler(wake), SaFlags::SA_RESTART, SigSet::empty());
    use Signal::*;
    for signal in [SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ, SIGUSR1, SIGUSR2] {
        // SAFETY: the handler does nothing but one `write`.
        unsafe { sigaction(signal, &action) }?;
    }
    Ok(ChildSignals(signals))
}

pub(super) fn close_inherited_descriptors() -> io::Result<()> {
    let numbers = fs::read_dir("/proc/self/fd")?
        .flatten()
        .filter_map(|fd| fd.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|number| *number > 2).collect::<Vec<i32>>() {
        // SAFETY: whatever could own one has not run in this process, or will not run again.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

pub(super) fn restore_default_signals() -> io::Result<()> {
    // The raw call, since glibc refuses to touch the two signals that its posix_spawn ignores.
    let default_action = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: all zeroes is the kernel's `struct sigaction` for SIG_DFL, with an 8-byte mask.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                default_action.as_ptr(),
                ptr::null::<u8>(),
                8,
            )
        };
    }
    Ok(SigSet::empty().thread_set_mask()?)
}
