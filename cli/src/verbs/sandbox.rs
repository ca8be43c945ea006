//! `hostq sandbox`.

use std::{env, ffi::OsString};

use anyhow::{Context, Result};
use hostq_sandbox::Options;

use crate::{exit::Exit, show};

const EXAMPLES: &str = "\
Examples:
  hostq sandbox
  hostq sandbox --hosts 5 -- hostq run all -- echo hi

It needs RabbitMQ to be installed, but not to be running. Everything is removed at the end.";

/// Start a private broker, key, workers and server, and run a command or a shell among them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many workers to start, named host1 and up; all serve pool:default
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=1000))]
    hosts: u16,
    /// The command, whose stdout and exit code become the sandbox's; your shell by default
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn main(Args { hosts, command }: Args) -> Result<Exit> {
    let exe = env::current_exe().context("cannot find hostq's own binary")?;
    // The command shares stderr, and must not print ahead of these notes.
    let note = |progress| {
        show::note(progress);
        show::flush_stderr();
    };
    Ok(Exit(hostq_sandbox::run(&Options { exe, hosts: hosts.into(), command }, note)?))
}
