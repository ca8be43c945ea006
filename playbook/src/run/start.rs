//! Starts or resumes a run, and takes it through its plays.

use std::{pin::pin, sync::Arc};

use hostq_producer::{Client, JobId};

use super::{Run, checkpoint::Checkpoint, follow::Follower, presence};
use crate::{Console, Error, Event, Playbook, Recap, inventory::RosterEntry, template::Globals};

impl Playbook {
    /// Runs the plays as `id`, or if `resumed` goes on with that earlier run. When `interrupt` comes, it
    /// leaves the play unfinished, with [`Error::Interrupted`].
    ///
    /// The future is not `Send`. It blocks its thread while a lookup runs a command, so the client
    /// needs a multi-threaded runtime.
    pub async fn run(
        mut self,
        client: &Client,
        id: JobId,
        resumed: bool,
        console: &dyn Console,
        interrupt: impl Future<Output = ()>,
    ) -> Result<Recap, Error> {
        let (replay, mut interrupt) = (self.replay.clone(), pin!(interrupt));
        let opening = async {
            let opened = tokio::try_join!(
                async { Ok(client.hosts().await?) },
                Checkpoint::open(client, id, resumed, &replay)
            )?;
            if let Some(limit) = &mut self.limit {
                limit.look_up(client, &replay).await?;
            }
            Ok(opened)
        };
        let (hosts, checkpoint) = unless(&mut interrupt, opening).await?;
        let playbook = &self;
        let is_from_release_1 = replay.get::<Vec<RosterEntry>>("roster").is_some()
            && replay.get::<bool>("single pass of handlers").is_none();
        let roster: Vec<RosterEntry> = replay.get("roster").unwrap_or_else(|| {
            let roster = RosterEntry::all(&hosts);
            replay.note("single pass of handlers".into(), true.into());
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
            is_from_release_1,
            start_at: playbook.options.start_at_task.as_deref().into(),
            stats: Default::default(),
            failed: Default::default(),
            unreachable: Default::default(),
            failed_at: Default::default(),
            tallies: Default::default(),
            stopped: Default::default(),
        };
        run.read_inventory();
        run.check_patterns()?;
        let (name, file) = (playbook.options.name.as_ref(), &playbook.file_name);
        let target = playbook.target();
        unless(&mut interrupt, run.checkpoint.begin(name.unwrap_or(file), file, &target)).await?;
        console.show(&Event::Start { play: id, resumed });
        let outcome = unless(&mut interrupt, run.until_cancelled()).await;
        match &outcome {
            Ok(recap) => console.show(&Event::Recap(recap.clone())),
            Err(error) => run.checkpoint.leave(error).await,
        }
        outcome
    }

    /// Where it runs, as that was written.
    fn target(&self) -> String {
        let patterns = self.loaded.plays.iter().flat_map(|play| play.hosts.texts());
        let mut patterns: Vec<&str> = patterns.map(|(pattern, _)| pattern).collect();
        patterns.dedup();
        self.options.limit.clone().unwrap_or_else(|| patterns.join(","))
    }
}

impl Run<'_> {
    /// A cancel drops the plays where they stand, so no keyword of theirs can outlast it.
    async fn until_cancelled(&self) -> Result<Recap, Error> {
        let plays = async {
            for (index, play) in self.playbook.loaded.plays.iter().enumerate() {
                if self.stopped.get().is_none() && index >= self.playbook.first_play {
                    self.play(play, index).await?;
                }
            }
            self.finish().await
        };
        let cancel = tokio::select! {
            biased;
            cancel = self.checkpoint.cancelled() => cancel,
            recap = plays => return recap,
        };
        self.obey(&cancel).await
    }
}

async fn unless<T>(
    interrupt: impl Future<Output = ()>,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::select! {
        biased;
        () = interrupt => Err(Error::Interrupted),
        outcome = Box::pin(work) => outcome,
    }
}
