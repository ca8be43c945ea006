//! `hostq keygen`.

use std::path::PathBuf;

use anyhow::Result;
use hostq_producer::Key;

use crate::{exit::Exit, show};

const EXAMPLES: &str = "\
Examples:
  hostq keygen ~/.config/hostq/key

The key is an OpenSSH Ed25519 key, so `ssh-keygen -p -f PATH` gives it a passphrase.";

/// Make a signing key: PATH, which is private, and PATH.pub, for the workers to trust
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write the private key; nothing is ever overwritten
    path: PathBuf,
    /// Whose key it is, for the people who read trust files
    #[arg(long, value_name = "TEXT", default_value = "hostq")]
    comment: String,
}

pub fn main(args: Args) -> Result<Exit> {
    Key::create(&args.path, &args.comment)?;
    let path = args.path.display();
    show::note(format_args!(
        "wrote {path} and {path}.pub; set HOSTQ_KEY to the first, and add the second to each worker's trust file"
    ));
    Ok(Exit::SUCCESS)
}
