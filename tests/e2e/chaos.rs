//! Tasks that note each of their starts, run through faults that a seed chooses.
//!
//! Before each fault every host is running a task that cannot end until after it, and another job
//! is on its way, so that the fault also falls on submits, intake, spawns and results. A pool has
//! the same jobs, in batches, and one rollout runs through it all while its driver is cut off and killed.

use std::{
    collections::{BTreeMap, HashSet},
    env, thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hostq_tests::{Background, Broker, Fleet, Relay, Signal, eventually, private_broker};

use crate::{
    batches::await_takers,
    outages::QUEUES_SETTLE,
    shorthand::{attend, column, shell},
};

const HOSTS: [&str; 4] = ["web1", "web2", "web3", "web4"];
/// An item is a round, a number in it, and a pause. A round's first task waits to be let go.
const TASK: &str = r#"echo "$HOSTQ_HOST $HOSTQ_ITEM" >>$STARTS; set -- $HOSTQ_ITEM
    if [ $2 = 0 ]; then until [ -e go.$1 ]; do sleep 0.1; done; else sleep $3; fi
    echo "$HOSTQ_ITEM""#;

const WINDOW: usize = 2;
/// As each round is let go, so are as many of the rollout's tasks as there are hosts.
const STEP: &str = r#"echo "start $HOSTQ_TASK" >>steps
    until [ -e go.$((HOSTQ_TASK / HOSTS)) ]; do sleep 0.1; done; echo "end $HOSTQ_TASK" >>steps"#;

/// A rollout with one task on each host for each round, and whoever drives it now.
struct Rollout<'a> {
    fleet: &'a Fleet,
    relay: Relay,
    url: String,
    job: String,
    driver: Background,
}

impl<'a> Rollout<'a> {
    fn start(fleet: &'a Fleet, broker: &Broker, rounds: usize) -> Self {
        let relay = Relay::to(broker.port());
        let url = broker.url_at(relay.port());
        let words = format!("all --each - --serial {WINDOW} --env HOSTS={}", HOSTS.len());
        let (driver, job) =
            attend(shell(fleet, &words, STEP).stdin("x\n".repeat(rounds)).env("HOSTQ_URL", &url));
        Self { fleet, relay, url, job, driver }
    }

    fn disturb(&mut self, random: &mut Rng) {
        match random.u8(..3) {
            0 => self.driver.signal(Signal::SIGKILL),
            1 => self.relay.cut(),
            _ => {}
        }
    }

    fn keep_driven(&mut self) {
        self.relay.heal();
        if self.driver.has_ended() {
            self.driver =
                self.fleet.hostq(["resume", &self.job]).env("HOSTQ_URL", &self.url).spawn();
        }
    }

    fn assert_each_task_ran_once_within_the_window(&mut self, size: usize) {
        let fleet = self.fleet;
        let steps = || fleet.read("steps");
        eventually("the rollout is over", || {
            self.keep_driven();
            self.fleet.run(["status", &self.job]).code < 2
        });
        let job = self.fleet.run(["status", "--json", &self.job]).success().json();
        assert_eq!(column(&job, "attempts"), serde_json::json!(vec![1; size]));
        let (mut started, mut running) = (HashSet::new(), 0);
        for (step, task) in steps().lines().filter_map(|line| line.split_once(' ')) {
            running = if step == "start" { running + 1 } else { running - 1 };
            assert!(
                running <= WINDOW && (step == "end" || started.insert(task.to_owned())),
                "{}",
                steps()
            );
        }
        assert_eq!(started.len(), size);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillWorker,
    StopWorker,
    CutLink,
    SilenceLink,
    KillBroker,
    AllAtOnce,
}

/// The worst kinds come first, so that a short run has them too.
fn draw_faults(random: &mut Rng, count: usize) -> Vec<Fault> {
    use Fault::*;
    let mut draw = || match random.u8(..100) {
        0..50 => KillWorker,
        50..60 => StopWorker,
        60..91 => CutLink,
        91..95 => SilenceLink,
        95..98 => KillBroker,
        _ => AllAtOnce,
    };
    let certain = [AllAtOnce, KillWorker, CutLink].into_iter();
    let mut faults: Vec<_> = certain.chain((0..).map(|_| draw())).take(count).collect();
    random.shuffle(&mut faults);
    faults
}

/// `meanwhile` runs before anything is mended.
fn inflict(
    fault: Fault,
    (fleet, broker): (&Fleet, &mut Broker),
    (host, relay): (&str, &Relay),
    meanwhile: impl FnOnce(),
) {
    use Fault::*;
    match fault {
        KillWorker => fleet.kill_worker(host),
        StopWorker => drop(fleet.stop_worker(host).success()),
        CutLink => relay.cut(),
        SilenceLink => relay.silence(),
        KillBroker => broker.kill(),
        AllAtOnce => {
            relay.cut();
            fleet.kill_worker(host);
            broker.kill();
        }
    }
    meanwhile();
    if matches!(fault, KillWorker | StopWorker | AllAtOnce) {
        fleet.spawn_worker(host);
    }
    if matches!(fault, KillBroker | AllAtOnce) {
        broker.restart().unwrap();
    }
    relay.heal();
}

/// Repeats a submit that broke off under the ID that it printed, as a script would.
fn submit(fleet: &Fleet, (target, starts): (&str, &str), items: &str) -> String {
    let mut job = None::<String>;
    eventually("the broker has the job", || {
        let call = fleet.hostq(["run", target, "-d", "--json", "--each", "-", "--shell", TASK]);
        let call = call.args(["--env", &format!("STARTS={starts}")]);
        let call = call.args(job.iter().flat_map(|job| ["--id", job]));
        let output = call.arg("--cwd").arg(fleet.dir()).stdin(items).run();
        assert!(matches!(output.code, 0 | 5), "{output}");
        if let Some(printed) = output.json_lines().first().and_then(|line| line["job"].as_str()) {
            job = Some(printed.into());
        }
        output.code == 0
    });
    job.unwrap()
}

/// How many messages have gone to the pool's queue for batches.
fn copies(fleet: &Fleet) -> u32 {
    fleet.amqp().queue(&format!("{}.copies", fleet.namespace())).unwrap().messages
}

pub fn setting(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("bad {name}")))
}

#[test]
fn through_random_faults_every_task_succeeds_and_starts_exactly_once() {
    let seed = setting("HOSTQ_CHAOS_SEED", 1);
    let (tasks, faults) = (setting("HOSTQ_CHAOS_TASKS", 400), setting("HOSTQ_CHAOS_FAULTS", 8));
    let (items, rounds) = (tasks.div_ceil(HOSTS.len()), faults + 1);
    assert!(items >= rounds, "{faults} faults need {} tasks", rounds * HOSTS.len());
    println!("HOSTQ_CHAOS_SEED={seed}");
    let mut random = Rng::with_seed(seed as u64);
    let rounds: Vec<String> = (0..rounds)
        .map(|round| {
            let numbers = 0..(items + faults - round) / rounds;
            numbers.map(|n| format!("{round} {n} 0.{:03}\n", random.u8(..))).collect()
        })
        .collect();

    let mut broker = private_broker();
    let (fleet, relays) = (Fleet::on(&broker), HOSTS.map(|_| Relay::to(broker.port())));
    for (host, relay) in HOSTS.iter().zip(&relays) {
        fleet
            .worker(host)
            .args(["--pool", "p"])
            .url(&(broker.url_at(relay.port()) + "?heartbeat=3"))
            .start();
    }
    let (namespace, amqp) = (fleet.namespace(), fleet.amqp());
    amqp.declare_queue(&format!("{namespace}.copies"), "quorum");
    amqp.bind(&format!("{namespace}.copies"), &format!("{namespace}.tasks"), "batch.p");
    await_takers(&fleet, HOSTS.len() as u32);
    thread::sleep(QUEUES_SETTLE);

    let (began, mut counts) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    let submit_both = |items: &str| {
        (submit(&fleet, ("all", "starts"), items), submit(&fleet, ("pool:p", "pool-starts"), items))
    };
    let mut jobs = vec![submit_both(&rounds[0])];
    let mut rollout = Rollout::start(&fleet, &broker, rounds.len());
    for (round, fault) in draw_faults(&mut random, faults).into_iter().enumerate() {
        eventually(&format!("every host runs round {round}"), || {
            rollout.keep_driven();
            let starts = fleet.read("starts");
            HOSTS.iter().all(|host| starts.contains(&format!("{host} {round} 0 ")))
        });
        let (victim, ends_meanwhile) = (random.usize(..HOSTS.len()), random.bool());
        let [before, during] = [(); 2].map(|()| Duration::from_millis(random.u64(..400)));
        let let_go = || drop(fleet.write(&format!("go.{round}"), ""));
        println!("{:.1?}: {fault:?} {}", began.elapsed(), HOSTS[victim]);
        rollout.disturb(&mut random);
        thread::scope(|scope| {
            let next = scope.spawn(|| submit_both(&rounds[round + 1]));
            thread::sleep(before);
            inflict(fault, (&fleet, &mut broker), (HOSTS[victim], &relays[victim]), || {
                ends_meanwhile.then(let_go);
                thread::sleep(during);
            });
            jobs.push(next.join().unwrap());
        });
        let_go();
        *counts.entry(fault).or_default() += 1;
    }
    fleet.write(&format!("go.{faults}"), "");

    rollout.assert_each_task_ran_once_within_the_window(rounds.len() * HOSTS.len());
    let (jobs, pool_jobs): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
    let answers = fleet.hostq(["wait", "--json"]).args(&pool_jobs).run().success().json_lines();
    let pool_tasks: Vec<_> =
        answers.iter().flat_map(|job| job["tasks"].as_array().unwrap()).collect();
    assert_eq!(pool_tasks.len(), items);
    for task in pool_tasks {
        assert_eq!(task["stdout"], format!("{}\n", task["item"].as_str().unwrap()));
    }
    let mut starts = BTreeMap::<String, usize>::new();
    for line in fleet.read("pool-starts").lines() {
        *starts.entry(line.split_once(' ').unwrap().1.into()).or_default() += 1;
    }
    let (twice, batches) = (starts.values().filter(|starts| **starts > 1).count(), copies(&fleet));
    println!(
        "{items} pool tasks, sent as {batches} batches and otherwise singly: {twice} ran twice or more"
    );
    assert!(batches > 0 || items / rounds.len() < 8, "no job went in batches");

    let mut expected = HashSet::new();
    let answers = fleet.hostq(["wait", "--json"]).args(&jobs).run();
    for task in answers.json_lines().iter().flat_map(|job| job["tasks"].as_array().unwrap()) {
        let (host, item) = (task["host"].as_str().unwrap(), task["item"].as_str().unwrap());
        assert!(task["state"] == "succeeded" && task["attempts"] == 1, "{task}");
        assert_eq!(task["stdout"], format!("{item}\n"));
        expected.insert(format!("{host} {item}"));
    }
    assert_eq!(expected.len(), items * HOSTS.len());
    for start in fleet.read("starts").lines() {
        assert!(expected.remove(start), "{start} started twice");
    }
    assert_eq!(expected, HashSet::new(), "these never started");
    println!("{} tasks through {counts:?} in {:.0?}", items * HOSTS.len(), began.elapsed());
}
