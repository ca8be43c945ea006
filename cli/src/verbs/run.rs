//! `hostq run`.

use anyhow::Result;
use hostq_producer::{Job, JobId, JobOrTask, Timestamp};
use hostq_shared::{JobExt, spec::JobSpec};

use crate::{
    dry_run,
    exit::Exit,
    job_options::JobOptions,
    settings::Settings,
    submit::{self, AfterSubmit, Connection},
    units::time,
};

const EXAMPLES: &str = "\
Examples:
  hostq run all -- uptime
  hostq run 'web*,!web3' -d --name upgrade --shell 'apt-get update && apt-get -y upgrade'
  hostq run role=db --script backup.sh --timeout 2h -- --full
  hostq run all -m ping
  hostq run pool:images -m resize --each-args photos.jsonl
  hostq run pool:build --each files.txt --retries 2 --shell 'gzip \"$HOSTQ_ITEM\"'
  hostq run 'web*' --serial 25% --until 'curl -fs localhost/health' -- systemctl restart app
  hostq run 'role=web,&dc=a' --serial 1,10%,100% --dry-run -- systemctl restart app
  hostq run 'web*' -d --serial 1,25% --approval --after $build -- ./deploy

DUR is like 500ms, 30s, 5m, 2h or 7d. Ctrl-C detaches, and the job goes on.";

/// Run a program, shell text, a script or a module on hosts or in a pool
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "\
hostq run TARGET [OPTIONS] -- PROGRAM [ARG]...
       hostq run TARGET [OPTIONS] --shell TEXT
       hostq run TARGET [OPTIONS] --script FILE [-- ARG...]
       hostq run TARGET [OPTIONS] -m MODULE [-a ARGS | --each-args FILE]")]
pub struct Args {
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    waits: Waits,
}

// How to send a job, which `run` and `copy` share.
#[derive(clap::Args)]
pub(super) struct Sending {
    #[command(flatten)]
    after_submit: AfterSubmit,
    /// Check the job, print its hosts and its work, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Use this ID, from `hostq id`, so that repeating the submit runs nothing twice
    #[arg(long, value_name = "JOB")]
    id: Option<JobId>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Waiting, which needs `hostq serve`")]
pub(super) struct Waits {
    /// Start once this job, or JOB/TASK, has succeeded; repeatable
    #[arg(long, value_name = "JOB")]
    after: Vec<JobOrTask>,
    /// Start once it has ended with a failure; repeatable
    #[arg(long, value_name = "JOB")]
    after_failure: Vec<JobOrTask>,
    /// Start once it has ended in any way; repeatable
    #[arg(long, value_name = "JOB")]
    after_any: Vec<JobOrTask>,
    /// Start no sooner than this, such as 2026-12-25T16:10, which is local unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = time)]
    start_at: Option<Timestamp>,
    /// While a job with this key is unfinished, take that job in place of a new one
    #[arg(long, value_name = "KEY")]
    unique: Option<String>,
}

pub async fn main(Args { sending, job, waits }: Args, settings: &Settings) -> Result<Exit> {
    sending.send(job.into_spec().map(|spec| waits.add_to(spec)), settings).await
}

impl Sending {
    pub(super) async fn send(self, spec: Result<JobSpec>, settings: &Settings) -> Result<Exit> {
        let Self { after_submit, dry_run, id } = self;
        let job = Job::from_spec(spec.map_err(submit::nothing_submitted)?);
        if dry_run {
            return dry_run::main(settings, job, id, after_submit).await;
        }
        let client = settings.signer().map_err(|error| submit::nothing_submitted(error.into()))?;
        let (connection, job) = (Connection::New(client.into()), submit::with_traceparent(job));
        submit::submit(settings, connection, job, id, after_submit).await
    }
}

impl Waits {
    pub(super) fn add_to(self, spec: JobSpec) -> JobSpec {
        let Self { after, after_failure, after_any, start_at, unique } = self;
        JobSpec { after, after_failure, after_any, start_at, unique, ..spec }
    }
}
