//! The disk's free space, and the reserve that lets a worker work when something else has filled it.

use std::{fs, path::Path};

use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs};

use crate::{private_files::private_file, state_dir::StateDir};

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

/// How many bytes the disk is short of what output must leave free.
pub(crate) fn shortfall(path: &Path) -> u64 {
    Space::at(path).map_or(0, |space| space.floor().saturating_sub(space.free))
}

/// Sets space aside, if there is room to spare.
pub(crate) fn keep_reserve(state_dir: &StateDir) {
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
pub(crate) fn free_reserve(state_dir: &StateDir) -> bool {
    let spent = fs::remove_file(state_dir.reserve()).is_ok();
    if spent {
        tracing::warn!("the disk of {} is full; using the reserve", state_dir.path().display());
    }
    spent
}

pub(crate) fn is_full(state_dir: &StateDir) -> bool {
    Space::at(state_dir.path()).is_some_and(|space| space.free < space.reserve() / 4)
}

/// Gives the reserve back before a task's output would find the disk full.
pub(crate) fn make_room(state_dir: &StateDir) {
    if is_full(state_dir) {
        free_reserve(state_dir);
    }
}
