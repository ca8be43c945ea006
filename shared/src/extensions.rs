//! What hostq's own crates need of the public types, beyond their documented API.
//!
//! `hostq-producer` and `hostq-worker` implement these traits and do not export them, so a program
//! that depends on those two alone cannot call them.

use std::{
    path::{Path, PathBuf},
    pin::Pin,
    sync::atomic::AtomicU64,
};

use crate::{
    HostName, JobId, PublicKey, TaskId,
    fold::{JobFold, TaskStatus, Unavailable},
    held::HeldJob,
    listing::Backlogs,
    schedule::ScheduleSpec,
    spec::JobSpec,
    trust::Trust,
    wire::{Handover, Json, Parent, Record},
};

/// For `Job`: its spec, and the options that only the command line and plays set.
pub trait JobExt {
    /// The job that `spec` describes.
    fn from_spec(spec: JobSpec) -> Self;
    /// Its description.
    fn spec(&self) -> &JobSpec;
    /// Uses an ID that the caller knows to be unused, which saves a search of the history.
    fn fresh_id(self, id: JobId) -> Self;
    /// Sets [`JobSpec::confidential`].
    fn confidential(self) -> Self;
    /// Sends the tasks of `localhost` to the temporary worker that was started for `scope`.
    fn local_scope(self, scope: JobId) -> Self;
    /// Makes it a step of `play`.
    fn step_of(self, play: JobId) -> Self;
    /// While a large copy is submitted, `tell` gets the bytes that the broker has, and all there are.
    fn on_upload(self, tell: impl Fn(u64, u64) + Send + Sync + 'static) -> Self;
}

/// For `ClientBuilder`.
pub trait ConnectLater {
    /// The client.
    type Client;
    /// The client's error.
    type Error;
    /// A client that connects at its first use. It must be made inside a Tokio runtime.
    fn connect_later(self) -> Result<Self::Client, Self::Error>;
}

/// A call's task, once it is final.
pub type FinalStatus<Error> = Pin<Box<dyn Future<Output = Result<TaskStatus, Error>> + Send>>;

/// For `Caller`.
pub trait CallerExt {
    /// The client's error.
    type Error;
    /// Fails if the job cannot be called. It needs no broker.
    fn check(&self) -> Result<(), Self::Error>;
    /// Makes a call. Once the broker has it, this gives its ID and a way to wait for its end.
    fn start(
        &self,
        args: Json,
    ) -> impl Future<Output = Result<(TaskId, FinalStatus<Self::Error>), Self::Error>> + Send;
}

/// For `JobStatus`.
pub trait JobStatusExt {
    /// The job or play whose temporary worker runs this job's `localhost` tasks.
    fn local_scope(&self) -> Option<JobId>;
}

/// For `Watch`: answers that need no copy of every task's row.
pub trait WatchExt {
    /// The job's record, if the history has it.
    fn record(&self) -> Option<&Record>;
    /// Whether it drives a rollout, which pauses when it is dropped.
    fn drives(&self) -> bool;
    /// Frees the output and result of a final task whose row will not be asked for again.
    fn drop_output(&mut self, task: u32);
    /// The hosts that take no work, if every unfinished task is on one of them and has not started.
    /// It is `None` otherwise, and when the broker cannot be asked.
    fn only_unavailable_left(&self) -> impl Future<Output = Option<Vec<(HostName, Unavailable)>>>;
}

/// For `Client`: what a play's driver keeps on the broker.
pub trait OpenLedger {
    /// One play's notes, lock and outcome.
    type Ledger;
    /// A request to stop the play.
    type Cancel;
    /// The client's error.
    type Error;
    /// Opens the ledger of a new play, or with `resume` reads that of an earlier one.
    fn ledger(
        &self,
        play: JobId,
        resume: bool,
    ) -> impl Future<Output = Result<Self::Ledger, Self::Error>>;
}

/// For `Client`: the list of pools, for a collector, which has counted their tasks itself.
pub trait PoolsExt {
    /// One pool of the list.
    type Pool;
    /// The client's error.
    type Error;
    /// Adds what the broker knows of each pool.
    fn pools_with(
        &self,
        backlogs: Backlogs,
    ) -> impl Future<Output = Result<Vec<Self::Pool>, Self::Error>>;
}

/// For `Worker`. The broker's type is a parameter because its crate depends on this one.
pub trait LocalWorker<Broker> {
    /// The temporary worker behind `localhost`, whose tasks get this process's environment and
    /// start in `folder`. Told to stop, it first finishes all that it was sent.
    fn local(
        broker: Broker,
        scope: JobId,
        state_dir: PathBuf,
        submitter: PublicKey,
        folder: PathBuf,
    ) -> Self;
}

/// For `Schedule`.
pub trait ScheduleExt {
    /// The schedule that `spec` describes.
    fn from_spec(spec: ScheduleSpec) -> Self;
}

/// For `Client`: what the server needs of it.
pub trait ServerExt {
    /// A job's status.
    type Status;
    /// The client's error.
    type Error;

    /// A client on the same connection, whose jobs and requests name `by` as their author. It may
    /// retry the work of the keys in `trust`, within their limits and in their names.
    fn acting_for(&self, by: String, trust: Trust) -> Self;
    /// The status of a job that has been read from a store.
    fn status_from(fold: &JobFold) -> Self::Status;
    /// Matches the target, and signs the record of a job that is to be held. It sends nothing.
    fn prepare_held(
        &self,
        id: JobId,
        spec: JobSpec,
    ) -> impl Future<Output = Result<Handover, Self::Error>> + Send;
    /// Publishes the jobs' records. So does each of the methods below, since a record may have aged out.
    fn announce(&self, jobs: &[&HeldJob]) -> impl Future<Output = Result<(), Self::Error>> + Send;
    /// Ends the tasks that are still held.
    fn skip(
        &self,
        job: &HeldJob,
        reason: String,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
    /// Sends all the tasks of a job that is no rollout, none of which may have been sent before.
    fn release(
        &self,
        job: &HeldJob,
        parents: Vec<Parent>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
    /// Drives a job from wherever it stands to its end, as far as its gate allows.
    fn drive(
        &self,
        job: &HeldJob,
        parents: Vec<Parent>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// For `Client`: a download whose progress can be shown.
pub trait DownloadExt {
    /// A job's status.
    type Status;
    /// What came of it.
    type Outcome;
    /// As `Client::download`, and adds to `received` as bytes arrive.
    fn download_counting(
        &self,
        job: &Self::Status,
        task: u32,
        folder: &Path,
        received: &AtomicU64,
    ) -> impl Future<Output = Self::Outcome> + Send;
}
