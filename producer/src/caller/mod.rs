//! Calling one module many times, with each call a task of a job that it shares with others.

mod follow;
mod gather;

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use hostq_link::{BrokerErrorKind, broker_error};
use hostq_shared::{CallerExt, FinalStatus, JobId, TaskId, fold::TaskStatus, limits, wire::Json};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use self::gather::{Answer, Call, Gatherer, Reply};
use crate::{Client, Error, Job, job::is_traceparent};

/// A call with larger arguments gains little by sharing a job, and could get the others refused by
/// a broker with a low limit on a message's size.
const MOST_SHARED_BYTES: usize = 16 * 1024;

/// Calls one module, in a pool or on one host. [`Client::caller`] makes one; clone it to share it.
///
/// Calls that arrive while the last job is being confirmed go into the next, each as a task with
/// its own arguments, result, retries and cancel. There is no timer, so a lone call waits for
/// nothing. Dropping a call's future stops no other call, and does not cancel a task that was sent.
///
/// ```no_run
/// # use hostq_producer::{Client, Job};
/// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let add = client.caller(Job::module("pool:maths", "add", ()).retries(3));
/// let sum: i64 = add.run((2, 3)).await?.result_as()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Caller {
    shared: Arc<Shared>,
    id: Option<JobId>,
    traceparent: Option<String>,
}

struct Shared {
    gatherer: Gatherer,
    /// Why the job cannot be called.
    fault: Option<String>,
    /// The way to the task that gathers, which the first call starts.
    queue: Mutex<Option<mpsc::Sender<Call>>>,
}

impl Client {
    /// A [`Caller`] of `job`'s module, with `job`'s options. Make the job with `()` as its arguments.
    ///
    /// A call is one task. So if the job is a rollout, has items, or its target matches several
    /// hosts, every call fails with [`Error::Invalid`].
    pub fn caller(&self, job: Job) -> Caller {
        let (id, fault) = (job.spec.id, fault_of(&job));
        let gatherer = Gatherer { client: self.clone(), template: job };
        let shared = Arc::new(Shared { gatherer, fault, queue: Mutex::default() });
        Caller { shared, id, traceparent: None }
    }
}

fn fault_of(job: &Job) -> Option<String> {
    let spec = &job.spec;
    if spec.module.is_none() {
        Some("a caller needs a job of a module or a handler".into())
    } else if spec.serial.is_some() {
        Some("a call is one task, and cannot be a rollout".into())
    } else if spec.each.is_some() || spec.each_args.is_some() || job.retry.is_some() {
        Some("a call is one task, so a caller's job has no items and is not a retry".into())
    } else {
        job.clone().each_args([()]).check().err().map(|error| error.to_string())
    }
}

impl Caller {
    /// The same caller, whose calls have this W3C trace context. They still share jobs with the
    /// others. A malformed one is dropped.
    #[must_use]
    pub fn with_traceparent(&self, traceparent: impl Into<String>) -> Self {
        let traceparent = Some(traceparent.into()).filter(|value| is_traceparent(value));
        Self { shared: self.shared.clone(), id: self.id, traceparent }
    }

    /// The same caller, whose call is a job by itself with this ID, as with [`Job::id`]. Repeating
    /// the call then submits nothing new, and other arguments are [`Error::Conflict`].
    #[must_use]
    pub fn with_id(&self, id: JobId) -> Self {
        Self { id: Some(id), ..self.clone() }
    }

    /// Makes a call, and returns its task's ID once the broker has it.
    pub async fn submit(&self, args: impl Serialize) -> Result<TaskId, Error> {
        let args = self.encode(args)?;
        if self.may_share(&args) {
            return self.gathered(args, Reply::Id).await;
        }
        // Boxed, so that the many calls which share a job have small futures.
        let job = Box::pin(self.shared.gatherer.client.submit(self.job_alone(args))).await?;
        Ok(TaskId { job, task: 0 })
    }

    /// Makes a call, and waits until its task is final. Like [`Client::run`], it has no time limit,
    /// and once the broker has the call it waits out any outage.
    pub async fn run(&self, args: impl Serialize) -> Result<TaskStatus, Error> {
        let args = self.encode(args)?;
        if self.may_share(&args) {
            return self.gathered(args, Reply::Status).await;
        }
        let mut done = Box::pin(self.shared.gatherer.client.run(self.job_alone(args))).await?;
        done.tasks.pop().ok_or(Error::UnknownJob(done.job))
    }

    fn encode(&self, args: impl Serialize) -> Result<Json, Error> {
        self.check()?;
        Json::encode(&args)
            .map_err(|why| Error::Invalid(format!("the call's arguments are not JSON: {why}")))
    }

    fn may_share(&self, args: &Json) -> bool {
        let Gatherer { template, client } = &self.shared.gatherer;
        let may_be_long =
            template.spec.start_after.is_some() && client.needs_server(&mut template.clone());
        let is_held = template.spec.needs_server() || may_be_long;
        self.id.is_none() && !is_held && args.as_str().len() <= MOST_SHARED_BYTES
    }

    fn job_alone(&self, args: Json) -> Job {
        let mut job = self.shared.gatherer.template.clone();
        // Arguments in the work may be larger, but a task's row does not show them.
        if args.as_str().len() > limits::TASK_ARGS {
            job.spec.args = Some(args);
        } else {
            job.spec.each_args = Some(vec![args]);
        }
        job.spec.traceparent = self.traceparent.clone().or(job.spec.traceparent);
        job.calls = Some(Vec::new());
        match self.id {
            Some(id) => job.id(id),
            None => job,
        }
    }

    async fn gathered<T>(
        &self,
        args: Json,
        reply: impl FnOnce(Answer<T>) -> Reply,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        let call = Call { args, traceparent: self.traceparent.clone(), reply: reply(answer) };
        // If this fails the call is dropped, which ends the wait below.
        let _ = self.queue().send(call).await;
        receive(answered).await
    }

    fn queue(&self) -> mpsc::Sender<Call> {
        let mut queue = self.shared.queue.lock().unwrap_or_else(PoisonError::into_inner);
        queue.take_if(|queue| queue.is_closed());
        queue.get_or_insert_with(|| self.shared.gatherer.clone().start()).clone()
    }
}

async fn receive<T>(answered: oneshot::Receiver<Result<T, Error>>) -> Result<T, Error> {
    answered.await.unwrap_or_else(|_| {
        let why = "the runtime that was making the call has shut down; it may have gone out";
        Err(broker_error(BrokerErrorKind::Unreachable, why.into()).into())
    })
}

impl CallerExt for Caller {
    type Error = Error;

    fn check(&self) -> Result<(), Error> {
        self.shared.fault.as_ref().map_or(Ok(()), |fault| Err(Error::invalid(fault)))
    }

    async fn start(&self, args: Json) -> Result<(TaskId, FinalStatus<Error>), Error> {
        let args = self.encode(args)?;
        if self.may_share(&args) {
            let (for_status, status) = oneshot::channel();
            let id = self.gathered(args, |for_id| Reply::Both(for_id, for_status)).await?;
            return Ok((id, Box::pin(receive(status))));
        }
        let watch = Box::pin(self.shared.gatherer.client.start(self.job_alone(args))).await?;
        let job = watch.id();
        let status = async move {
            let mut done = watch.finish().await.map_err(|error| error.after_submit(job))?;
            done.tasks.pop().ok_or(Error::UnknownJob(job))
        };
        Ok((TaskId { job, task: 0 }, Box::pin(status)))
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Caller({:?})", self.shared.gatherer.template)
    }
}
