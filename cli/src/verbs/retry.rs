//! `hostq retry`.

use std::path::PathBuf;

use anyhow::Result;
use hostq_producer::{Error, JobId};

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    submit::{self, Delivery, Via},
};

const EXAMPLES: &str = "\
Examples:
  hostq retry $job
  hostq retry --finished $job        while a host is still offline
  TOKEN=... hostq retry -d $job      for a job that had --secret-env TOKEN";

/// Run the tasks of a finished job that did not succeed again, as a new job
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ID that `hostq run` printed
    job: JobId,
    #[command(flatten)]
    delivery: Delivery,
    /// Retry the tasks that have ended, though others of the job have not
    #[arg(long)]
    finished: bool,
    /// Use this ID for the new job, so that repeating the retry runs nothing twice
    #[arg(long, value_name = "JOB")]
    id: Option<JobId>,
    /// The public keys of others whose jobs you will sign again
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let fail = |error: Error| {
        lookup::report_failure(&args.job.to_string(), &error.into(), args.delivery.json)
    };
    let client = match settings.signer_trusting(args.trust)?.connect().await {
        Ok(client) => client,
        Err(error) => return fail(error),
    };
    let retry = match args.finished {
        true => client.retry_finished(args.job, submit::secret).await,
        false => client.retry(args.job, submit::secret).await,
    };
    match retry {
        Ok(job) => {
            submit::submit(settings, Via::Open(client), submit::traced(job), args.id, args.delivery)
                .await
        }
        Err(error) => lookup::close(client, fail(error)).await,
    }
}
