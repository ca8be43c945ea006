//! Submitting a job, for `run`, `copy`, `fetch` and `retry`: from fixing its ID to its report.

use std::{
    future::Ready,
    path::Path,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Result, ensure};
use hostq_admin::localhost::Localhost;
use hostq_producer::{Client, ClientBuilder, Error, Job, JobId, JobStatus, Watch};
use hostq_shared::JobExt;

use crate::{
    exit::Exit,
    follow::{Role, follow},
    interrupt::Interrupt,
    lookup,
    settings::Settings,
    show::{self, Stdout, TransferBar},
};

/// After Ctrl-C, a submit that is under way gets this long to end cleanly.
const GRACE: Duration = Duration::from_secs(1);

/// What to do once the broker has the job.
#[derive(Clone, Copy, clap::Args)]
pub struct AfterSubmit {
    /// Print the job ID alone and return
    #[arg(short, long)]
    pub detach: bool,
    /// Print the job as one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// How to reach the broker.
pub enum Connection {
    New(Box<ClientBuilder>),
    Open(Client),
}

/// Submits `job`, under `chosen_id` if the user gave one, and follows it unless detached.
pub async fn submit(
    settings: &Settings,
    connection: Connection,
    job: Job,
    chosen_id: Option<JobId>,
    after_submit: AfterSubmit,
) -> Result<Exit> {
    let nothing = None::<fn(&Client, JobStatus) -> Ready<Result<Exit>>>;
    submit_then(settings, connection, job, chosen_id, after_submit, nothing).await
}

/// As [`submit`]. After the report, `then` gets the job while the worker of `localhost` still runs.
pub async fn submit_then(
    settings: &Settings,
    connection: Connection,
    job: Job,
    chosen_id: Option<JobId>,
    after_submit: AfterSubmit,
    then: Option<impl AsyncFnOnce(&Client, JobStatus) -> Result<Exit>>,
) -> Result<Exit> {
    let id = chosen_id.unwrap_or_else(JobId::generate);
    let job = if chosen_id.is_some() { job.id(id) } else { job.fresh_id(id) };
    check(&job, after_submit).map_err(nothing_submitted)?;

    let mut interrupt = Interrupt::catch()?;
    let client = match connection {
        Connection::Open(client) => client,
        Connection::New(builder) => tokio::select! {
            client = builder.connect() => client.map_err(|error| failed(error, id, after_submit))?,
            () = interrupt.comes() => {
                show::note("interrupted; nothing was submitted");
                return Ok(Exit::UNFINISHED);
            }
        },
    };
    let (job, localhost) = if job.spec().targets_localhost() {
        let localhost = Localhost::start(settings, id, Path::new(".")).await;
        (job.local_scope(id), Some(localhost.map_err(|error| nothing_submitted(error.into()))?))
    } else {
        (job, None)
    };
    let (job, upload) = with_upload_bar(job);
    let sending = async {
        if after_submit.detach && (!after_submit.json || job.spec().serial.is_some()) {
            let job = client.submit(job).await?;
            // The job has gone out, so a failure to read it back must not look like that of a submit.
            let watching =
                async { client.watch(job).await.inspect_err(|why| show::note(why)).ok() };
            Ok((job, if after_submit.json { watching.await } else { None }))
        } else {
            client.start(job).await.map(|watch| (watch.id(), Some(watch)))
        }
    };
    let Some(sent) = send_unless_interrupted(sending, &upload, id, &mut interrupt).await else {
        return Ok(Exit::UNFINISHED);
    };
    if let Some((holder, _)) = sent.as_ref().ok().filter(|(job, _)| *job != id) {
        show::note(format_args!(
            "job {holder} has this unique key and is not finished, so nothing new was submitted"
        ));
    }
    let exit = match sent {
        Ok((_, Some(mut watch))) if !after_submit.detach => {
            let json = after_submit.json;
            match (follow_submitted(&mut watch, Duration::ZERO, json, &mut interrupt).await, then) {
                (Ok(exit), Some(then)) => tokio::select! {
                    biased;
                    () = interrupt.comes() => {
                        show::note(format_args!("interrupted; to go on, repeat it with `--id {id}`"));
                        Ok(Exit::UNFINISHED)
                    }
                    later = then(&client, watch.snapshot()) => later.map(|later| later.max(exit)),
                },
                (exit, _) => exit,
            }
        }
        Ok((job, watch)) => print_detached(job, watch),
        Err(error) => Err(failed(error, id, after_submit)),
    };
    clean_up_unless_resumable(localhost, &exit);
    lookup::close(client, exit).await
}

/// The client keeps the bar until the upload has ended, and sends nothing of the job before that.
fn with_upload_bar(job: Job) -> (Job, Weak<TransferBar>) {
    if job.spec().transfer.is_none() {
        return (job, Weak::new());
    }
    let bar = Arc::new(TransferBar::new("sending"));
    let upload = Arc::downgrade(&bar);
    (job.on_upload(move |done, total| bar.draw(done, total)), upload)
}

/// As [`unless_interrupted`], except that an upload which is broken off leaves nothing to resume.
async fn send_unless_interrupted<T>(
    sending: impl Future<Output = T>,
    upload: &Weak<TransferBar>,
    job: JobId,
    interrupt: &mut Interrupt,
) -> Option<T> {
    let mut sending = pin!(sending);
    tokio::select! {
        sent = &mut sending => Some(sent),
        () = interrupt.comes() => match upload.strong_count() {
            0 => unless_interrupted(sending, job, interrupt).await,
            _ => {
                show::note("interrupted; nothing was submitted");
                None
            }
        },
    }
}

/// A job that was left unfinished, or half sent, may need its temporary worker's journal again.
fn clean_up_unless_resumable(localhost: Option<Localhost>, exit: &Result<Exit>) {
    let exit = exit.as_ref().map_or_else(Exit::of_error, |exit| *exit);
    if [Exit::SUCCESS, Exit::FAILED, Exit::BAD_INPUT, Exit::NOT_FOUND].contains(&exit) {
        localhost.into_iter().for_each(Localhost::clean_up);
    }
}

/// The server would refuse it only once the temporary worker had started.
pub fn check(job: &Job, after_submit: AfterSubmit) -> Result<()> {
    let spec = job.spec();
    ensure!(
        !(after_submit.detach && spec.serial.is_some() && spec.targets_localhost()),
        "the server runs nothing on localhost, so this rollout cannot be detached; leave out -d"
    );
    Ok(job.check()?)
}

/// Awaits the sending of a job's tasks. If Ctrl-C breaks that off, it says how to go on.
pub async fn unless_interrupted<T>(
    sending: impl Future<Output = T>,
    job: JobId,
    interrupt: &mut Interrupt,
) -> Option<T> {
    let out_of_grace = async {
        interrupt.comes().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        sent = sending => Some(sent),
        () = out_of_grace => {
            show::note(format_args!(
                "detached in the middle of the submit, and any of the tasks may have gone out; \
                 `hostq status {job}` shows them, and `hostq resume {job}` sends the rest"
            ));
            None
        }
    }
}

/// Names the job first, so that whoever kills this process can still come back to it.
pub async fn follow_submitted(
    watch: &mut Watch,
    waited: Duration,
    json: bool,
    interrupt: &mut Interrupt,
) -> Result<Exit> {
    show::note(format_args!("job {} has {}", watch.id(), show::counted(watch.total(), "task")));
    follow(watch, Vec::new(), Role::Submitter { waited }, json, interrupt).await
}

pub fn print_detached(job: JobId, watch: Option<Watch>) -> Result<Exit> {
    let mut out = Stdout::open();
    let printed = match watch {
        Some(watch) => out.json(&watch.snapshot()),
        None => out.line(&job.to_string()),
    };
    printed
        .and_then(|()| out.flush())
        .inspect_err(|_| show::note(format!("the broker has job {job}")))?;
    Ok(Exit::SUCCESS)
}

/// Says what a failed submit leaves behind. A script gets the ID where it looks for it.
pub fn failed(error: Error, job: JobId, after_submit: AfterSubmit) -> anyhow::Error {
    let error = match error {
        Error::Unconfirmed { .. } => {
            if after_submit.detach && !after_submit.json {
                let _ = Stdout::print(job);
            }
            let advice = format!(
                "to finish the submit, repeat it with `--id {job}`: no host runs a task twice"
            );
            with_ending(error.into(), &advice)
        }
        Error::AlreadyDriven(_) => error.into(),
        Error::Broker(_) => {
            with_ending(error.into(), &format!("nothing was submitted for job {job}"))
        }
        _ => nothing_submitted(error.into()),
    };
    if after_submit.json {
        let _ = lookup::print_failure(&job.to_string(), &error);
    }
    error
}

pub fn nothing_submitted(error: anyhow::Error) -> anyhow::Error {
    with_ending(error, "nothing was submitted")
}

fn with_ending(error: anyhow::Error, ending: &str) -> anyhow::Error {
    Exit::of_error(&error).because(format!("{error:#}; {ending}"))
}

/// The value of a secret variable, from this process's environment.
pub fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Makes the job's tasks part of the trace that this process runs in.
pub fn with_traceparent(job: Job) -> Job {
    match std::env::var("TRACEPARENT") {
        Ok(parent) => job.traceparent(parent),
        Err(_) => job,
    }
}
