//! What processes use, from /proc.

use std::fs;

use hostq_system::machine::descendants;

const TICKS_PER_SECOND: f64 = 100.0;

/// The fields of a process's `stat` after its name, from its state on.
fn stat(pid: u32) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(')')
        .map(|(_, fields)| fields.split_whitespace().map(String::from).collect())
        .unwrap_or_default()
}

/// A process and all its descendants.
fn tree(root: u32) -> Vec<u32> {
    descendants(root.cast_signed()).into_iter().map(i32::cast_unsigned).chain([root]).collect()
}

fn mebibytes(pid: u32, file: &str, field: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kibibytes = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    kibibytes.unwrap_or(0.0) / 1024.0
}

/// Of a process and its descendants, with shared pages counted in proportion.
pub fn pss(root: u32) -> f64 {
    tree(root).into_iter().map(|pid| mebibytes(pid, "smaps_rollup", "Pss:")).sum()
}

pub fn peak_resident(pid: u32) -> f64 {
    mebibytes(pid, "status", "VmHWM:")
}

/// Of a process and its descendants.
pub fn cpu_seconds(root: u32) -> f64 {
    let ticks = tree(root).into_iter().flat_map(|pid| stat(pid).into_iter().skip(11).take(2));
    ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND
}

pub fn descriptors(pid: u32) -> f64 {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count) as f64
}
