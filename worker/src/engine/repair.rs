//! Putting back a state directory that was removed under its worker.

use std::time::{Duration, Instant};

use super::turn::Memory;
use crate::{Error, journal::Journal, site::Site};

/// Whoever is removing the directory gets this long to finish.
const REPAIR_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Repair {
    missing_since: Option<Instant>,
}

impl Repair {
    /// Gives the problem, if the state directory is not in its place and cannot be put back yet.
    pub(super) fn check(
        &mut self,
        site: &Site,
        journal: &mut Journal,
        memory: &Memory,
    ) -> Option<String> {
        if journal.is_in_place(site) && site.state_dir.is_in_place() {
            self.missing_since = None;
            return None;
        }
        let problem =
            format!("its state directory {} was removed", site.state_dir.path().display());
        if self.missing_since.get_or_insert_with(Instant::now).elapsed() < REPAIR_AFTER {
            return Some(problem);
        }
        let mut repair = || {
            site.state_dir.take_again().map_err(|error| error.to_string())?;
            prepare_slots(site, memory).map_err(|error| error.to_string())?;
            if journal.is_in_place(site) { Ok(()) } else { journal.restore(site) }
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

pub(super) fn prepare_slots(site: &Site, memory: &Memory) -> Result<(), Error> {
    let running = memory.running.values().map(|running| &running.run.progress);
    site.state_dir
        .prepare_slots(
            site.tuning.concurrency,
            running.map(|progress| (progress.slot, progress.run)),
        )
        .map_err(Error::system("prepare the state directory"))
}
