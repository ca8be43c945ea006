//! The supervisor: a small process that runs one slot's tasks, and outlives its worker.
//!
//! It is the worker's own program, run again. Its stdin is a socket to the worker, and its stdout
//! is the slot's file, locked for as long as it lives. It notes each run in that file before the
//! spawn and after the exit, so that any later worker can tell what happened.

mod child;
mod exec;
mod mask;
mod process;
mod program;
mod progress_lines;
mod protocol;
mod resident;
mod script;
mod slot_file;
mod spool;
mod tree;
mod watch;

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::FromRawFd, unix::net::UnixStream},
};

pub(crate) use child::{BASE_ENV, variables_of};
pub(crate) use mask::{MASK, Mask, mask_json, mask_text};
pub(crate) use protocol::{Exit, Launch, Program, Reply, Status, Stop, frame};
pub(crate) use resident::COMMAND_VARIABLE;
pub(crate) use slot_file::{SlotFile, SlotRecord};
pub(crate) use spool::Spool;

/// Set in the environment of a supervisor and of the process for files, and in no other.
pub(crate) const MODE_VARIABLE: &str = "HOSTQ_SUPERVISOR";

/// The loader calls this before `main`, so that a program which embeds a worker needs no hook of
/// its own, and none of its start-up runs in a supervisor.
#[used]
#[unsafe(link_section = ".init_array")]
static ENTRY: extern "C" fn() = enter;

extern "C" fn enter() {
    if let Some(mode) = std::env::var_os(MODE_VARIABLE) {
        // In a set-user-ID program, a supervisor would run any command for whoever set the variable.
        let outcome = program::check(enter as *const _).and_then(|()| {
            if mode == crate::files::MODE {
                // SAFETY: as below.
                unsafe { libc::_exit(crate::files::run()) }
            }
            std::env::var_os(COMMAND_VARIABLE).map_or_else(serve, |it| resident::serve(&it))
        });
        if let Err(error) = &outcome {
            let _ = writeln!(io::stderr(), "hostq: cannot be a supervisor: {error}");
        }
        // SAFETY: leaves at once, without the exit handlers of a program that never began.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
}

/// Whether running this program again would start a supervisor.
pub(crate) fn check_program() -> io::Result<()> {
    // Using `ENTRY` also keeps the linker from leaving it out.
    program::check(*std::hint::black_box(&ENTRY) as *const _)
}

fn serve() -> io::Result<()> {
    let child_signals = process::start_clean()?;
    // SAFETY: the worker put these two there, and nothing else in this process uses them.
    let (mut worker, slot) =
        unsafe { (UnixStream::from_raw_fd(0), SlotFile::from(File::from_raw_fd(1))) };
    while let Some(request) = protocol::receive(&mut worker)? {
        // A cancel can cross with the exit of the run that it was meant for.
        let Some(launch) = request else { continue };
        let run = launch.run;
        let (exit, leftovers) = match slot.write(&SlotRecord::new(run, None)) {
            Ok(()) => watch::run(launch, &mut worker, &slot, &child_signals),
            Err(error) => {
                let why = format!("cannot write to the state directory: {error}");
                (Exit::unstarted(Status::WorkerFault(why)), None)
            }
        };
        slot.write(&SlotRecord::new(run, Some(exit.clone())))?;
        let is_heard =
            protocol::send(&mut worker, &Reply { exit, is_retiring: leftovers.is_some() }).is_ok();
        if !is_heard {
            // The answer may have to last through a reboot before any worker reads it.
            slot.sync()?;
        }
        if let Some(leftovers) = leftovers {
            // With descendants of one task under it, it could not tell those of the next apart.
            drop((worker, slot));
            return leftovers.discard_output(&child_signals);
        }
    }
    Ok(())
}
