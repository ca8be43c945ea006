//! A schedule, a rollout and a graph of jobs, through kills of servers, the broker and the database.
//!
//! The work is cut into rounds, and each is let go just before a kill, so that the kill falls on
//! releases. The next round's jobs are being submitted meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hostq_tests::{Fleet, Postgres, eventually, private_broker, psql};

use super::{start_trusting_workers, with_own_key};
use crate::{chaos::setting, outages::QUEUES_SETTLE, shorthand::*};

const JOBS: usize = 200;
const ROLLOUT_TASKS: usize = 100;
const WINDOW: usize = 3;
/// An item is a number and a round.
const TASK: &str = r#"set -- $HOSTQ_ITEM; echo "start $1" >>$LOG
    until [ -e go.$2 ]; do sleep 0.1; done; echo "end $1" >>$LOG"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kill {
    /// The one that has run the longest, which usually leads.
    Server,
    AllServers,
    Database,
    Broker,
}

struct Node {
    id: Option<String>,
    round: usize,
    parents: Vec<usize>,
}

fn draw_graph(random: &mut Rng, rounds: usize) -> Vec<Node> {
    let node = |index: usize| Node {
        id: None,
        round: index * rounds / JOBS,
        parents: random.choose_multiple(index.saturating_sub(6)..index, 1 + index % 3),
    };
    (0..JOBS).map(node).collect()
}

/// A submit that breaks off is repeated under the ID that it printed, as a script would.
fn submit_round(fleet: &Fleet, graph: &mut [Node], round: usize) {
    for index in Vec::from_iter((0..JOBS).filter(|index| graph[*index].round == round)) {
        let after = |parent: &usize| format!("--after={}", graph[*parent].id.as_ref().unwrap());
        let parents = Vec::from_iter(graph[index].parents.iter().map(after));
        let (words, id) = (
            format!("web{} -d --json --each - --env LOG=graph", 1 + index % 2),
            &mut graph[index].id,
        );
        eventually("the server has the job", || {
            let call = shell(fleet, &words, TASK)
                .args(&parents)
                .args(id.iter().flat_map(|id| ["--id", id]));
            let output = call.stdin(format!("{index} {round}")).run();
            assert!(matches!(output.code, 0 | 5), "{output}");
            *id = output.json()["job"].as_str().map(String::from);
            output.code == 0
        });
    }
}

/// Each start in a log, with the tasks that were running then and those that had ended.
fn each_start(
    log: &str,
    mut check: impl FnMut(usize, &BTreeSet<usize>, &BTreeSet<usize>),
) -> usize {
    let (mut running, mut ended) = (BTreeSet::new(), BTreeSet::new());
    for (step, task) in log.lines().map(|line| line.split_once(' ').unwrap()) {
        let task = task.parse().unwrap();
        if step == "start" {
            assert!(running.insert(task) && !ended.contains(&task), "{task} started twice");
            check(task, &running, &ended);
        } else {
            ended.extend(running.take(&task));
        }
    }
    ended.len()
}

/// By due time: how many times each run stands for, and its job or nothing.
type Runs = BTreeMap<i64, (i64, String)>;

/// The store keeps only the latest runs, so they are gathered as the test goes.
fn gather_runs(fleet: &Fleet, db: &str, runs: &mut Runs) {
    let select = "SELECT due || ' ' || times || ' ' || coalesce(job, '') || ' .' FROM runs";
    let rows: Vec<String> = if db == "store.db" {
        let store = rusqlite::Connection::open(fleet.path(db)).unwrap();
        let mut select = store.prepare(select).unwrap();
        select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    } else {
        psql(db, select).unwrap().lines().map(String::from).collect()
    };
    for row in rows {
        let words = Vec::from_iter(row.split(' '));
        let run = (words[1].parse().unwrap(), words[2].to_owned());
        assert!(runs.insert(words[0].parse().unwrap(), run.clone()).is_none_or(|old| old == run));
    }
}

fn assert_one_job_or_miss_for_each_second(fleet: &Fleet, runs: &Runs) {
    for ((due, (times, _)), next) in runs.iter().zip(runs.keys().skip(1)) {
        assert_eq!(due + times * 1000, *next, "{runs:?}");
    }
    let jobs = BTreeSet::from_iter(runs.values().map(|run| &*run.1).filter(|job| !job.is_empty()));
    let ended = fleet.hostq(["wait", "--json"]).args(&jobs).run().json_lines();
    let listed = fleet.run(["jobs", "--json", "--name", "tick", "--limit", "100000"]).json_lines();
    assert_eq!(jobs, listed.iter().map(|job| job["job"].as_str().unwrap()).collect());
    let ticks = fleet.read("ticks");
    for job in &ended {
        let state = job["tasks"][0]["state"].as_str().unwrap();
        assert!(["succeeded", "expired", "skipped"].contains(&state), "{job}");
        assert_eq!(
            ticks.matches(job["job"].as_str().unwrap()).count(),
            usize::from(state == "succeeded")
        );
    }
    let (seconds, ran) = (runs.values().map(|run| run.0).sum::<i64>(), ticks.lines().count());
    println!("{seconds} due times: {} jobs, of which {ran} started in time", jobs.len());
    assert!(ran > 0 && ended.len() == jobs.len());
}

fn through_kills(mut postgres: Option<Postgres>) {
    let (seed, kills) = (setting("HOSTQ_CHAOS_SEED", 1), setting("HOSTQ_CHAOS_KILLS", 5));
    let (mut random, rounds) = (Rng::with_seed(seed as u64), kills + 1);
    let mut broker = private_broker();
    let fleet = Fleet::on(&broker);
    start_trusting_workers(&fleet, &["web1", "web2"]);
    let db = postgres.as_ref().map_or("store.db".into(), Postgres::new_database);
    let count = if postgres.is_some() { 2 } else { 1 };
    let mut servers: VecDeque<_> = (0..count).map(|_| with_own_key(&fleet, &db)).collect();
    thread::sleep(QUEUES_SETTLE);

    let tick = ["schedule", "add", "tick", "--cron", "* * * * * *", "--overlap", "allow", "web1"];
    let tick = fleet.hostq(tick).args(["--shell", "echo $HOSTQ_JOB >>ticks", "--cwd"]);
    tick.arg(fleet.dir()).run().success();
    let items =
        (0..ROLLOUT_TASKS).map(|task| format!("{task} {}\n", task * rounds / ROLLOUT_TASKS));
    fleet.write("items", items.collect::<String>());
    let rollout =
        detach(&fleet, &format!("web2 --each items --env LOG=rollout --serial {WINDOW}"), TASK);
    let mut graph = draw_graph(&mut random, rounds);
    submit_round(&fleet, &mut graph, 0);

    let (began, mut runs, mut counts) = (Instant::now(), Runs::new(), BTreeMap::<_, usize>::new());
    let mut order = [Kill::Server, Kill::Database, Kill::Server, Kill::Broker, Kill::AllServers];
    for round in 0..kills {
        let first_task = (round * ROLLOUT_TASKS).div_ceil(rounds);
        eventually(&format!("the rollout is in round {round}"), || {
            fleet.read("rollout").contains(&format!("start {first_task}\n"))
        });
        gather_runs(&fleet, &db, &mut runs);
        if round % order.len() == 0 {
            random.shuffle(&mut order);
        }
        let kill = match order[round % order.len()] {
            Kill::Database if postgres.is_none() => Kill::Server,
            kill => kill,
        };
        let [before, during] = [300, 2500].map(|most| Duration::from_millis(random.u64(..most)));
        println!("{:.1?}: {kill:?}", began.elapsed());
        thread::scope(|scope| {
            scope.spawn(|| submit_round(&fleet, &mut graph, round + 1));
            fleet.write(&format!("go.{round}"), "");
            thread::sleep(before);
            match kill {
                Kill::Server => drop(servers.pop_front()),
                Kill::AllServers => servers.clear(),
                Kill::Database => postgres.as_mut().unwrap().kill(),
                Kill::Broker => broker.kill(),
            }
            thread::sleep(during);
            match kill {
                Kill::Database => postgres.as_mut().unwrap().restart(),
                Kill::Broker => broker.restart().unwrap(),
                _ => servers.extend(Vec::from_iter(
                    (servers.len()..count).map(|_| with_own_key(&fleet, &db)),
                )),
            }
        });
        *counts.entry(kill).or_default() += 1;
    }
    fleet.write(&format!("go.{kills}"), "");

    fleet.hostq(["wait", &rollout]).args(graph.iter().flat_map(|node| &node.id)).run().success();
    let in_window =
        |task, running: &BTreeSet<_>, _: &_| assert!(running.len() <= WINDOW, "at {task}");
    assert_eq!(each_start(&fleet.read("rollout"), in_window), ROLLOUT_TASKS);
    let after_parents = |job: usize, _: &_, ended: &BTreeSet<_>| {
        assert!(graph[job].parents.iter().all(|parent| ended.contains(parent)), "{job} was early");
    };
    assert_eq!(each_start(&fleet.read("graph"), after_parents), JOBS);
    eventually("it is paused", || fleet.run(["schedule", "pause", "tick"]).code == 0);
    gather_runs(&fleet, &db, &mut runs);
    assert_one_job_or_miss_for_each_second(&fleet, &runs);
    println!("through {counts:?} in {:.0?}", began.elapsed());
}

#[test]
fn two_servers_on_postgres_start_everything_once_and_in_order_through_kills() {
    through_kills(Some(Postgres::start("")));
}

#[test]
fn one_server_on_sqlite_starts_everything_once_and_in_order_through_kills() {
    through_kills(None);
}
