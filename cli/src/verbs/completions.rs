//! `hostq completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::{exit::Exit, show::Stdout};

const EXAMPLES: &str = "\
Examples:
  source <(hostq completions bash)
  hostq completions fish > ~/.config/fish/completions/hostq.fish";

/// Print a script that completes hostq's verbs and options in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn main(args: Args, mut command: clap::Command) -> Result<Exit> {
    // The generator panics if a write fails.
    let (mut script, mut out) = (Vec::new(), Stdout::open());
    clap_complete::generate(args.shell, &mut command, "hostq", &mut script);
    out.bytes(&script)?;
    out.flush()?;
    Ok(Exit::SUCCESS)
}
