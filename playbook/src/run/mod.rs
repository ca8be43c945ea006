//! Runs plays.
//!
//! Hosts move through a play in step. Each step has a path that depends only on the playbook, and
//! its jobs' IDs derive from that path. So a play resumes by running again from the top: jobs that
//! exist give their results, and the [`Tape`](crate::tape::Tape) supplies whatever else it learned.

mod attempt;
mod conclude;
mod detached;
mod dispatch;
mod fetch;
mod flow;
mod follow;
mod frame;
mod handlers;
mod include;
mod journal;
mod local;
mod looping;
mod meta;
mod outcome;
mod plan;
mod play;
mod presence;
mod variables;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use hostq_producer::{Client, JobId};

use self::journal::Journal;
use crate::inventory::{Inventory, Worker};
use crate::template::World;
use crate::{Console, Error, Event, Playbook, Recap, Tally};

/// One run of a playbook. Steps share it on one thread, and hold no borrow across an await.
struct Run<'a> {
    playbook: &'a Playbook,
    client: &'a Client,
    console: &'a dyn Console,
    id: JobId,
    resumed: bool,
    journal: Journal<'a>,
    inventory: RefCell<Inventory>,
    world: RefCell<Arc<World>>,
    /// Why each worker on the roster can take no work, if it cannot.
    workers: RefCell<HashMap<String, Option<String>>>,
    localhost: tokio::sync::OnceCell<()>,
    detached: RefCell<detached::Jobs>,
    task_files: RefCell<include::TaskFiles>,
    /// Hosts that have failed with no `rescue` to come. Their `always` sections still run.
    failed: RefCell<HashSet<String>>,
    unreachable: RefCell<HashSet<String>>,
    tallies: RefCell<BTreeMap<String, Tally>>,
    stopped: Cell<bool>,
}

pub(crate) async fn playbook(
    playbook: &Playbook,
    client: &Client,
    id: JobId,
    resumed: bool,
    console: &dyn Console,
) -> Result<Recap, Error> {
    let (hosts, journal) = tokio::try_join!(
        async { Ok(client.hosts().await?) },
        Journal::open(client, id, resumed, &playbook.tape)
    )?;
    let tape = &playbook.tape;
    let roster: Vec<Worker> = tape
        .recall("roster")
        .and_then(|note| serde_json::from_value(note).ok())
        .unwrap_or_else(|| {
            let worker = |host: &hostq_producer::Host| Worker {
                name: host.name.to_string(),
                labels: host.labels.clone(),
            };
            let roster: Vec<Worker> = hosts.iter().map(worker).collect();
            tape.note("roster".into(), serde_json::json!(roster));
            roster
        });
    let mut inventory = playbook.inventory.clone();
    inventory.meet(&roster, playbook.options.inventories.is_empty());
    let run = Run {
        playbook,
        client,
        console,
        id,
        resumed,
        journal,
        inventory: inventory.into(),
        world: Arc::new(World { extra: playbook.extra.clone(), ..World::default() }).into(),
        workers: presence::of(&hosts).into(),
        localhost: Default::default(),
        detached: Default::default(),
        task_files: Default::default(),
        failed: Default::default(),
        unreachable: Default::default(),
        tallies: Default::default(),
        stopped: Cell::new(false),
    };
    run.read_inventory();
    run.check_patterns()?;
    run.journal.save().await?;
    console.show(&Event::Start { play: id, resumed });
    for (index, play) in playbook.loaded.plays.iter().enumerate() {
        if !run.stopped.get() {
            run.play(play, index).await?;
        }
    }
    run.journal.save().await?;
    let succeeded =
        !run.stopped.get() && run.failed.borrow().is_empty() && run.unreachable.borrow().is_empty();
    let recap = Recap { play: id, succeeded, hosts: run.tallies.take() };
    console.show(&Event::Recap(recap.clone()));
    Ok(recap)
}

impl Run<'_> {
    fn warn(&self, message: impl ToString) {
        self.console.show(&Event::Warning { message: message.to_string() });
    }

    fn stop(&self, reason: impl ToString) {
        if !self.stopped.replace(true) {
            self.console.show(&Event::Stop { reason: reason.to_string() });
        }
    }
}
