//! A playbook's tasks and hosts as they are known before it runs, and which of them the options select.

use std::sync::Arc;

use hostq_producer::Host;
use serde::Serialize;

use crate::inventory::RosterEntry;
use crate::model::{Keywords, Play, Step, Task};
use crate::node::Node;
use crate::role::role_of;
use crate::template::value::one_or_many;
use crate::template::{Globals, Scope, finals};
use crate::{Error, Mistake, Options, Playbook};

/// A line of `hostq play --list-tasks --json`.
#[derive(Debug, Serialize)]
pub struct ListedPlay {
    /// Its name, or else its pattern.
    pub name: String,
    /// Its `hosts`.
    pub pattern: String,
    /// The hosts that match that and `--limit`, if they were asked for.
    pub hosts: Option<Vec<String>>,
    /// The tasks that the tags select. An include stands for all that it brings in.
    pub tasks: Vec<ListedTask>,
}

/// A task in a [`ListedPlay`].
#[derive(Debug, Serialize)]
pub struct ListedTask {
    /// Its name as it was written, after its role's.
    pub name: String,
    /// Its tags, with those that it inherits.
    pub tags: Vec<String>,
}

/// Visits each task that runs when nothing fails, with its own keywords as the last of its levels.
fn walk(steps: &[Step], levels: &[Arc<Keywords>], visit: &mut impl FnMut(&Task, &[Arc<Keywords>])) {
    let under = |keywords: &Arc<Keywords>| [levels, std::slice::from_ref(keywords)].concat();
    for step in steps {
        match step {
            Step::Task(task) => visit(task, &under(&task.keywords)),
            Step::Role(_, steps) => walk(steps, levels, visit),
            Step::Block(block) => {
                [&block.body, &block.always]
                    .iter()
                    .for_each(|it| walk(it, &under(&block.keywords), visit));
            }
        }
    }
}

/// A task's name after its role's, as Ansible shows it.
pub(crate) fn qualified(name: String, levels: &[Arc<Keywords>]) -> String {
    role_of(levels).map_or_else(|| name.clone(), |role| format!("{} : {name}", role.name))
}

/// Whether `--start-at-task`, which may be a glob, names this task.
pub(crate) fn is_named(task: &Task, levels: &[Arc<Keywords>], wanted: &str) -> bool {
    let glob = globset::Glob::new(wanted).map(|glob| glob.compile_matcher());
    let names = [task.title(), qualified(task.title(), levels)];
    names.iter().any(|name| name == wanted || glob.as_ref().is_ok_and(|glob| glob.is_match(name)))
}

pub(crate) fn first_play_with(plays: &[Play], wanted: &str) -> Result<usize, Mistake> {
    let mut names = Vec::new();
    let has_it = |play: &Play| {
        let mut is_found = false;
        walk(&play.sections.concat(), &play.levels, &mut |task, levels| {
            is_found = is_found || is_named(task, levels, wanted);
            names.push(task.title());
        });
        is_found
    };
    plays.iter().position(has_it).ok_or_else(|| {
        Mistake::new(format!("--start-at-task: no task is named `{wanted}`"))
            .fix("--list-tasks shows them; it cannot start inside an include")
            .suggest(wanted, names.iter().map(String::as_str))
    })
}

/// `scope` is called only if a tag is a template. One that cannot be rendered stays as it is.
pub(crate) fn tags_of(levels: &[Arc<Keywords>], scope: impl Fn() -> Scope) -> Vec<String> {
    let rendered = |tag: &Node| {
        let value = tag.is_templated().then(|| scope().render(tag).ok()).flatten();
        one_or_many(&value.unwrap_or_else(|| tag.literal()))
    };
    levels
        .iter()
        .flat_map(|level| &level.tags)
        .flat_map(rendered)
        .map(|tag| tag.to_string())
        .collect()
}

impl Options {
    /// Whether `--tags` and `--skip-tags` let a task with these tags run.
    pub(crate) fn selects(&self, tags: &[String]) -> bool {
        let has = |word: &str| tags.iter().any(|tag| tag == word);
        let wants = |word: &str| match word {
            "all" => !has("never"),
            "tagged" => !tags.is_empty() && !has("never"),
            "untagged" => tags.is_empty(),
            _ => has(word),
        };
        let skips = |word: &str| match word {
            "all" => !has("always"),
            "tagged" => !tags.is_empty(),
            _ => wants(word),
        };
        let is_wanted =
            self.tags.iter().any(|word| wants(word)) || (self.tags.is_empty() && wants("all"));
        (has("always") || is_wanted) && !self.skip_tags.iter().any(|word| skips(word))
    }
}

impl Playbook {
    /// Lists each play's tasks, and with a `roster` also its hosts.
    pub fn outline(&self, roster: Option<&[Host]>) -> Result<Vec<ListedPlay>, Error> {
        let mut inventory = self.inventory.clone();
        inventory.add_roster(
            &RosterEntry::all(roster.unwrap_or_default()),
            self.options.inventories.is_empty(),
        );
        let listed = |play: &Play| {
            let magic = finals([
                ("groups", inventory.groups()),
                ("playbook_dir", play.folder.display().to_string().into()),
            ]);
            let globals =
                Globals { extra: self.extra.clone(), magic: magic.into(), ..Globals::default() };
            let scope = play.scope(globals.into(), &self.replay, Arc::default());
            let pattern = play.pattern(&scope);
            let hosts = roster.map(|_| self.hosts_of(&pattern.clone()?, &inventory)).transpose()?;
            let pattern = pattern.unwrap_or_else(|_| play.hosts.name());
            let mut tasks = Vec::new();
            walk(&play.sections.concat(), &play.levels, &mut |task, levels| {
                let mut tags = tags_of(levels, || scope.clone());
                tags.sort();
                tags.dedup();
                let name = qualified(task.title(), levels);
                tasks.extend(self.options.selects(&tags).then_some(ListedTask { name, tags }));
            });
            Ok(ListedPlay {
                name: play.name.as_ref().map_or(pattern.clone(), Node::name),
                pattern,
                hosts,
                tasks,
            })
        };
        Ok(self.loaded.plays.iter().map(listed).collect::<Result<_, Mistake>>()?)
    }

    /// The hosts that match `pattern` and `--limit`.
    pub(crate) fn hosts_of(
        &self,
        pattern: &str,
        inventory: &crate::inventory::Inventory,
    ) -> Result<Vec<String>, Mistake> {
        let mut hosts = inventory.select(pattern, false)?;
        if let Some(limit) = &self.limit {
            let allowed = limit.select(inventory, false)?;
            hosts.retain(|host| allowed.contains(host));
        }
        Ok(hosts)
    }
}
