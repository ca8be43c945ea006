//! Processors, memory and disks.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};

use super::file::read;

pub(super) fn facts() -> Value {
    let (processors, memory) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
    let megabytes = |key| {
        values(&memory, key)
            .find_map(|kib| kib.trim_end_matches(" kB").parse::<u64>().ok())
            .unwrap_or(0)
            / 1024
    };
    let number = |key| values(&processors, key).find_map(|text| text.parse::<usize>().ok());
    let threads = values(&processors, "processor").count().max(1);
    let sockets = values(&processors, "physical id").collect::<BTreeSet<_>>().len();
    let cores = number("cpu cores").unwrap_or(1).max(1);
    let (total, free, swap, swap_free) =
        ["MemTotal", "MemFree", "SwapTotal", "SwapFree"].map(megabytes).into();
    let spare = free + megabytes("Cached") + megabytes("Buffers");
    let firmware = |name| {
        Some(read(Path::new("/sys/class/dmi/id").join(name)))
            .filter(|text| !text.is_empty())
            .unwrap_or("NA".into())
    };
    json!({
        "processor_vcpus": threads,
        "processor_count": if sockets == 0 { threads } else { sockets },
        "processor_cores": cores,
        "processor_threads_per_core": number("siblings").map_or(1, |siblings| siblings / cores),
        "processor_nproc": std::thread::available_parallelism().map_or(threads, Into::into),
        "memtotal_mb": total,
        "memfree_mb": free,
        "swaptotal_mb": swap,
        "swapfree_mb": swap_free,
        "memory_mb": {
            "real": {"total": total, "free": free, "used": total.saturating_sub(free)},
            "nocache": {"free": spare, "used": total.saturating_sub(spare)},
            "swap": {"total": swap, "free": swap_free, "used": swap.saturating_sub(swap_free), "cached": megabytes("SwapCached")},
        },
        "uptime_seconds": read("/proc/uptime").split('.').next().and_then(|seconds| seconds.parse::<u64>().ok()),
        "system_vendor": firmware("sys_vendor"),
        "product_name": firmware("product_name"),
        "mounts": read("/proc/mounts").lines().filter_map(mount).collect::<Value>(),
    })
}

/// The values of the `key : value` lines that have this key.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

fn mount(line: &str) -> Option<Value> {
    let [device, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let point = point.replace("\\040", " ");
    let mut mount = json!({"mount": point, "device": device, "fstype": kind, "options": options});
    // Asking a dead server for its sizes would never return.
    if device.contains(":/") || device.starts_with("//") {
        return Some(mount);
    }
    let sizes =
        device.starts_with('/').then(|| nix::sys::statvfs::statvfs(point.as_str()))?.ok()?;
    let bytes = |blocks| u128::from(blocks) * u128::from(sizes.fragment_size());
    mount["size_total"] = json!(bytes(sizes.blocks()));
    mount["size_available"] = json!(bytes(sizes.blocks_available()));
    mount["inode_total"] = sizes.files().into();
    mount["inode_available"] = sizes.files_available().into();
    Some(mount)
}
