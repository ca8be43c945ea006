//! Putting back a state directory that was removed under its worker.

use std::time::{Duration, Instant};

use crate::{
    Error,
    engine::{Engine, Machine},
    instance::Instance,
};

/// Whoever is removing the directory gets this long to finish.
const REPAIR_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Repair {
    missing_since: Option<Instant>,
}

impl Repair {
    /// Gives the problem, if the state directory is not in its place and cannot be put back yet.
    pub(crate) fn check(
        &mut self,
        instance: &Instance,
        engine: &mut Engine<impl Machine>,
    ) -> Option<String> {
        if engine.journal.is_in_place(instance) && instance.state_dir.is_in_place() {
            self.missing_since = None;
            return None;
        }
        let problem =
            format!("its state directory {} was removed", instance.state_dir.path().display());
        if self.missing_since.get_or_insert_with(Instant::now).elapsed() < REPAIR_AFTER {
            return Some(problem);
        }
        let mut repair = || {
            instance.state_dir.take_again().map_err(|error| error.to_string())?;
            prepare_slots(instance, engine).map_err(|error| error.to_string())?;
            if engine.journal.is_in_place(instance) {
                Ok(())
            } else {
                engine.journal.restore(instance)
            }
        };
        match repair() {
            Ok(()) => {
                tracing::warn!("made the state directory again; any output that it held is gone");
                None
            }
            Err(why) => Some(format!("{problem}, and cannot be made again: {why}")),
        }
    }
}

pub(crate) fn prepare_slots(
    instance: &Instance,
    engine: &Engine<impl Machine>,
) -> Result<(), Error> {
    let running = engine.running().map(|run| &run.progress);
    instance
        .state_dir
        .prepare_slots(
            instance.settings.concurrency,
            running.map(|progress| (progress.slot, progress.run)),
        )
        .map_err(Error::system("prepare the state directory"))
}
