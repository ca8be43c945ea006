//! Running the engine on a thread, with the real clock, disk, runner and broker.

use std::{
    fs, io,
    sync::{Arc, mpsc},
    task::{self, Poll, Wake, Waker},
    thread,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use hostq_shared::{JobId, PublicKey, wire};
use jiff::Timestamp;
use tokio::{
    runtime,
    sync::{mpsc::UnboundedSender, oneshot, watch},
};
use tracing::Instrument;
use uuid::Uuid;

use crate::{
    Error, disk,
    engine::{
        Allowance, Effect, Engine, Input, Machine, OutboxBatch, Prefetch, TurnInput, WorkerStatus,
    },
    instance::Instance,
    journal::{self, Journal, KnownTask},
    repair::{Repair, prepare_slots},
    runner::Runner,
    settlement::Reply,
    steps::Run,
};

/// Where the effects for the broker go, for as long as one connection lasts.
pub(crate) struct BrokerSenders {
    pub(crate) results: UnboundedSender<OutboxBatch>,
    pub(crate) ack_through: watch::Sender<u64>,
    pub(crate) replies: UnboundedSender<Reply>,
}

enum Command {
    Input(Input),
    /// A step that runs inside the worker has news.
    PollSteps,
    Connect(BrokerSenders),
    LookUp(JobId, u32, oneshot::Sender<Option<(KnownTask, Option<PublicKey>)>>),
    WhenIdle(oneshot::Sender<()>),
    DrainProgress(oneshot::Sender<&'static str>),
}

#[derive(Clone)]
pub(crate) struct EngineHandle {
    commands: mpsc::Sender<Command>,
    pub(crate) journal: Uuid,
    pub(crate) status: watch::Receiver<WorkerStatus>,
    pub(crate) prefetch: watch::Receiver<Prefetch>,
    pub(crate) allowances: watch::Receiver<Vec<Allowance>>,
}

// Sending fails only once the engine has ended, and then nobody needs to hear.
impl EngineHandle {
    pub(crate) fn send(&self, input: Input) {
        let _ = self.commands.send(Command::Input(input));
    }

    pub(crate) fn connect(&self, senders: BrokerSenders) {
        let _ = self.commands.send(Command::Connect(senders));
    }

    pub(crate) async fn look_up(
        &self,
        job: JobId,
        task: u32,
    ) -> Option<(KnownTask, Option<PublicKey>)> {
        let (answer, known) = oneshot::channel();
        let _ = self.commands.send(Command::LookUp(job, task, answer));
        known.await.ok().flatten()
    }

    /// [`Engine::drain_progress`], once the engine has had a turn at all that was sent before.
    pub(crate) async fn drain_progress(&self) -> Option<&'static str> {
        let (answer, progress) = oneshot::channel();
        let _ = self.commands.send(Command::DrainProgress(answer));
        progress.await.ok()
    }

    /// Waits until the engine has had a turn at all that was sent before.
    pub(crate) async fn after_a_turn(&self) {
        self.drain_progress().await;
    }

    /// Waits until no task is unfinished, and every result is out.
    pub(crate) async fn until_idle(&self) {
        let (waiter, idle) = oneshot::channel();
        let _ = self.commands.send(Command::WhenIdle(waiter));
        let _ = idle.await;
    }
}

type Outcome = oneshot::Receiver<Result<(), Error>>;

pub(crate) fn start(journal: Journal, runner: Runner) -> Result<(EngineHandle, Outcome), Error> {
    let ((commands, inbox), instance) = (mpsc::channel(), runner.instance.clone());
    let (runner, runtime) = (Arc::new(runner), runtime::Handle::current());
    let machine = RealMachine {
        runner,
        runtime,
        commands: commands.clone(),
        in_process: FuturesUnordered::new(),
        broker: None,
    };
    let path = instance.state_dir.journal();
    let mut engine = Engine::recover(instance.clone(), journal, machine)
        .map_err(|error| Error::Journal { path, why: format!("it is damaged ({error})") })?;
    prepare_slots(&instance, &engine)?;
    engine.adopt_running()?;
    let (journal, status, prefetch) = (engine.journal.identity, engine.status(), engine.prefetch());
    let (allowances, (report, outcome)) = (engine.allowances(), oneshot::channel());
    thread::Builder::new()
        .name("hostq-engine".into())
        .spawn(move || drop(report.send(run(engine, &instance, &inbox))))
        .map_err(Error::system("start a thread"))?;
    Ok((EngineHandle { commands, journal, status, prefetch, allowances }, outcome))
}

fn run(
    mut engine: Engine<RealMachine>,
    instance: &Instance,
    inbox: &mpsc::Receiver<Command>,
) -> Result<(), Error> {
    let (mut turn_at, mut repair, mut idle_waiter) = (Instant::now(), Repair::default(), None);
    let runtime = engine.machine.runtime.clone();
    let (_in_runtime, waker) =
        (runtime.enter(), Waker::from(Arc::new(StepWaker(engine.machine.commands.clone()))));
    loop {
        let (mut drain_askers, mut has_news) = (Vec::new(), poll_steps(&mut engine, &waker));
        let pause = if has_news { Duration::ZERO } else { turn_at - Instant::now() };
        // The prefetch and the slots bound how much can have piled up.
        for command in inbox.recv_timeout(pause).into_iter().chain(inbox.try_iter()) {
            has_news |= !matches!(command, Command::PollSteps);
            match command {
                Command::PollSteps => {}
                Command::Input(input) => engine.receive(input),
                Command::Connect(senders) => {
                    engine.machine.broker = Some(senders);
                    engine.receive(Input::Connected);
                }
                Command::LookUp(job, task, answer) => {
                    let with_requester = |known: KnownTask| {
                        let requester = engine.journal.requester(known.row).ok().flatten();
                        (known, requester)
                    };
                    drop(
                        answer.send(
                            engine.journal.known(job, task).ok().flatten().map(with_requester),
                        ),
                    )
                }
                Command::WhenIdle(waiter) => idle_waiter = Some(waiter),
                Command::DrainProgress(asker) => drain_askers.push(asker),
            }
        }
        has_news |= poll_steps(&mut engine, &waker);
        if !has_news && Instant::now() < turn_at {
            continue;
        }
        let pause = match repair.check(instance, &mut engine) {
            Some(problem) => engine.skip_turn(problem)?,
            None => engine.take_turn()?,
        };
        turn_at = Instant::now() + pause;
        for asker in drain_askers {
            let _ = asker.send(engine.drain_progress());
        }
        if let Some(waiter) = idle_waiter.take_if(|_| engine.is_idle()) {
            let _ = waiter.send(());
        }
        if engine.advance_stop() {
            return Ok(());
        }
    }
}

/// Gives the engine the ends of the steps inside the worker, and says whether there were any.
fn poll_steps(engine: &mut Engine<RealMachine>, waker: &Waker) -> bool {
    let (mut context, mut has_ended) = (task::Context::from_waker(waker), false);
    while let Poll::Ready(Some(ended)) = engine.machine.in_process.poll_next_unpin(&mut context) {
        engine.receive(ended);
        has_ended = true;
    }
    has_ended
}

struct StepWaker(mpsc::Sender<Command>);

impl Wake for StepWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(Command::PollSteps);
    }
}

struct RealMachine {
    runner: Arc<Runner>,
    runtime: runtime::Handle,
    commands: mpsc::Sender<Command>,
    /// The steps that run inside the worker. The engine's thread polls them itself, which spares
    /// each call of a handler a stop on the runtime's thread, both ways.
    in_process: FuturesUnordered<BoxFuture<'static, Input>>,
    broker: Option<BrokerSenders>,
}

impl RealMachine {
    fn spawn(&self, run: Run, is_adopted: bool) {
        let (runner, task, is_in_process) =
            (self.runner.clone(), &run.task, run.progress.in_process);
        let (job, traceparent) = (task.spec.job, task.traceparent());
        let span = tracing::info_span!("task", %job, task = task.number, attempt = task.attempt, traceparent);
        let step = async move {
            let ending =
                if is_adopted { runner.adopt(&run).await } else { runner.start(&run).await };
            Input::Turn(TurnInput::StepEnded { row: run.task.row, ending: ending.map(Box::new) })
        };
        if is_in_process {
            self.in_process.push(step.instrument(span).boxed());
        } else {
            let commands = self.commands.clone();
            self.runtime.spawn(
                step.instrument(span).map(move |ended| drop(commands.send(Command::Input(ended)))),
            );
        }
    }
}

impl Machine for RealMachine {
    fn now(&self) -> Timestamp {
        wire::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn new_run_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn jitter(&self) -> f64 {
        fastrand::f64()
    }

    fn boot_id(&self) -> String {
        self.runner.instance.boot_id()
    }

    fn is_disk_full(&self) -> bool {
        disk::is_full(&self.runner.instance.state_dir)
    }

    fn commit(&mut self, journal: &Journal) -> journal::Result<()> {
        journal.commit()
    }

    fn sync(&mut self, journal: &mut Journal) -> io::Result<()> {
        journal.sync()
    }

    fn carry_out(&mut self, effect: Effect) {
        // A send fails if the connection has just been lost, of which the engine is about to hear.
        match (effect, &self.broker) {
            (Effect::Start(run), _) => self.spawn(run, false),
            (Effect::Adopt(run), _) => self.spawn(run, true),
            (Effect::RemoveOutput(folder), _) => drop(fs::remove_dir_all(folder)),
            (Effect::Publish(batch), Some(broker)) => drop(broker.results.send(batch)),
            (Effect::AckThrough(tag), Some(broker)) => drop(broker.ack_through.send(tag)),
            (Effect::Reply(reply), Some(broker)) => drop(broker.replies.send(reply)),
            (_, None) => {}
        }
    }
}
