//! A bar for the bytes that this command is sending or receiving itself.

use std::io;

use console::{Term, style, truncate_str};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::stderr;

const BAR_WIDTH: u64 = 20;
const MEBIBYTE: f64 = (1 << 20) as f64;

pub struct TransferBar {
    doing: &'static str,
}

impl TransferBar {
    pub fn new(doing: &'static str) -> Self {
        Self { doing }
    }

    /// Draws only on a terminal that can move its cursor, and only from the foreground.
    pub fn draw(&self, done: u64, total: u64) {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if is_dumb || tcgetpgrp(io::stderr()) != Ok(getpgrp()) {
            return;
        }
        let filled = (done.saturating_mul(BAR_WIDTH) / total.max(1)).min(BAR_WIDTH) as usize;
        let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH as usize - filled));
        let (done, total) = (done as f64 / MEBIBYTE, total as f64 / MEBIBYTE);
        let line = format!("{full}{} {done:.0}/{total:.0} MiB  {}", style(empty).dim(), self.doing);
        let width = usize::from(Term::stderr().size().1).saturating_sub(3).max(1);
        stderr::draw(&[truncate_str(&line, width, "…").into_owned()]);
    }

    pub fn erase(&self) {
        stderr::erase();
    }
}

impl Drop for TransferBar {
    fn drop(&mut self) {
        self.erase();
    }
}
