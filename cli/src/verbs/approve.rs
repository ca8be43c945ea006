//! `hostq approve`.

use anyhow::Result;
use hostq_producer::JobId;

use crate::{exit::Exit, lookup, settings::Settings, show::Stdout};

/// Let a rollout that has --approval go past its first wave
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hostq status $job\n  hostq approve $job")]
pub struct Args {
    /// The ID that `hostq run --approval` printed
    job: JobId,
}

pub async fn main(Args { job }: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.signer()?.connect().await?;
    let approved = client.approve(job).await;
    lookup::close(client, approved).await?;
    Stdout::print(format_args!(
        "approved; it goes on unless it is paused, and `hostq wait {job}` shows the outcome"
    ))?;
    Ok(Exit::SUCCESS)
}
