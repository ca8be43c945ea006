//! Starts or resumes a run, and takes it through its plays.

use std::sync::Arc;

use hostq_producer::{Client, Host, JobId};

use super::{Run, checkpoint::Checkpoint, follow::Follower, presence};
use crate::{Console, Error, Event, Playbook, Recap, inventory::RosterEntry, template::Globals};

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
        let (hosts, checkpoint) = tokio::try_join!(
            async { Ok(client.hosts().await?) },
            Checkpoint::open(client, id, resumed, &playbook.replay)
        )?;
        let replay = &playbook.replay;
        let roster: Vec<RosterEntry> = replay.get("roster").unwrap_or_else(|| {
            let entry = |host: &Host| RosterEntry {
                name: host.name.to_string(),
                labels: host.labels.clone(),
            };
            let roster: Vec<RosterEntry> = hosts.iter().map(entry).collect();
            replay.note("roster".into(), serde_json::json!(roster));
            roster
        });
        let mut inventory = playbook.inventory.clone();
        inventory.add_roster(&roster, playbook.options.inventories.is_empty());
        let run = Run {
            playbook,
            client,
            console,
            id,
            resumed,
            checkpoint,
            inventory: inventory.into(),
            globals: Arc::new(Globals { extra: playbook.extra.clone(), ..Globals::default() })
                .into(),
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
        run.checkpoint.save().await?;
        console.show(&Event::Start { play: id, resumed });
        for (index, play) in playbook.loaded.plays.iter().enumerate() {
            if !run.stopped.get() {
                run.play(play, index).await?;
            }
        }
        run.checkpoint.save().await?;
        let succeeded = !run.stopped.get()
            && run.failed.borrow().is_empty()
            && run.unreachable.borrow().is_empty();
        let recap = Recap { play: id, succeeded, hosts: run.tallies.take() };
        console.show(&Event::Recap(recap.clone()));
        Ok(recap)
    }
}
