//! What the verbs that look jobs up have in common.

use anyhow::Result;
use hostq_producer::{Client, HostName, JobId, Selection};
use hostq_shared::target::no_such_task;
use serde_json::json;

use crate::{
    exit::Exit,
    failure,
    show::{Stdout, StdoutError, without_passwords},
    with::With,
};

/// Some of a job's tasks.
#[derive(clap::Args)]
pub struct Tasks {
    /// Only the tasks on this host
    #[arg(long)]
    host: Option<HostName>,
    /// Only the task with this number, from 0
    #[arg(long, value_name = "N")]
    task: Option<u32>,
}

impl Tasks {
    /// The error for a job that has none of these tasks.
    pub fn none_in(&self, job: JobId) -> anyhow::Error {
        Exit::NOT_FOUND.because(no_such_task(job, self.task, self.host.as_ref()))
    }

    pub fn selection(&self) -> Selection {
        Selection::all().with(self.host.clone(), Selection::host).with(self.task, Selection::task)
    }
}

/// Whether any of these can be looked up. A malformed ID is answered with no broker.
pub fn any_well_formed(typed: &[String]) -> bool {
    typed.iter().any(|typed| typed.parse::<JobId>().is_ok())
}

/// Reports one job's failed look-up, so that the others can still have their answers.
pub fn report_failure(typed: &str, error: &anyhow::Error, json: bool) -> Result<Exit> {
    if json {
        print_failure(typed, error)?;
    }
    Ok(failure::report(error))
}

/// Answers every job when there is no broker to ask. `cause` is none if no ID was worth a try.
pub fn report_all(typed: &[String], cause: Option<anyhow::Error>, json: bool) -> Result<Exit> {
    let mut highest = cause.as_ref().map_or(Exit::SUCCESS, failure::report);
    for typed in typed {
        match (typed.parse::<JobId>(), &cause) {
            (Err(error), _) => highest = highest.max(report_failure(typed, &error.into(), json)?),
            (Ok(_), Some(cause)) if json => print_failure(typed, cause)?,
            (Ok(_), _) => {}
        }
    }
    Ok(highest)
}

/// The line of `--json` for a job that has no answer.
pub fn print_failure(typed: &str, error: &anyhow::Error) -> Result<(), StdoutError> {
    let job = typed.parse::<JobId>().map_or(typed.into(), |job| job.to_string());
    let mut out = Stdout::open();
    out.json(
        &json!({"job": without_passwords(&job), "error": without_passwords(&format!("{error:#}"))}),
    )?;
    out.flush()
}

/// Closes the connection and returns `outcome`. The broker logs a warning for one left open.
pub async fn close<T>(client: Client, outcome: T) -> T {
    client.close().await;
    outcome
}
