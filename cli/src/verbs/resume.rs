//! `hostq resume`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use hostq_producer::{JobId, JobStatus};

use crate::{
    exit::Exit, interrupt::Interrupt, localhost::Localhost, lookup, settings::Settings, submit,
};

const EXAMPLES: &str = "\
Examples:
  hostq resume $job
  hostq resume $job --trust colleagues.pub

It works from any machine, and no host runs a task twice.";

/// Go on with a rollout, or a submit that broke off, and wait for the job
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ID that `hostq run` printed
    job: JobId,
    /// Print the job as one line of JSON
    #[arg(long)]
    json: bool,
    /// The public keys of others whose jobs you will sign again
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
}

pub async fn main(Args { job, json, trust }: Args, settings: &Settings) -> Result<Exit> {
    let client = settings.signer_trusting(trust)?.connect().await?;
    let mut interrupt = Interrupt::catch()?;
    // A look-up that fails here fails again below, where it is reported.
    let localhost = match client.status(job).await {
        Ok(JobStatus { finished: false, local_scope: Some(scope), .. }) => {
            Some(Localhost::start(settings, scope, Path::new(".")).await?)
        }
        _ => None,
    };
    let resuming = client.resume(job, submit::secret);
    let exit = match submit::unless_interrupted(resuming, job, &mut interrupt).await {
        Some(Ok(watch)) => submit::stay(watch, json, &mut interrupt).await,
        Some(Err(error)) => lookup::report_failure(&job.to_string(), &error.into(), json),
        None => Ok(Exit::UNFINISHED),
    };
    submit::dismiss_unless_resumable(localhost, &exit);
    lookup::close(client, exit).await
}
