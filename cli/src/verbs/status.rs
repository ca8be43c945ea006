//! `hostq status`.

use anyhow::Result;
use hostq_producer::{Client, JobFilter, JobStatus, State};
use hostq_shared::listing::{Filter, FromFilter};
use hostq_shared::wire::HELD_FOR_APPROVAL;

use crate::{
    exit::Exit,
    lookup,
    settings::Settings,
    show::{self, JobView, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  hostq status 019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e
  hostq status --json $job | jq -r '.tasks[] | select(.state != \"succeeded\") | .host'";

/// Show where jobs stand now, with their work, who sent it, and each task's output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The IDs that `hostq run` printed; JOB/TASK is one task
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
        let status = async { anyhow::Ok(lookup::status(&client, typed.parse()?).await?) };
        highest = highest.max(match status.await {
            Ok(status) => {
                let exit = JobView::new(json).with_details(&status)?.report(&status)?;
                if status.playbook.is_some() && !json {
                    print_steps(&client, &status).await?;
                }
                let (job, held) =
                    (status.job, status.tasks.iter().find(|it| it.state == State::Held));
                match held.map(|task| task.reason.as_deref()) {
                    Some(None) => show::note(format!(
                        "if nobody drives the rollout, `hostq resume {job}` goes on with it"
                    )),
                    Some(Some(HELD_FOR_APPROVAL)) => {
                        show::note(format!("`hostq approve {job}` lets it go on"))
                    }
                    _ => {}
                }
                exit
            }
            Err(error) => lookup::report_failure(typed, &error, json)?,
        });
    }
    lookup::close(client, Ok(highest)).await
}

async fn print_steps(client: &Client, play: &JobStatus) -> Result<()> {
    let of_play =
        Filter { steps_of: vec![play.job], since: Some(play.job.time()), ..Filter::default() };
    let steps = client.jobs(JobFilter::from_filter(of_play, None)).await?;
    let mut out = Stdout::open();
    show::job_table(&mut out, steps.iter().rev().map(|step| show::job_row(step, true)))?;
    Ok(out.send()?)
}
