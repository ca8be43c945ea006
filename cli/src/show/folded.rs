//! Tasks with the same answer, folded together for a terminal.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use console::{measure_text_width, style};
use hostq_producer::{HostName, State, TaskStatus};
use hostq_shared::fold::took;
use hostq_shared::text::{counted, in_words, shortened};

use super::{ranges, safe::one_line, task};

/// How many of one host's items are named, where they succeeded and where they did not.
const ITEMS_IF_WELL: usize = 4;
const ITEMS_IF_NOT: usize = 40;
const LONGEST_ITEM: usize = 80;
/// A one-line output goes beside its hosts if the whole is no wider than this.
const ONE_LINER: usize = 100;

#[derive(Default)]
pub(super) struct Folded {
    places: HashMap<Answer, usize>,
    groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Answer {
    state: State,
    remarks: String,
    body: std::rc::Rc<str>,
}

pub(super) struct Group {
    answer: Answer,
    members: BTreeMap<Option<HostName>, Items>,
    tasks: usize,
    /// The least and the most time that its tasks took, where that is shown.
    took: Option<(Duration, Duration)>,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Items {
    named: Vec<String>,
    others: usize,
}

impl Folded {
    pub fn of<'a>(tasks: impl IntoIterator<Item = &'a TaskStatus>) -> Self {
        let mut folded = Self::default();
        tasks.into_iter().for_each(|task| folded.add(task));
        folded
    }

    /// As [`Folded::of`], and each group says how long its tasks took.
    pub fn with_durations(tasks: &[TaskStatus]) -> Self {
        let mut folded = Self::default();
        for task in tasks {
            let group = folded.group_of(task);
            if let Some(took) = took(task) {
                let (least, most) = group.took.unwrap_or((took, took));
                group.took = Some((least.min(took), most.max(took)));
            }
        }
        folded
    }

    pub fn add(&mut self, task: &TaskStatus) {
        self.group_of(task);
    }

    /// Adds a task, and gives its group.
    fn group_of(&mut self, task: &TaskStatus) -> &mut Group {
        let answer = Answer {
            state: task.state,
            remarks: task::remarks(task),
            body: task::body(task).into(),
        };
        let place = *self.places.entry(answer).or_insert_with_key(|answer| {
            self.groups.push(Group {
                answer: answer.clone(),
                members: BTreeMap::new(),
                tasks: 0,
                took: None,
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[place];
        group.tasks += 1;
        let items = group.members.entry(task.host.clone()).or_default();
        let room = if task.state == State::Succeeded { ITEMS_IF_WELL } else { ITEMS_IF_NOT };
        match &task.item {
            Some(_) if items.named.len() == room => items.others += 1,
            Some(item) => items.named.push(one_line(&shortened(item, LONGEST_ITEM)).into()),
            None => {}
        }
        group
    }

    /// The groups, in the order in which each was first seen.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Every line. What needs attention comes last, where it stays on the screen.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let mut groups: Vec<&Group> = self.groups.iter().collect();
        groups.sort_by_key(|group| match group.answer.state {
            State::Succeeded => 0,
            State::Skipped => 2,
            state if state.is_final() => 1,
            _ => 3,
        });
        groups.into_iter().flat_map(Group::lines)
    }
}

impl Group {
    /// A heading, and the output under it.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let Answer { state, remarks, body } = &self.answer;
        let (who, state) = (style(self.who()).bold(), task::colour(*state).apply_to(state));
        let state = match self.took.map(|(least, most)| (in_words(least), in_words(most))) {
            Some((least, most)) if least != most => format!("{state} in {least} to {most}"),
            Some((took, _)) => format!("{state} in {took}"),
            None => state.to_string(),
        };
        let mut heading = match self.tasks {
            1 => format!("{who} {state}{remarks}"),
            tasks => format!(
                "{who} {} {state}{remarks}",
                style(format!("({})", counted(tasks, "task"))).dim()
            ),
        };
        let mut lines = body.lines().map(marked);
        let is_short = || measure_text_width(&heading) + body.len() <= ONE_LINER;
        if remarks.is_empty() && body.lines().nth(1).is_none() && is_short() {
            heading.extend(lines.next().map(|line| format!(" {line}")));
        }
        std::iter::once(heading).chain(lines.map(|line| format!("  {line}")))
    }

    /// `web[1-3]`, or with items, `web[1-2] [a, b]; web3 [a]`.
    fn who(&self) -> String {
        let mut sharing = BTreeMap::<&Items, Vec<&Option<HostName>>>::new();
        for (host, items) in &self.members {
            sharing.entry(items).or_default().push(host);
        }
        let part = |(items, hosts): (&Items, Vec<&Option<HostName>>)| {
            let hosts = Some(ranges(hosts.into_iter().flatten())).filter(|hosts| !hosts.is_empty());
            let (hosts, named) = (hosts.unwrap_or(task::NO_HOST.into()), items.named.join(", "));
            match items.others {
                _ if items.named.is_empty() => hosts,
                0 => format!("{hosts} [{named}]"),
                others => format!("{hosts} [{named} and {others} more]"),
            }
        };
        let mut parts: Vec<String> = sharing.into_iter().map(part).collect();
        parts.sort();
        parts.join("; ")
    }
}

fn marked(line: &str) -> String {
    let (mark, text) = line.split_at(1);
    let mark = match mark.chars().next() {
        Some(task::STDOUT) => style(mark).dim(),
        Some(task::STDERR) => style(mark).red(),
        _ => style(mark).cyan(),
    };
    format!("{mark}{text}")
}
