//! A worker's round of housekeeping: idle supervisors, the reserve, and old outputs.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use hostq_link::BrokerSettings;

use crate::{disk, instance::Instance, runner::Processes};

const CLEAN_EVERY: Duration = Duration::from_secs(1);
/// With no new output, only age can make a difference.
const ROUNDS_WHEN_QUIET: u64 = 600;

pub(crate) async fn keep_clean(instance: Arc<Instance>, processes: Arc<Processes>) {
    for round in 0.. {
        processes.retire_idle_supervisors();
        disk::keep_reserve(&instance.state_dir);
        if processes.take_activity() || round % ROUNDS_WHEN_QUIET == 0 {
            let (instance, processes) = (instance.clone(), processes.clone());
            let began = tokio::time::Instant::now();
            let _ = tokio::task::spawn_blocking(move || remove_old_outputs(&instance, &processes))
                .await;
            // A folder of very many outputs must not keep a core busy.
            tokio::time::sleep(began.elapsed() * 20).await;
        }
        tokio::time::sleep(CLEAN_EVERY).await;
    }
}

/// Removes finished outputs, oldest first, while they are too old or too many for the space.
fn remove_old_outputs(instance: &Instance, processes: &Processes) {
    let folders = fs::read_dir(instance.state_dir.outputs()).into_iter().flatten().flatten();
    let mut outputs: Vec<(SystemTime, u64, PathBuf)> =
        folders.map(|folder| measure(folder.path())).collect();
    outputs.sort();
    let journal = fs::metadata(instance.state_dir.journal()).map_or(0, |file| file.len());
    let used = journal + outputs.iter().map(|(_, bytes, _)| bytes).sum::<u64>();
    let lacking = disk::shortfall(instance.state_dir.path());
    let mut excess = used.saturating_sub(instance.settings.state_budget).max(lacking);
    for (written, bytes, folder) in outputs {
        let age = written.elapsed().unwrap_or_default();
        if excess == 0 && age < instance.broker.retention() {
            break;
        } else if !processes.is_writing(&folder) && fs::remove_dir_all(&folder).is_ok() {
            tracing::debug!("removed the output {}", folder.display());
            excess = excess.saturating_sub(bytes);
        }
    }
}

fn measure(folder: PathBuf) -> (SystemTime, u64, PathBuf) {
    const BLOCK: u64 = 4096;
    let files = fs::read_dir(&folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|file| file.metadata().ok());
    let (written, bytes) = files.fold((SystemTime::UNIX_EPOCH, BLOCK), |(written, bytes), file| {
        (
            file.modified().map_or(written, |time| time.max(written)),
            bytes + file.len().next_multiple_of(BLOCK),
        )
    });
    (written, bytes, folder)
}
