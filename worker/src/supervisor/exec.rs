//! From the supervisor to a task's program.
//!
//! The standard library would fork for this, and copying the supervisor's page tables takes a
//! good part of a short task's time. glibc's `posix_spawn` leaves two signals ignored.

use std::{
    ffi::{CStr, CString, c_char},
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::fd::{AsRawFd, OwnedFd},
    panic, ptr,
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, clone},
    sys::{prctl, wait::waitpid},
    unistd::{ForkResult, Gid, Pid, Uid, chdir, fork, setgid, setgroups, setsid, setuid},
};

use super::process;

/// `execvp` builds its paths on the stack, and a second `argv` for a script with no `#!` line.
const STACK_BYTES: usize = 64 * 1024;
/// In place of an errno.
const CANNOT_ENTER: i32 = -1;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// The IDs of a user other than the supervisor's.
pub(super) struct Switch {
    pub(super) uid: Uid,
    pub(super) gid: Gid,
    pub(super) groups: Vec<Gid>,
}

pub(super) struct Exec {
    /// Not empty. The first is looked for on the `PATH` of `env`.
    pub(super) argv: Vec<CString>,
    pub(super) env: Vec<CString>,
    pub(super) stdio: [OwnedFd; 3],
    pub(super) switch: Option<Switch>,
    pub(super) folder: CString,
    /// Otherwise a task that cannot enter the folder stays where the supervisor is, in "/".
    pub(super) must_enter: bool,
}

pub(super) enum Failure {
    /// No child process could be made.
    Clone(io::Error),
    Folder,
    Program(io::Error),
}

impl Exec {
    /// Returns once the program runs, in a session of its own. The caller must have one thread.
    pub(super) fn start(self) -> Result<Pid, Failure> {
        let (argv, env) = (pointers(&self.argv), pointers(&self.env));
        let (complaints, complain) = io::pipe().map_err(Failure::Clone)?;
        let mut stack = vec![0; STACK_BYTES + size_of_val(argv.as_slice())];
        // No process of another user may share the supervisor's memory.
        let flags = match self.switch {
            None => CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK,
            Some(_) => CloneFlags::empty(),
        };
        let child = Box::new(|| self.become_program(&argv, &complain));
        // SAFETY: no other thread reads `environ`, by which `execvp` finds the program. The child
        // makes only system calls, on its own stack, and while it shares this memory this process
        // is suspended.
        let cloned = unsafe {
            let own = ptr::replace(&raw mut environ, env.as_ptr());
            let cloned = clone(child, &mut stack, flags, Some(libc::SIGCHLD));
            environ = own;
            cloned
        };
        let pid = cloned.map_err(|errno| Failure::Clone(errno.into()))?;
        drop(complain);
        unless_it_complains(pid, complaints)
    }

    /// As [`Exec::start`], but the child runs `main` in place of a program, and exits with its code.
    pub(super) fn fork(self, name: &CStr, main: fn() -> i32) -> Result<Pid, Failure> {
        let (complaints, mut complain) = io::pipe().map_err(Failure::Clone)?;
        // SAFETY: the caller has one thread, so the child may run any code.
        let forked = unsafe { fork() }.map_err(|errno| Failure::Clone(errno.into()))?;
        if let ForkResult::Parent { child } = forked {
            drop(complain);
            return unless_it_complains(child, complaints);
        }
        let env = pointers(&self.env);
        // The last step closes `complain`, which tells the supervisor that all is well.
        let shed = || {
            process::restore_default_signals().and_then(|()| process::close_inherited_descriptors())
        };
        let ready = self.enter().and_then(|()| shed().map_err(|it| it.raw_os_error().unwrap_or(0)));
        let _ = prctl::set_name(name);
        // SAFETY: no other thread reads `environ`, and `env` lasts until the exit. Nothing returns or
        // unwinds into the supervisor's code, whose descriptors are closed.
        unsafe {
            environ = env.as_ptr();
            libc::_exit(match ready {
                Ok(()) => panic::catch_unwind(main).unwrap_or(101),
                Err(code) => {
                    let _ = complain.write(&code.to_ne_bytes());
                    127
                }
            })
        }
    }

    /// In the child. It returns, with an exit code, only after a complaint.
    fn become_program(&self, argv: &[*const c_char], mut complain: &PipeWriter) -> isize {
        let code = match self.enter() {
            Err(code) => code,
            Ok(()) => {
                // SAFETY: `argv` ends in a null, and points into `self`.
                unsafe { libc::execvp(argv[0], argv.as_ptr()) };
                Errno::last_raw()
            }
        };
        let _ = complain.write(&code.to_ne_bytes());
        127
    }

    /// In the child. The error is the code to complain with.
    fn enter(&self) -> Result<(), i32> {
        self.take_identity().map_err(|errno| errno as i32)?;
        // After the switch, so that it is the user who must be allowed in.
        match chdir(self.folder.as_c_str()) {
            Err(_) if self.must_enter => Err(CANNOT_ENTER),
            _ => Ok(()),
        }
    }

    fn take_identity(&self) -> nix::Result<()> {
        setsid()?;
        for (number, source) in (0..).zip(&self.stdio) {
            // SAFETY: a system call that takes only numbers.
            Errno::result(unsafe { libc::dup2(source.as_raw_fd(), number) })?;
        }
        let Some(Switch { uid, gid, groups }) = &self.switch else { return Ok(()) };
        // Only a pipe's owner can open it again, as /dev/stdout or /dev/stderr.
        for pipe in &self.stdio[1..] {
            let _ = nix::unistd::fchown(pipe, Some(*uid), Some(*gid));
        }
        setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))
    }
}

/// A child that has started closes the pipe, and one that could not writes why.
fn unless_it_complains(pid: Pid, mut complaints: PipeReader) -> Result<Pid, Failure> {
    let mut code = [0; 4];
    if complaints.read_exact(&mut code).is_err() {
        return Ok(pid);
    }
    let _ = waitpid(pid, None);
    Err(match i32::from_ne_bytes(code) {
        CANNOT_ENTER => Failure::Folder,
        errno => Failure::Program(io::Error::from_raw_os_error(errno)),
    })
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
