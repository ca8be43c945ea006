//! The live display at the foot of a terminal: the latest results, what is waited for, and a bar.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use console::{Term, style, truncate_str};
use hostq_producer::TaskStatus;
use nix::unistd::{getpgrp, tcgetpgrp};

use super::{folded::Folded, stderr, tally::Tally};

const BAR_WIDTH: usize = 20;
const MOST_WAIT_LINES: usize = 5;
/// The most lines of one result in the live display. The final report shows them all.
const MOST_ANSWER_LINES: usize = 12;
/// A frame folds no more waiting tasks than this.
const MOST_WAITS: usize = 2000;

pub(super) struct Progress {
    began: Instant,
    /// None where the results do not go to this terminal.
    results: Option<Folded>,
    waits: BTreeMap<u32, TaskStatus>,
}

impl Progress {
    /// None unless stderr is a terminal that can move its cursor.
    pub fn open(with_results: bool) -> Option<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        (io::stderr().is_terminal() && !is_dumb).then(|| Self {
            began: Instant::now(),
            results: with_results.then(Folded::default),
            waits: BTreeMap::new(),
        })
    }

    pub fn take(&mut self, task: &TaskStatus) {
        self.waits.remove(&task.task);
        if task.state.is_final() {
            self.results.iter_mut().for_each(|results| results.add(task));
        } else if self.waits.len() < MOST_WAITS
            && (task.reason.is_some() || task.state == hostq_producer::State::Running)
        {
            self.waits.insert(task.task, task.clone());
        }
    }

    pub fn draw(&self, tally: &Tally) {
        // A job in the background would erase what the foreground has printed.
        if tcgetpgrp(io::stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            return;
        }
        let (rows, columns) = Term::stderr().size();
        let waits = Folded::of(self.waits.values());
        let headings = waits.groups().iter().filter_map(|group| group.lines().next());
        let mut lines: Vec<String> = headings.take(MOST_WAIT_LINES).collect();
        lines.push(self.bar(tally));

        let room = usize::from(rows).saturating_sub(2).max(1);
        for group in self.results.iter().flat_map(|results| results.groups().iter().rev()) {
            let left = room.saturating_sub(lines.len()).min(MOST_ANSWER_LINES);
            if left == 0 {
                break;
            }
            let mut answer: Vec<String> = group.lines().take(left + 1).collect();
            if answer.len() > left {
                answer.truncate(left);
                answer[left - 1].push_str(" …");
            }
            lines.splice(..0, answer);
        }
        // Erasing counts lines, so none may wrap, not even with a ^C echoed after it.
        let width = usize::from(columns).saturating_sub(3).max(1);
        let fit = |line: &String| truncate_str(&line.replace('\t', " "), width, "…").into_owned();
        stderr::draw(
            &lines[lines.len().saturating_sub(room)..].iter().map(fit).collect::<Vec<_>>(),
        );
    }

    fn bar(&self, tally: &Tally) -> String {
        let (done, total) = (tally.finished(), tally.total());
        let filled = BAR_WIDTH * done / total.max(1);
        let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_WIDTH - filled));
        let elapsed =
            humantime::format_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        format!("{full}{} {done}/{total}  {elapsed}  {}", style(empty).dim(), tally.coloured())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        stderr::erase();
    }
}
