//! Starts or resumes a run, and takes it through its plays.

use std::sync::Arc;

use hostq_producer::{Client, Host, JobId};

use super::{Run, follow::Follower, journal::Journal, presence};
use crate::{Console, Error, Event, Playbook, Recap, inventory::Worker, template::World};

impl Playbook {
    /// Runs the plays as `id`, or if `resumed` goes on with that earlier run.
    ///
    /// The future is not `Send`. It blocks its thread while a lookup runs a command, so the client
    /// needs a multi-threaded runtime.
    pub async fn run(
        self,
        client: &Client,
        id: JobId,
        resumed: bool,
        console: &dyn Console,
    ) -> Result<Recap, Error> {
        let playbook = &self;
        let (hosts, journal) = tokio::try_join!(
            async { Ok(client.hosts().await?) },
            Journal::open(client, id, resumed, &playbook.tape)
        )?;
        let tape = &playbook.tape;
        let roster: Vec<Worker> = tape.recall("roster").unwrap_or_else(|| {
            let entry =
                |host: &Host| Worker { name: host.name.to_string(), labels: host.labels.clone() };
            let roster: Vec<Worker> = hosts.iter().map(entry).collect();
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
            follower: Follower {
                client,
                console,
                offline_after: playbook.options.offline_after,
                workers: presence::of(&hosts).into(),
                detached: Default::default(),
            },
            localhost: Default::default(),
            task_files: Default::default(),
            failed: Default::default(),
            unreachable: Default::default(),
            tallies: Default::default(),
            stopped: false.into(),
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
        let succeeded = !run.stopped.get()
            && run.failed.borrow().is_empty()
            && run.unreachable.borrow().is_empty();
        let recap = Recap { play: id, succeeded, hosts: run.tallies.take() };
        console.show(&Event::Recap(recap.clone()));
        Ok(recap)
    }
}
