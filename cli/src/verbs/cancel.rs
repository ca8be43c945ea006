//! `hostq cancel`.

use anyhow::Result;
use hostq_producer::JobId;

use crate::{
    exit::Exit,
    lookup::{self, Tasks},
    settings::Settings,
    show::{self, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  hostq cancel $job && hostq wait $job
  hostq cancel $job --host web3

Exit 0 means that the cancel was requested. An offline host gets it when it is back.
Exit 1 means that a host will not obey your key.";

/// End a job's running tasks, and keep the others from starting
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ID that `hostq run` printed
    job: JobId,
    #[command(flatten)]
    tasks: Tasks,
}

pub async fn main(Args { job, tasks }: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.signer()?.connect().await?;
    let asked = client.cancel(job, tasks.selection()).await;
    Stdout::print(match lookup::close(client, asked).await? {
        0 => "nothing to cancel: those tasks have all ended".into(),
        tasks => {
            let tasks = show::counted(tasks, "task");
            format!("asked to cancel {tasks}; `hostq wait {job}` shows the outcome")
        }
    })?;
    Ok(Exit::SUCCESS)
}
