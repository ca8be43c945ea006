//! Keeping the worker from filling its host's disk, and able to work when something else has.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs};

use crate::{
    runner::Runner,
    settings::Site,
    state_dir::{StateDir, private_file},
};

const TIDY_EVERY: Duration = Duration::from_secs(1);
/// With no new output, only age can make a difference.
const TIDY_WHEN_QUIET: u64 = 600;

#[derive(Clone, Copy)]
struct Space {
    free: u64,
    total: u64,
}

impl Space {
    fn at(path: &Path) -> Option<Self> {
        let disk = statvfs(path).ok()?;
        let bytes = |blocks| disk.fragment_size().saturating_mul(blocks);
        Some(Self { free: bytes(disk.blocks_available()), total: bytes(disk.blocks()) })
    }

    /// What output must leave free.
    fn floor(self) -> u64 {
        (self.total / 10).min(256 << 20)
    }

    fn reserve(self) -> u64 {
        (self.total / 10).min(8 << 20)
    }
}

/// Whether output should stop growing.
pub(crate) fn is_low(path: &Path) -> bool {
    Space::at(path).is_some_and(|space| space.free < space.floor())
}

/// Sets space aside, if there is room to spare.
fn keep_reserve(state_dir: &StateDir) {
    let path = state_dir.reserve();
    if !path.exists()
        && let Some(space) = Space::at(state_dir.path())
        && space.free > 2 * space.reserve()
    {
        let file = private_file().open(&path);
        if !file.is_ok_and(|file| posix_fallocate(file, 0, space.reserve() as i64).is_ok()) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Gives the reserve back, and says whether there was one.
pub(crate) fn spend_reserve(state_dir: &StateDir) -> bool {
    let spent = fs::remove_file(state_dir.reserve()).is_ok();
    if spent {
        tracing::warn!("the disk of {} is full; using the reserve", state_dir.path().display());
    }
    spent
}

/// Gives the reserve back before a task's output would find the disk full.
pub(crate) fn make_room(state_dir: &StateDir) {
    if Space::at(state_dir.path()).is_some_and(|space| space.free < space.reserve() / 4) {
        spend_reserve(state_dir);
    }
}

pub(crate) async fn keep_tidy(site: Arc<Site>, runner: Arc<Runner>) {
    for round in 0.. {
        runner.retire_idle_supervisors();
        keep_reserve(&site.state_dir);
        if runner.take_activity() || round % TIDY_WHEN_QUIET == 0 {
            let (site, runner) = (site.clone(), runner.clone());
            let began = tokio::time::Instant::now();
            let _ = tokio::task::spawn_blocking(move || tidy(&site, &runner)).await;
            // A folder of very many outputs must not keep a core busy.
            tokio::time::sleep(began.elapsed() * 20).await;
        }
        tokio::time::sleep(TIDY_EVERY).await;
    }
}

/// Removes finished outputs, oldest first, while they are too old or too many for the space.
fn tidy(site: &Site, runner: &Runner) {
    let folders = fs::read_dir(site.state_dir.outputs()).into_iter().flatten().flatten();
    let mut outputs: Vec<(SystemTime, u64, PathBuf)> =
        folders.map(|folder| measure(folder.path())).collect();
    outputs.sort();
    let journal = fs::metadata(site.state_dir.journal()).map_or(0, |file| file.len());
    let used = journal + outputs.iter().map(|(_, bytes, _)| bytes).sum::<u64>();
    let lacking = Space::at(site.state_dir.path())
        .map_or(0, |space| space.floor().saturating_sub(space.free));
    let mut excess = used.saturating_sub(site.tuning.state_budget).max(lacking);
    for (written, bytes, folder) in outputs {
        let age = written.elapsed().unwrap_or_default();
        if excess == 0 && age < site.broker.retention() {
            break;
        } else if !runner.is_writing(&folder) && fs::remove_dir_all(&folder).is_ok() {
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
