//! `hostq fetch`.

use std::{
    fs,
    path::{Path, PathBuf},
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use hostq_producer::{Client, Fetched, Job, JobId, JobStatus, State, TaskStatus};
use hostq_shared::{DownloadExt, JobExt, text::quoted};

use crate::{
    exit::Exit,
    job_options::TransferOptions,
    settings::Settings,
    show::{self, Stdout, TransferBar},
    submit::{self, AfterSubmit, Connection},
};

const EXAMPLES: &str = "\
Examples:
  hostq fetch 'web*' /var/log/app.log logs       into logs/web1/app.log, and so on
  hostq fetch all /etc/nginx backup              into backup/web1/nginx/
  hostq fetch all /etc/nginx backup --id $job    again, for the hosts that were offline

Nothing that a host sends can leave DIR/HOST/.";

const HOSTS_AT_ONCE: usize = 8;
const FRAME: Duration = Duration::from_millis(100);

/// Fetch a file or a folder from hosts, into DIR/HOST/
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Names, globs, label=value terms, &narrowings and !exclusions, with commas between; or all
    target: String,
    /// A file or a folder on each host; with / at its end, what is in the folder
    src: String,
    /// The folder here, which is made if need be
    dir: PathBuf,
    /// Print the job as one line of JSON
    #[arg(long)]
    json: bool,
    /// Use this ID; with that of an earlier fetch, download what its hosts have set aside
    #[arg(long, value_name = "JOB")]
    id: Option<JobId>,
    #[command(flatten)]
    options: TransferOptions,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { target, src, dir, json, id, options } = args;
    let prepare = || {
        let job = Job::from_spec(options.add_to(Job::fetch(target, src).spec().clone())?);
        job.check()?;
        anyhow::ensure!(!dir.as_os_str().is_empty(), "DIR is empty; was a variable unset?");
        let client = settings.signer()?;
        fs::create_dir_all(&dir).with_context(|| {
            format!("cannot make the folder {}", quoted(&dir.to_string_lossy()))
        })?;
        Ok((job, client))
    };
    let (job, client) = prepare().map_err(submit::nothing_submitted)?;
    let (connection, job) = (Connection::New(client.into()), submit::with_traceparent(job));
    let download = async |client: &Client, job: JobStatus| download(client, &job, &dir, json).await;
    let after_submit = AfterSubmit { detach: false, json };
    submit::submit_then(settings, connection, job, id, after_submit, Some(download)).await
}

/// Brings home the files of each task that has succeeded.
async fn download(client: &Client, job: &JobStatus, dir: &Path, json: bool) -> Result<Exit> {
    let ready = || job.tasks.iter().filter(|task| task.state == State::Succeeded);
    let size_of = |task: &TaskStatus| task.result.as_ref()?["size"].as_u64();
    let (total, received) =
        (ready().filter_map(size_of).fold(0, u64::saturating_add), AtomicU64::new(0));
    let download_one = |task| {
        let (task, received): (&TaskStatus, _) = (task, &received);
        async move { (task, client.download_counting(job, task.task, dir, received).await) }
    };
    let mut downloads =
        pin!(stream::iter(ready()).map(download_one).buffer_unordered(HOSTS_AT_ONCE));
    let (bar, mut out, mut exit) = (TransferBar::new("fetching"), Stdout::open(), Exit::SUCCESS);
    loop {
        let (task, fetched) = match tokio::time::timeout(FRAME, downloads.next()).await {
            Ok(Some(ended)) => ended,
            Ok(None) => break,
            Err(_) => {
                bar.draw(received.load(Ordering::Relaxed).min(total), total);
                continue;
            }
        };
        let (host, again) = (show::label(task), job.job);
        let fetched = fetched
            .with_context(|| format!("stopped fetching; repeat the command with `--id {again}`"))?;
        let folder = dir.join(&host);
        let folder = folder.to_string_lossy();
        let line = match fetched {
            Fetched::Changed => format!("{host} saved in {folder}"),
            Fetched::Unchanged => format!("{host} unchanged in {folder}"),
            failure => {
                let why = if let Fetched::Failed(why) = &failure { why } else { "it has no files" };
                show::note(format_args!("cannot fetch from {host}: {}", show::one_line(why)));
                exit = Exit::FAILED;
                continue;
            }
        };
        if !json {
            bar.erase();
            out.line(&show::one_line(&line)).and_then(|()| out.flush())?;
        }
    }
    if !job.finished {
        show::note(format_args!(
            "to fetch the rest later, repeat the command with `--id {}`",
            job.job
        ));
    }
    Ok(exit)
}
