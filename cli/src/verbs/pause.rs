//! `hostq pause`.

use anyhow::Result;
use hostq_producer::JobId;

use crate::{exit::Exit, lookup, settings::Settings, show::Stdout};

/// Have the server release no more tasks of a rollout, until `hostq resume`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hostq pause $job\n  hostq resume -d $job")]
pub struct Args {
    /// The ID that `hostq run -d --serial` printed
    job: JobId,
}

pub async fn main(Args { job }: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.signer()?.connect().await?;
    let paused = client.pause(job).await;
    lookup::close(client, paused).await?;
    Stdout::print(format_args!(
        "paused; tasks that are under way finish, and `hostq resume -d {job}` goes on"
    ))?;
    Ok(Exit::SUCCESS)
}
