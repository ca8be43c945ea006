//! `hostq status`.

use anyhow::Result;
use hostq_producer::State;

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show::{self, JobView},
};

const EXAMPLES: &str = "\
Examples:
  hostq status 019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e
  hostq status --json $job | jq -r '.tasks[] | select(.state != \"succeeded\") | .host'";

/// Show where jobs stand now, with each task's output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The IDs that `hostq run` printed
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// Print one line of JSON for each job
    #[arg(long)]
    json: bool,
}

pub async fn main(Args { jobs, json }: Args, settings: &Settings) -> Result<Exit> {
    if !lookup::any_well_formed(&jobs) {
        return lookup::report_all(&jobs, None, json);
    }
    let client = match settings.reader()?.connect().await {
        Ok(client) => client,
        Err(error) => return lookup::report_all(&jobs, Some(error.into()), json),
    };
    let mut highest = Exit::SUCCESS;
    for typed in &jobs {
        let status = async { anyhow::Ok(client.status(typed.parse()?).await?) };
        highest = highest.max(match status.await {
            Ok(status) => {
                let exit = JobView::new(json).report(&status)?;
                if status.tasks.iter().any(|task| task.state == State::Held) {
                    let job = status.job;
                    show::note(format!(
                        "if the rollout's submitter has left, `hostq resume {job}` goes on with it"
                    ));
                }
                exit
            }
            Err(error) => lookup::report_failure(typed, &error, json)?,
        });
    }
    lookup::close(client, Ok(highest)).await
}
