//! `hostq man`, for packagers.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use crate::exit::Exit;

/// Write a manual page for hostq and for each verb
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Args {
    /// The folder to write them in
    dir: PathBuf,
}

pub fn main(Args { dir }: Args, command: clap::Command) -> Result<Exit> {
    fs::create_dir_all(&dir)
        .and_then(|()| clap_mangen::generate_to(command, &dir))
        .with_context(|| format!("cannot write manual pages in {}", dir.display()))?;
    Ok(Exit::SUCCESS)
}
