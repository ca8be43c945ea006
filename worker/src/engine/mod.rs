//! The engine: the one thread that owns the journal and makes every decision.
//!
//! It works in turns. A turn takes all the input that has piled up, changes the journal in one
//! transaction, and only after the commit lets anything happen outside: an ack, a spawn, a result.
//! So a burst costs one fsync, and a lone task waits for no timer.

mod admit;
mod finish;
mod main_loop;
mod outbox;
mod pace;
mod pool;
mod repair;
mod schedule;
mod standing;
mod stopping;
mod turn;
mod upkeep;

use std::{
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use hostq_link::Receipt;
use hostq_shared::{JobId, PublicKey, topology::Topic, wire::Part};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender, oneshot, watch};
use uuid::Uuid;

use self::main_loop::Engine;
use crate::{
    Error,
    journal::{Journal, Known},
    pool_delivery::{PoolDelivery, Settlement},
    request::Request,
    runner::Runner,
    site::Site,
    steps::Ending,
};

pub(crate) use standing::Standing;

pub(crate) enum Input {
    /// What a turn works on. It is kept until a turn has committed it.
    Work(Work),
    Connected(Outlets),
    Disconnected,
    /// The broker has confirmed the outbox up to this position.
    Confirmed(i64),
    /// One settlement has been carried out.
    Settled,
    /// The history may have lost recent results.
    Resend,
    /// The broker took back a delivery that had been held this long.
    AckTimeout(Duration),
    Ask(JobId, u32, oneshot::Sender<Option<Known>>),
    /// Answers once nothing is unfinished and every result is out.
    WhenIdle(oneshot::Sender<()>),
    /// A problem has begun or ended.
    Wake,
    Stop,
}

pub(crate) enum Work {
    /// From the host's own queue, with a receipt, or from the stream of cancels.
    Request {
        request: Request,
        redelivered: bool,
        receipt: Option<Box<Receipt>>,
    },
    Part(PublicKey, Box<Part>, Joining),
    PoolTask {
        /// `None` if a problem of the worker's own keeps it from judging the order.
        request: Option<Request>,
        delivery: Arc<PoolDelivery>,
        /// Its share of the memory for pools' orders, which is free again once a turn is done with it.
        _memory: OwnedSemaphorePermit,
    },
    QueueWasDeleted,
    /// All that waited in the host's queue at connect has been taken in.
    CaughtUp,
    /// A step has ended, or turns out never to have begun.
    Stepped {
        row: i64,
        ending: Option<Box<Ending>>,
    },
}

/// Where to say that a part is in the journal, with the whole order's body if that is now complete.
pub(crate) type Joining = UnboundedSender<Option<String>>;

/// The ways from the engine to the broker, for as long as one connection lasts.
pub(crate) struct Outlets {
    pub(crate) results: UnboundedSender<(i64, Vec<(Topic, String)>)>,
    /// The last delivery from the host's queue that is safe in the journal.
    pub(crate) journaled: watch::Sender<Option<Receipt>>,
    pub(crate) settlements: UnboundedSender<Settlement>,
}

#[derive(Clone)]
pub(crate) struct EngineHandle {
    inputs: mpsc::Sender<Input>,
    pub(crate) journal: Uuid,
    pub(crate) standing: watch::Receiver<Standing>,
    /// How many deliveries to hold from each pool.
    pub(crate) appetite: watch::Receiver<u16>,
}

impl EngineHandle {
    /// An engine that has ended needs to hear nothing.
    pub(crate) fn send(&self, input: Input) {
        let _ = self.inputs.send(input);
    }
}

type Outcome = oneshot::Receiver<Result<(), Error>>;

pub(crate) fn start(
    site: Arc<Site>,
    journal: Journal,
    runner: Arc<Runner>,
) -> Result<(EngineHandle, Outcome), Error> {
    let (inputs, inbox) = mpsc::channel();
    let identity = journal.identity;
    let engine = Engine::new(site, journal, runner, inputs.clone())?;
    let (standing, appetite) =
        (engine.bulletin.standing.subscribe(), engine.bulletin.appetite.subscribe());
    let (report, outcome) = oneshot::channel();
    let main = move || drop(report.send(engine.run(&inbox)));
    thread::Builder::new()
        .name("hostq-engine".into())
        .spawn(main)
        .map_err(Error::system("start a thread"))?;
    Ok((EngineHandle { inputs, journal: identity, standing, appetite }, outcome))
}
