//! `hostq id`.

use anyhow::Result;
use hostq_producer::JobId;

use crate::{exit::Exit, show::Stdout};

const EXAMPLES: &str = "\
Examples:
  job=$(hostq id)
  hostq run all -d --id $job -- ./migrate      safe to repeat, if the first try broke off";

/// Print a new job ID, for `run --id`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

pub fn main() -> Result<Exit> {
    Stdout::print(JobId::generate())?;
    Ok(Exit::SUCCESS)
}
