//! `hostq resume`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use hostq_admin::localhost::Localhost;
use hostq_producer::{Error, JobId};
use hostq_shared::JobStatusExt;

use crate::{exit::Exit, interrupt::Interrupt, lookup, settings::Settings, submit};

const EXAMPLES: &str = "\
Examples:
  hostq resume $job
  hostq resume -d $job
  hostq resume $job --trust colleagues.pub

It works from any machine, and no host runs a task twice. A pool cannot tell a duplicate, so
after a submit that broke off, its tasks that have not started may run twice.";

/// Go on with a rollout, or a submit that broke off, and wait for the job
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The ID that `hostq run` printed
    job: JobId,
    /// Have the server go on with a rollout, print the job ID alone and return
    #[arg(short, long, conflicts_with = "json")]
    detach: bool,
    /// Print the job as one line of JSON
    #[arg(long)]
    json: bool,
    /// A file of public keys; needed to resume a job that one of them submitted
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
}

pub async fn main(Args { job, detach, json, trust }: Args, settings: &Settings) -> Result<Exit> {
    let fail = |error: Error| lookup::report_failure(&job.to_string(), &error.into(), json);
    let client = match settings.signer_trusting(trust)?.connect().await {
        Ok(client) => client,
        Err(error) => return fail(error),
    };
    if detach {
        let exit = match client.hand_over(job, submit::secret).await {
            Ok(()) => submit::print_detached(job, None),
            Err(error) => fail(error),
        };
        return lookup::close(client, exit).await;
    }
    let mut interrupt = Interrupt::catch()?;
    // A look-up that fails here fails again below, where it is reported.
    let unfinished = client.status(job).await.ok().filter(|status| !status.finished);
    let localhost = match unfinished.and_then(|status| status.local_scope()) {
        Some(scope) => Some(Localhost::start(settings, scope, Path::new(".")).await?),
        None => None,
    };
    let resuming = client.resume(job, submit::secret);
    let exit = match submit::unless_interrupted(resuming, job, &mut interrupt).await {
        Some(Ok(mut watch)) => {
            submit::follow_submitted(&mut watch, Duration::ZERO, json, &mut interrupt).await
        }
        Some(Err(error)) => fail(error),
        None => Ok(Exit::UNFINISHED),
    };
    // After a refusal the job is as resumable as it was, and so keeps its journal.
    if let (Some(localhost), Ok(Exit::SUCCESS | Exit::FAILED)) = (localhost, &exit) {
        localhost.clean_up();
    }
    lookup::close(client, exit).await
}
