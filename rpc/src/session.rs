//! What the requests of one process share.

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use hostq_admin::settings::Settings;
use hostq_producer::{Caller, Client, Error, JobId, JobStatus, Key};
use hostq_shared::{ConnectLater, without_passwords};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    budget::{Budget, Reservation},
    failure::{Failure, Kind, Result},
    message::RequestId,
};

const MOST_HELD: u32 = 1 << 30;
/// A call with an ID takes a lock and searches the history, on channels of its own.
const CALLS_WITH_IDS_AT_ONCE: usize = 64;
const MOST_ENDED_JOBS: usize = 256;

pub struct Session {
    client: Result<Client>,
    /// Why the client cannot sign.
    key_failure: Option<Failure>,
    /// For waiting requests and open callers, which stay for as long as the other end likes.
    held: Budget,
    pub calls_with_ids: Semaphore,
    /// Ends every wait.
    pub closed: CancellationToken,
    /// For each ID, the token that abandons it, and how many requests in flight have it.
    in_flight: Mutex<HashMap<String, (CancellationToken, usize)>>,
    callers: Mutex<Callers>,
    /// The latest confidential jobs to end, so that `logs` need not search the history for them.
    ended_jobs: Mutex<VecDeque<JobStatus>>,
}

#[derive(Default)]
struct Callers {
    open: HashMap<u64, (Caller, Reservation)>,
    last: u64,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    /// A bad setting or key fails only the requests that need it, where a library can show why.
    pub fn new(settings: &Settings, trust: Option<PathBuf>) -> Self {
        let unusable = |kind: Kind, why: String| kind.because(without_passwords(&why));
        let key = match settings.key_file() {
            Some(path) => Key::read(path).map_err(|why| unusable(Kind::Key, why.to_string())),
            None => Err(Error::NoKey.into()),
        };
        let client = || -> Result<Client, hostq_admin::Error> {
            let mut client = settings.trusting(settings.reader()?, trust);
            if let Ok(key) = &key {
                client = client.key(key.clone());
            }
            Ok(client.connect_later()?)
        };
        Self {
            client: client().map_err(|why| unusable(Kind::Settings, why.to_string())),
            key_failure: key.err(),
            held: Budget::new(MOST_HELD),
            calls_with_ids: Semaphore::new(CALLS_WITH_IDS_AT_ONCE),
            closed: CancellationToken::new(),
            in_flight: Mutex::default(),
            callers: Mutex::default(),
            ended_jobs: Mutex::default(),
        }
    }

    /// The client, for a method that signs nothing.
    pub fn reader(&self) -> Result<&Client> {
        self.client.as_ref().map_err(Failure::clone)
    }

    /// The client, if it has a key. Without one it would submit tasks that workers reject.
    pub fn signer(&self) -> Result<&Client> {
        let client = self.reader()?;
        self.key_failure.clone().map_or(Ok(client), Err)
    }

    pub fn hold(&self, bytes: usize) -> Result<Reservation> {
        let why = "too many requests are waiting, or too many callers are open";
        self.held.try_reserve(bytes).ok_or_else(|| Kind::Busy.because(why))
    }

    /// Notes that a request is in flight, and gives the token that says it was abandoned.
    pub fn begin(&self, id: &RequestId) -> CancellationToken {
        let mut in_flight = lock(&self.in_flight);
        let (abandoned, count) = in_flight.entry(id.as_str().into()).or_default();
        *count += 1;
        abandoned.clone()
    }

    pub fn end(&self, id: &RequestId) {
        let mut in_flight = lock(&self.in_flight);
        match in_flight.get_mut(id.as_str()) {
            Some((_, count)) if *count > 1 => *count -= 1,
            _ => drop(in_flight.remove(id.as_str())),
        }
    }

    /// Says whether the request was in flight.
    pub fn abandon(&self, id: &RequestId) -> bool {
        lock(&self.in_flight).get(id.as_str()).map(|(abandoned, _)| abandoned.cancel()).is_some()
    }

    pub fn remember_ended(&self, job: JobStatus) {
        let mut jobs = lock(&self.ended_jobs);
        jobs.push_front(job);
        jobs.truncate(MOST_ENDED_JOBS);
    }

    pub fn ended_job(&self, id: JobId) -> Option<JobStatus> {
        lock(&self.ended_jobs).iter().find(|job| job.job == id).cloned()
    }

    pub fn open_caller(&self, caller: Caller, reservation: Reservation) -> u64 {
        let Callers { open, last } = &mut *lock(&self.callers);
        *last += 1;
        open.insert(*last, (caller, reservation));
        *last
    }

    pub fn caller(&self, number: u64) -> Result<Caller> {
        let caller = lock(&self.callers).open.get(&number).map(|(caller, _)| caller.clone());
        caller.ok_or_else(|| not_open(number))
    }

    pub fn close_caller(&self, number: u64) -> Result<()> {
        lock(&self.callers).open.remove(&number).map(drop).ok_or_else(|| not_open(number))
    }
}

fn not_open(caller: u64) -> Failure {
    Kind::InvalidParams.because(format!("caller {caller} is not open; `open_caller` opens one"))
}
