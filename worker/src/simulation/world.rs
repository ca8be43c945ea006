//! The simulated world, and the steps and faults by which it changes.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use hostq_link::BrokerSettings;
use hostq_shared::{
    Entry,
    topology::Route,
    wire::{Assignment, Cancel, Event, Json, Message, Order, State},
};
use tokio::sync::Semaphore;

use super::{
    broker::{Broker, Queued},
    checks,
    host::{Connection, Host, Process, SIGNER, Worker, pool},
    jobs::{Job, job_of},
    machine::Clock,
};
use crate::{
    engine::{Effect, Input, TurnInput},
    instance::Instance,
    pool_delivery::{Body, Headers, PoolDelivery, Settlement},
    problems::Cause,
    request::{self, Request},
    steps::{self, Run},
};

const STEPS_WITH_FAULTS: usize = 120;
const MOST_JOBS: usize = 3;
/// A world that has not finished this long after its last fault never will.
const TIME_TO_FINISH: Duration = Duration::from_secs(120);
const MOST_STEPS_TO_FINISH: usize = 20_000;

/// Something that one host can do next.
#[derive(Debug, Clone, Copy)]
enum Step {
    StartWorker,
    Connect,
    DeliverFromHostQueue,
    DeliverCancel,
    DeliverFromPool,
    TakeTurn,
    Run,
    Signal(usize),
    Exit(usize),
    Publish,
    Acknowledge,
    Settle,
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    Duplicate,
    Cancel,
    CutLink,
    Crash,
    CrashBeforeSync,
    CutPower,
    Stop,
    FillOrFreeDisk,
    BreakOrMendFork,
    Stall,
}

pub(super) struct World {
    random: Rng,
    clock: Clock,
    broker: Broker,
    hosts: [Host; 2],
    jobs: Vec<Job>,
    /// Every order so far, with its queue.
    orders: Vec<(Route, String)>,
    cannot_fork: [bool; 2],
    is_verbose: bool,
}

impl World {
    pub(super) fn new(seed: u64, is_verbose: bool) -> Self {
        let (mut random, mut broker) = (Rng::with_seed(seed), Broker::default());
        broker.has_classic_queues = random.u8(..4) == 0;
        let is_ephemeral = random.bool();
        Self {
            hosts: [Host::new(&mut random, "a", false), Host::new(&mut random, "b", is_ephemeral)],
            random,
            clock: Clock::new(),
            broker,
            jobs: Vec::new(),
            orders: Vec::new(),
            cannot_fork: [false; 2],
            is_verbose,
        }
    }

    pub(super) fn run(mut self) {
        let steps_per_fault = self.random.choice([5, 12, 40]).unwrap();
        self.submit();
        for _ in 0..STEPS_WITH_FAULTS {
            if self.jobs.len() < MOST_JOBS && self.random.u8(..25) == 0 {
                self.submit();
            } else if self.random.u8(..steps_per_fault) == 0 {
                self.fault();
            } else {
                self.step();
            }
        }
        self.end_faults();
        let end = self.clock.elapsed.get() + TIME_TO_FINISH;
        for _ in 0..MOST_STEPS_TO_FINISH {
            let is_idle = |host: &Host| host.worker.as_ref().is_some_and(|w| w.engine.is_idle());
            let has_stepped = self.step();
            let is_done = || {
                self.broker.waiting.is_empty()
                    && self.hosts.iter().all(is_idle)
                    && self.jobs.iter().all(Job::is_finished)
            };
            if self.clock.elapsed.get() > end || (!has_stepped && is_done()) {
                return self.jobs.iter().for_each(|job| checks::at_end(job, &self.broker));
            }
        }
        panic!("promise 1: the workers are busy for ever");
    }

    fn log(&self, what: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{:>8.3?} {what}", self.clock.elapsed.get());
        }
    }

    fn submit(&mut self) {
        let (host, is_for_pool) = (&self.hosts[self.random.usize(..2)], self.random.bool());
        let target = host.instance.route.clone().filter(|_| !is_for_pool).unwrap_or_else(pool);
        let mut job = Job::random(&mut self.random, target.clone());
        let tasks: Vec<_> =
            (0..job.tasks.len() as u32).map(|task| Assignment { task, item: None }).collect();
        for tasks in tasks.chunks(if job.is_in_pool() { 1 } else { 2 }) {
            let order = Order {
                namespace: host.instance.broker.names().clone(),
                target: target.clone(),
                job: job.id,
                deadline: self.clock.now() + Duration::from_secs(24 * 3600),
                not_before: None,
                work: Json::of(&job.work),
                tasks: tasks.into(),
                secrets: Default::default(),
                job_size: None,
                journal: (!job.is_in_pool()).then_some(host.journal_id),
                again: false,
                traceparent: None,
            };
            let body = Message::from(order).encode();
            self.log(format_args!("submit {body}"));
            self.broker.queue(&target).push_back(Queued::new(body.clone()));
            tasks.iter().for_each(|task| job.tasks[task.task as usize].order = body.clone());
            self.orders.push((target.clone(), body));
        }
        self.jobs.push(job);
    }

    fn fault(&mut self) {
        use Fault::*;
        let faults = [
            Duplicate,
            Cancel,
            CutLink,
            CutLink,
            Crash,
            CrashBeforeSync,
            CutPower,
            Stop,
            FillOrFreeDisk,
            BreakOrMendFork,
            Stall,
        ];
        let (fault, index) = (self.random.choice(faults).unwrap(), self.random.usize(..2));
        self.log(format_args!("{index} FAULT {fault:?}"));
        let (host, broker, random) = (&mut self.hosts[index], &mut self.broker, &mut self.random);
        match (fault, &mut host.worker) {
            (Duplicate, _) => {
                let (route, body) = random.choice(&self.orders).unwrap();
                broker.queue(route).push_back(Queued::new(body.clone()));
                let tasks = self.jobs.iter_mut().flat_map(|job| &mut job.tasks);
                tasks.for_each(|task| task.may_repeat |= task.order == *body);
            }
            (Cancel, _) => self.cancel(),
            (CutLink, _) => host.disconnect(broker),
            (Crash, _) => host.end_worker(broker, random),
            (CutPower, _) => {
                host.cut_power(broker, random);
                let of_host = |job: &&mut Job| {
                    job.is_in_pool() || Some(&job.target) == host.instance.route.as_ref()
                };
                for job in self.jobs.iter_mut().filter(of_host) {
                    job.tasks.iter_mut().for_each(|task| task.power_cuts += 1);
                }
            }
            (BreakOrMendFork, _) => self.set_cannot_fork(index, !self.cannot_fork[index]),
            (Stall, _) => {
                let stall = Duration::from_millis(random.choice([30, 400, 400, 35_000]).unwrap());
                self.clock.elapsed.update(|elapsed| elapsed + stall);
            }
            (CrashBeforeSync, Some(worker)) => worker.engine.machine.fails_to_sync = true,
            (Stop, Some(worker)) => {
                worker.inbox.push_back(Input::Stop);
                let tasks = self.jobs.iter_mut().flat_map(|job| &mut job.tasks);
                tasks.for_each(|task| task.may_repeat = true);
            }
            (FillOrFreeDisk, Some(worker)) => worker.engine.machine.is_disk_full ^= true,
            (_, None) => {}
        }
    }

    fn cancel(&mut self) {
        let job = self.random.choice(&mut self.jobs).unwrap();
        job.is_cancelled = true;
        let cancel = Cancel {
            namespace: self.hosts[0].instance.broker.names().clone(),
            target: job.target.clone(),
            job: job.id,
            tasks: (0..job.tasks.len() as u32).collect(),
        };
        let body = Message::from(cancel).encode();
        match job.is_in_pool() {
            true => self.broker.cancels.push(body),
            false => self.broker.queue(&job.target).push_back(Queued::new(body)),
        }
    }

    fn set_cannot_fork(&mut self, index: usize, cannot_fork: bool) {
        self.cannot_fork[index] = cannot_fork;
        if !cannot_fork && let Host { instance, worker: Some(worker), .. } = &mut self.hosts[index]
        {
            instance.problems.set(Cause::Processes, None);
            worker.inbox.push_back(Input::Wake);
        }
    }

    fn end_faults(&mut self) {
        self.log(format_args!("the faults end"));
        for index in 0..2 {
            self.set_cannot_fork(index, false);
            if let Some(worker) = &mut self.hosts[index].worker {
                worker.engine.machine.is_disk_full = false;
            }
        }
    }

    /// Takes one of the possible steps. If there is none, it lets time pass and gives `false`.
    fn step(&mut self) -> bool {
        let now = self.clock.now();
        let due: Vec<_> = self
            .broker
            .waiting
            .extract_if(.., |queued| queued.headers.not_before <= Some(now))
            .collect();
        self.broker.queue(&pool()).extend(due);
        let possible: Vec<_> = (0..2)
            .flat_map(|index| self.possible_steps(index).into_iter().map(move |step| (index, step)))
            .collect();
        let Some((index, step)) = self.random.choice(possible) else {
            self.wait();
            return false;
        };
        self.log(format_args!("{index} {step:?}"));
        match step {
            Step::StartWorker => self.hosts[index].start_worker(&self.clock, &mut self.random),
            Step::TakeTurn => self.take_turn(index),
            Step::Run => self.run_step(index),
            Step::Signal(slot) => {
                let host = &mut self.hosts[index];
                let process = host.slots.get_mut(&slot).unwrap();
                checks::at_signal(
                    job_of(&mut self.jobs, process.run.task.spec.job),
                    host.instance.is_ephemeral(),
                );
                process.is_signalled = true;
            }
            Step::Exit(slot) => self.exit(index, slot),
            step => self.talk_to_broker(index, step),
        }
        true
    }

    fn wait(&mut self) {
        let (now, elapsed) = (self.clock.now(), self.clock.elapsed.get());
        let workers = self.hosts.iter().filter_map(|host| Some(host.worker.as_ref()?.wakes_at));
        let processes = self.hosts.iter().flat_map(|host| host.slots.values());
        let exits = processes.filter(|process| process.is_alive).map(|process| process.ends_at);
        let waits = self.broker.waiting.iter().filter_map(|queued| queued.headers.not_before);
        let waits = waits.map(|due| elapsed + due.duration_since(now).unsigned_abs());
        self.clock.elapsed.set(workers.chain(exits).chain(waits).min().unwrap());
    }

    fn possible_steps(&mut self, index: usize) -> Vec<Step> {
        let (host, elapsed) = (&self.hosts[index], self.clock.elapsed.get());
        let alive = host.slots.iter().filter(|(_, process)| process.is_alive);
        let ending =
            alive.filter(|(_, process)| process.is_signalled || process.ends_at <= elapsed);
        let mut steps: Vec<_> = ending.map(|(slot, _)| Step::Exit(*slot)).collect();
        let Some(worker) = &host.worker else { return [steps, vec![Step::StartWorker]].concat() };
        let cancelled = worker.watched.iter().filter(|run| run.cancel.is_cancelled());
        let slots = cancelled.map(|run| run.progress.slot);
        steps.extend(slots.filter(|slot| !host.slots[slot].is_signalled).map(Step::Signal));
        let mut allow = |step, is_possible: bool| steps.extend(is_possible.then_some(step));
        allow(Step::TakeTurn, !worker.inbox.is_empty() || worker.wakes_at <= elapsed);
        allow(Step::Run, worker.to_run.iter().any(|effect| can_run(&host.instance, effect)));
        allow(Step::Connect, worker.connection.is_none());
        if let Some(connection) = &worker.connection {
            let has_orders = host
                .instance
                .route
                .as_ref()
                .is_some_and(|route| !self.broker.queue(route).is_empty());
            let has_room =
                connection.unacked_of_pool.len() < usize::from(*worker.engine.prefetch().borrow());
            allow(Step::DeliverFromHostQueue, has_orders || !connection.has_caught_up);
            allow(Step::DeliverCancel, connection.cancels_read < self.broker.cancels.len());
            allow(Step::DeliverFromPool, has_room && !self.broker.queue(&pool()).is_empty());
            allow(Step::Publish, connection.batch.is_some());
            allow(Step::Acknowledge, connection.ack_through.is_some());
            allow(Step::Settle, !connection.settlements.is_empty());
        }
        steps
    }

    fn take_turn(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let worker = host.worker.as_mut().unwrap();
        // With a journal problem, a lost connection drops the cancels that wait for a turn.
        let will_commit =
            !worker.engine.machine.is_disk_full && !host.instance.problems.has(Cause::Journal);
        for input in worker.inbox.drain(..) {
            if let Input::Turn(TurnInput::Request { request: Request::Cancel(cancel, _), .. }) =
                &input
            {
                worker.cancelled.extend(will_commit.then_some(cancel.job));
            }
            worker.engine.receive(input);
        }
        let pause = match worker.engine.take_turn() {
            Err(_) if worker.engine.machine.fails_to_sync => {
                return host.end_worker(&mut self.broker, &mut self.random);
            }
            pause => pause.unwrap(),
        };
        // A real turn takes time too.
        self.clock.elapsed.update(|elapsed| elapsed + Duration::from_millis(1));
        worker.wakes_at = self.clock.elapsed.get() + pause;
        let has_problem =
            worker.engine.machine.is_disk_full || host.instance.problems.has(Cause::Processes);
        let takes_no_work = worker.engine.status().borrow().problem.is_some()
            && *worker.engine.prefetch().borrow() == 0;
        assert_eq!(has_problem, takes_no_work, "promise 7: it must say why it takes no work");
        for effect in worker.engine.machine.effects.drain(..) {
            match (effect, &mut worker.connection) {
                (Effect::Start(run), _) => {
                    let is_new = run.progress.step == steps::Step::Action;
                    assert!(!has_problem || !is_new, "promise 7: a start despite a problem");
                    assert!(
                        !is_new || !worker.cancelled.contains(&run.task.spec.job),
                        "a start despite a cancel"
                    );
                    worker.to_run.push(Effect::Start(run));
                }
                (Effect::Publish(batch), Some(connection)) => {
                    connection.batch = Some((batch, false))
                }
                (Effect::AckThrough(tag), Some(connection)) => connection.ack_through = Some(tag),
                (Effect::Settle(settlement), Some(connection)) => {
                    connection.settlements.push(settlement)
                }
                _ => {}
            }
        }
        if worker.engine.advance_stop() {
            host.end_worker(&mut self.broker, &mut self.random);
        }
    }

    fn run_step(&mut self, index: usize) {
        let Host { instance, worker: Some(worker), slots, .. } = &mut self.hosts[index] else {
            unreachable!()
        };
        let possible: Vec<_> =
            (0..worker.to_run.len()).filter(|at| can_run(instance, &worker.to_run[*at])).collect();
        match worker.to_run.remove(self.random.choice(possible).unwrap()) {
            Effect::Adopt(run) => {
                let is_its_own = |process: &&Process| process.run.progress.run == run.progress.run;
                match slots.get(&run.progress.slot).filter(is_its_own) {
                    Some(process) if process.is_alive => worker.watched.push(run),
                    process => worker.report_from_slot(&run, process, &self.clock),
                }
            }
            Effect::Start(run) if run.cancel.is_cancelled() => worker.step_ended(&run, None),
            Effect::Start(run) if self.cannot_fork[index] => {
                instance.problems.set(Cause::Processes, Some("it cannot fork".into()));
                worker.step_ended(&run, None);
            }
            Effect::Start(run) => {
                let (job, mut ends_at) =
                    (job_of(&mut self.jobs, run.task.spec.job), self.clock.elapsed.get());
                if run.progress.step == steps::Step::Action {
                    checks::at_start(job, &run);
                    let task = &mut job.tasks[run.task.number as usize];
                    task.starts.push(run.task.attempt);
                    ends_at += task.duration;
                }
                let shares_lock = |other: &Process| {
                    other.is_alive
                        && job.work.lock.is_some()
                        && other.run.task.spec.work.lock.is_some()
                };
                assert!(!slots.values().any(shares_lock), "two processes have one lock");
                let process = Process {
                    run: run.clone(),
                    ends_at,
                    is_alive: true,
                    is_signalled: false,
                    exit: None,
                };
                let earlier = slots.insert(run.progress.slot, process);
                assert!(
                    earlier.is_none_or(|earlier| !earlier.is_alive),
                    "promise 3: a process was forgotten"
                );
                worker.watched.push(run);
            }
            _ => unreachable!(),
        }
    }

    fn exit(&mut self, index: usize, slot: usize) {
        let host = &mut self.hosts[index];
        let process = host.slots.get_mut(&slot).unwrap();
        let Run { task, progress, .. } = &process.run;
        let truth = &mut job_of(&mut self.jobs, task.spec.job).tasks[task.number as usize];
        let is_action = progress.step == steps::Step::Action;
        let state = match () {
            () if process.is_signalled => State::Cancelled,
            () if is_action && task.attempt <= truth.failures => State::Failed,
            () => State::Succeeded,
        };
        truth.exits.extend(is_action.then_some((task.attempt, state)));
        process.is_alive = false;
        process.exit = Some(Event { at: self.clock.now(), ..task.event(state) });
        if let Some(worker) = &mut host.worker
            && let Some(at) = worker.watched.iter().position(|run| run.progress.run == progress.run)
        {
            let run = worker.watched.remove(at);
            worker.step_ended(&run, process.exit.clone());
        }
    }

    fn talk_to_broker(&mut self, index: usize, step: Step) {
        let Host { instance, worker: Some(worker), .. } = &mut self.hosts[index] else {
            unreachable!()
        };
        let (Worker { inbox, connection, .. }, broker) = (worker, &mut self.broker);
        let connection = connection.get_or_insert_with(Connection::default);
        let cancel = |body: &String| {
            let request = check(instance, body, &pool());
            Input::Turn(TurnInput::Request { request, redelivered: false, tag: None })
        };
        match step {
            Step::Connect => {
                inbox.extend(broker.cancels.iter().map(cancel).chain([Input::Connected]));
                connection.cancels_read = broker.cancels.len();
            }
            Step::DeliverCancel => {
                inbox.push_back(cancel(&broker.cancels[connection.cancels_read]));
                connection.cancels_read += 1;
            }
            Step::DeliverFromHostQueue => {
                let route = instance.route.as_ref();
                let Some((queued, route)) =
                    route.and_then(|route| broker.queue(route).pop_front()).zip(route)
                else {
                    connection.has_caught_up = true;
                    return inbox.push_back(Input::Turn(TurnInput::CaughtUp));
                };
                connection.last_host_tag += 1;
                let tag = connection.last_host_tag;
                let (request, redelivered) =
                    (check(instance, &queued.body, route), queued.returns > 0);
                inbox.push_back(Input::Turn(TurnInput::Request {
                    request,
                    redelivered,
                    tag: Some(tag),
                }));
                connection.unacked_of_host.insert(tag, queued);
            }
            Step::DeliverFromPool => {
                broker.last_pool_tag += 1;
                let tag = broker.last_pool_tag;
                let queued = broker.queue(&pool()).pop_front().unwrap();
                let returns =
                    if broker.has_classic_queues { queued.returns.min(1) } else { queued.returns };
                let delivery = Arc::new(PoolDelivery {
                    pool: instance.pools[0].clone(),
                    rank: 0,
                    body: Body::InMemory(queued.body.clone().into()),
                    seal: None,
                    tag,
                    headers: Headers { deaths: queued.headers.deaths + returns, ..queued.headers },
                    is_uncounted: broker.has_classic_queues && returns > 0,
                });
                let request = Some(check(instance, &queued.body, &pool()));
                let _memory = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
                inbox.push_back(Input::Turn(TurnInput::PoolTask { request, delivery, _memory }));
                connection.unacked_of_pool.insert(tag, queued);
            }
            Step::Publish => match connection.batch.take().unwrap() {
                (batch, true) => inbox.push_back(Input::Confirmed(batch.end)),
                (batch, false) => {
                    for (topic, body) in &batch.messages {
                        if self.is_verbose {
                            println!("         {body}");
                        }
                        let (key, body) = (topic.to_string(), body.clone().into());
                        let entry = Entry { offset: 0, key, body, seal: None, sent_at: None };
                        topic.job().inspect(|job| job_of(&mut self.jobs, *job).fold.read(&entry));
                    }
                    connection.batch = Some((batch, true));
                }
            },
            Step::Acknowledge => {
                let through = connection.ack_through.take().unwrap();
                connection.unacked_of_host.retain(|tag, _| *tag > through);
            }
            // A requeue is two steps: the copy is published, and later the original is acknowledged.
            _ => match connection
                .settlements
                .remove(self.random.usize(..connection.settlements.len()))
            {
                Settlement::Requeue(delivery, headers) => {
                    let body = String::from_utf8(delivery.body.read().unwrap()).unwrap();
                    broker.waiting.push(Queued { body, headers, returns: 0 });
                    connection.settlements.push(Settlement::Ack(delivery));
                }
                Settlement::Ack(delivery) => {
                    connection.unacked_of_pool.remove(&delivery.tag);
                    inbox.push_back(Input::Settled);
                }
            },
        }
    }
}

fn check(instance: &Instance, body: &str, route: &Route) -> Request {
    let trust = instance.trust.current().unwrap();
    request::check(instance, &trust, body.as_bytes(), Some(*SIGNER), |target| target == route)
}

/// The runner holds back a step after the action for as long as it cannot start processes.
fn can_run(instance: &Instance, effect: &Effect) -> bool {
    let waits = |run: &Run| run.progress.step != steps::Step::Action && !run.cancel.is_cancelled();
    !matches!(effect, Effect::Start(run) if waits(run) && instance.problems.has(Cause::Processes))
}
