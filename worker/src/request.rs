//! Checking a message from a task queue: what it asks, and whether its signer may ask it.

use std::collections::BTreeSet;

use hostq_link::BrokerSettings;
use hostq_shared::{
    JobId, PublicKey, digest,
    files::CONTENTS_SECRET,
    limits,
    topology::Route,
    trust::Trust,
    wire::{
        self, Action, Cancel, Chunk, DecodeError, Drain, LogRequest, Marker, Message, Order, Part,
        PoolControl, Rejection, Work,
    },
};
use jiff::Timestamp;
use serde::Deserialize;

use crate::{instance::Instance, modules::Unusable, permission};

/// One order holds far fewer, so only a forged part could ask for more.
const MOST_TASKS_REFUSED: usize = 100_000;

/// An order that may run.
pub(crate) struct Admission {
    pub(crate) order: Order,
    pub(crate) work: Work,
    pub(crate) signer: Option<PublicKey>,
}

/// An order that may not, and what to tell its submitter.
pub(crate) struct Refusal {
    pub(crate) job: JobId,
    pub(crate) job_size: Option<u32>,
    pub(crate) tasks: Vec<u32>,
    pub(crate) reason: String,
    pub(crate) rejection: Rejection,
    /// Set if the order is of a trusted key, and another worker may have the module that it needs.
    pub(crate) missing: Option<MissingModule>,
}

pub(crate) struct MissingModule {
    pub(crate) name: String,
    /// When the order is due.
    pub(crate) not_before: Option<Timestamp>,
}

/// Whose output a request may read: with a key, only that of the tasks which it signed. If none,
/// the code and the reason.
pub(crate) type LogAccess = Result<Option<PublicKey>, (&'static str, String)>;

pub(crate) enum Request {
    Admit(Box<Admission>),
    Refuse(Box<Refusal>),
    Part(PublicKey, Box<Part>),
    /// What was put together from the parts with this signer and digest.
    Joined(Box<Request>, PublicKey, String),
    /// With a key, only for the tasks that it signed.
    Cancel(Box<Cancel>, Option<PublicKey>),
    /// With its signer.
    Drain(Box<Drain>, Option<PublicKey>),
    /// If its signer may not ask it, with the reason.
    Control(Box<PoolControl>, Result<(), String>),
    Logs(Box<LogRequest>, LogAccess),
    Marker(Box<Marker>),
    /// Its signer may ask it. The rest is for [`find_module`], which may block.
    FindModule(Box<Admission>),
    /// The machine is short of what it takes to search for the module.
    Later(String),
    Nothing,
}

/// As much of an order as is needed to reject it, whatever its version.
#[derive(Deserialize)]
struct Outline {
    namespace: String,
    target: Route,
    job: JobId,
    tasks: Vec<OutlinedTask>,
}

#[derive(Deserialize)]
struct OutlinedTask {
    task: u32,
}

/// `signer` has been verified. `serves` says whether a target is the queue that the body came from.
pub(crate) fn check(
    instance: &Instance,
    trust: &Trust,
    body: &[u8],
    signer: Option<PublicKey>,
    serves: impl Fn(&Route) -> bool,
) -> Request {
    let is_ours = |namespace: &str, target: &Route| {
        namespace == instance.broker.names().as_str() && serves(target)
    };
    // A key with limits may act only on its own tasks.
    let access =
        permission::grant_of(trust, signer).map(|grant| signer.filter(|_| !grant.is_unlimited()));
    let refuse = |job, job_size, tasks, why| {
        Request::Refuse(refusal(signer, body, job, job_size, tasks, why))
    };
    let check_order = |order: Order, most_in_a_pool| match permitted(
        instance,
        &order,
        most_in_a_pool,
        signer,
        trust,
    ) {
        Ok(work) => {
            let admission = Box::new(Admission { order, work, signer });
            match instance.modules.may_search_for(&admission.work) {
                true => Request::FindModule(admission),
                false => find_module(instance, admission, body),
            }
        }
        Err(why) => refuse_order(instance, &order, body, signer, access.is_ok(), why),
    };
    let ignore = |why: &str| {
        tracing::warn!("ignored a message: {}", hostq_shared::text::shortened(why, limits::LABEL));
        Request::Nothing
    };
    match Message::decode(body) {
        Ok(Message::Order(order)) if is_ours(order.namespace.as_str(), &order.target) => {
            check_order(*order, 1)
        }
        Ok(Message::Batch(batch))
            if is_ours(batch.0.namespace.as_str(), &batch.0.target)
                && batch.0.target.host().is_none() =>
        {
            check_order(batch.0, limits::BATCH_TASKS)
        }
        Ok(Message::Part(part)) => match (access, signer, &part.tasks) {
            _ if !part.is_possible(limits::ORDER_PARTS) => ignore("a part of no possible order"),
            (Ok(_), Some(signer), _) => Request::Part(signer, part),
            (Err(why), _, Some(tasks)) => refuse(
                part.job,
                None,
                tasks.below(u32::MAX).take(MOST_TASKS_REFUSED).collect(),
                why,
            ),
            _ => Request::Nothing,
        },
        Ok(Message::Cancel(cancel)) if is_ours(cancel.namespace.as_str(), &cancel.target) => {
            match access {
                Ok(only_of) => Request::Cancel(cancel, only_of),
                Err(why) => ignore(&format!("a cancel of job {}, since {why}", cancel.job)),
            }
        }
        Ok(Message::Drain(drain)) if is_ours(drain.namespace.as_str(), &drain.target) => {
            match access {
                _ if drain.expires < wire::now() => ignore("a drain or enable that has lapsed"),
                Ok(None) => Request::Drain(drain, signer),
                Ok(Some(_)) => ignore("a drain or enable from a key with limits"),
                Err(why) => ignore(&format!("a drain or enable, since {why}")),
            }
        }
        Ok(Message::PoolControl(control))
            if is_ours(control.namespace.as_str(), &Route::Pool(control.pool.clone())) =>
        {
            let limited = |_| Err("a key with limits may not pause or limit a pool".into());
            Request::Control(control, access.and_then(|only_of| only_of.map_or(Ok(()), limited)))
        }
        Ok(Message::LogRequest(request))
            if is_ours(request.namespace.as_str(), &request.target) =>
        {
            let lapsed = (request.expires < wire::now()).then(|| {
                Err((Chunk::LAPSED, "the request has lapsed; do the clocks agree?".into()))
            });
            Request::Logs(request, lapsed.unwrap_or(access.map_err(|why| (Chunk::UNTRUSTED, why))))
        }
        Ok(Message::Marker(marker)) => Request::Marker(marker),
        Ok(_) => ignore("it is meant for another queue or namespace"),
        Err(error @ DecodeError::Kind) => ignore(&error.to_string()),
        Err(error) => match serde_json::from_slice::<Outline>(body) {
            Ok(order) if is_ours(&order.namespace, &order.target) => {
                // serde's message can quote a value, which could be a secret.
                let why = match &error {
                    DecodeError::Malformed(error) => {
                        format!(
                            "the order is malformed at line {}, column {}",
                            error.line(),
                            error.column()
                        )
                    }
                    error => error.to_string(),
                };
                refuse(order.job, None, order.tasks.iter().map(|task| task.task).collect(), why)
            }
            _ => ignore("it is not a hostq message"),
        },
    }
}

/// Admits the order, if a module here can do its work.
pub(crate) fn find_module(instance: &Instance, admission: Box<Admission>, body: &[u8]) -> Request {
    let Admission { order, work, signer } = &*admission;
    match instance.modules.accepts(work) {
        Ok(()) => Request::Admit(admission),
        Err(Unusable::Shortage(problem)) => Request::Later(problem),
        Err(Unusable::Refused(why)) => refuse_order(instance, order, body, *signer, true, why),
    }
}

fn refuse_order(
    instance: &Instance,
    order: &Order,
    body: &[u8],
    signer: Option<PublicKey>,
    is_trusted: bool,
    why: String,
) -> Request {
    let tasks = order.tasks.iter().map(|assignment| assignment.task).collect();
    let mut refusal = refusal(signer, body, order.job, order.job_size, tasks, why);
    if is_trusted
        && let Ok(Work { action: Action::Module { name, .. }, .. }) = order.work.parse()
        && !instance.modules.has(&name)
    {
        refusal.missing = Some(MissingModule { name, not_before: order.not_before });
    }
    Request::Refuse(refusal)
}

fn refusal(
    signer: Option<PublicKey>,
    body: &[u8],
    job: JobId,
    job_size: Option<u32>,
    tasks: Vec<u32>,
    reason: String,
) -> Box<Refusal> {
    let rejection = Rejection { signer, digest: Some(digest(body)) };
    Box::new(Refusal { job, job_size, tasks, reason, rejection, missing: None })
}

fn permitted(
    instance: &Instance,
    order: &Order,
    most_in_a_pool: usize,
    signer: Option<PublicKey>,
    trust: &Trust,
) -> Result<Work, String> {
    let work: Work =
        order.work.parse().map_err(|error| match permission::grant_of(trust, signer) {
            Ok(_) => format!(
                "the work needs something that hostq {} does not know: {error}",
                env!("CARGO_PKG_VERSION")
            ),
            Err(untrusted) => untrusted,
        })?;
    permission::check(trust, signer, &work, &instance.modules)?;
    let for_hosts = work.lock.is_some() || work.priority != 0 || work.reboot.is_some();
    let contents = matches!(work.action, Action::Copy { .. }).then_some(CONTENTS_SECRET);
    let named: BTreeSet<_> = work.secret_env.iter().map(String::as_str).chain(contents).collect();
    if !order.secrets.keys().eq(named) {
        Err("its secrets are not those that its work names".into())
    } else if matches!(order.target, Route::Pool(_))
        && (!(1..=most_in_a_pool).contains(&order.tasks.len()) || for_hosts)
    {
        Err(format!(
            "a pool's order has one task, or up to {} as a batch, and no lock, priority or reboot",
            limits::BATCH_TASKS
        ))
    } else if matches!(order.target, Route::Pool(_)) && work.even_if_drained {
        Err("a drained host takes no task from a pool, so even_if_drained is for host tasks".into())
    } else if instance.is_local() && work.reboot.is_some() {
        Err("localhost cannot be rebooted".into())
    } else if order
        .tasks
        .iter()
        .any(|task| task.item.as_ref().is_some_and(|item| item.len() > limits::ITEM))
    {
        Err(format!("an item is past the limit of {} bytes", limits::ITEM))
    } else {
        check_own_args(order, &work).map(|()| work)
    }
}

fn check_own_args(order: &Order, work: &Work) -> Result<(), String> {
    let all_args = order.tasks.iter().filter_map(|task| task.args.as_ref());
    match all_args.map(|args| args.as_str().len()).max() {
        // A worker of the first release would run the same order with the work's arguments.
        Some(_) if !work.each_args || !matches!(work.action, Action::Module { .. }) => {
            Err("a task has args of its own, and its work is not a module with each_args".into())
        }
        Some(size) if size > limits::TASK_ARGS => {
            Err(format!("a task's args are past the limit of {} bytes", limits::TASK_ARGS))
        }
        _ => Ok(()),
    }
}
