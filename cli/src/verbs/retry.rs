//! `hostq retry`.

use std::path::PathBuf;

use anyhow::Result;
use hostq_producer::{Error, JobId, State};

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show,
    submit::{self, AfterSubmit, Connection},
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
    after_submit: AfterSubmit,
    /// Retry the tasks that have ended, though others of the job have not
    #[arg(long)]
    finished: bool,
    /// Use this ID for the new job, so that repeating the retry runs nothing twice
    #[arg(long, value_name = "JOB")]
    id: Option<JobId>,
    /// A file of public keys; needed to retry a job that one of them submitted
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let fail = |error: Error| {
        lookup::report_failure(&args.job.to_string(), &error.into(), args.after_submit.json)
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
            submit::submit(
                settings,
                Connection::Open(client),
                submit::with_traceparent(job),
                args.id,
                args.after_submit,
            )
            .await
        }
        Err(error @ Error::NotFinished(job)) => {
            let exit = fail(error);
            let tasks = client.status(job).await.map(|status| status.tasks).unwrap_or_default();
            if tasks.iter().any(|task| task.state.is_final() && task.state != State::Succeeded) {
                show::note(format!(
                    "`hostq retry --finished {job}` retries the tasks that have ended"
                ));
            }
            lookup::close(client, exit).await
        }
        Err(error) => lookup::close(client, fail(error)).await,
    }
}
