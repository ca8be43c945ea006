//! Mistakes that show only when tasks are seen together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Mistake;
use crate::action::Action;
use crate::model::{Handler, Task};
use crate::node::{Kind, Node};
use crate::place::Place;
use crate::template::check::reads_field;

pub(super) fn notified_handler_exists(topic: &Node, handlers: &[Handler]) -> Result<(), Mistake> {
    let Some(wanted) = topic.plain_text() else { return Ok(()) };
    let mut known: Vec<String> = handlers.iter().flat_map(|h| h.task.listen.clone()).collect();
    known.extend(handlers.iter().filter_map(|handler| handler.task.name.as_ref()).map(Node::name));
    let wanted = wanted
        .rsplit(" : ")
        .next()
        .filter(|_| !known.iter().any(|it| it == wanted))
        .unwrap_or(wanted);
    // A name with a template in it may turn out to be anything that starts and ends as it does.
    let could_be = |name: &String| match (name.split_once("{{"), name.rsplit_once("}}")) {
        (Some((start, _)), Some((_, end))) => wanted.starts_with(start) && wanted.ends_with(end),
        _ => name == wanted || name.contains("{%"),
    };
    if known.iter().any(could_be) {
        return Ok(());
    }
    Err(no_such_handler(wanted, known.iter().map(String::as_str)).at(&topic.at))
}

/// Handlers run after the whole loop, so one that uses its item is probably meant to run after each.
pub(super) fn item_in_handler(task: &Task, handlers: &[Handler]) -> Option<Mistake> {
    let looping = task.looping.as_ref().filter(|it| !it.control.contains_key("flush_handlers"))?;
    let (topics, variable) =
        (task.keywords.settings.get("notify")?.one_or_many(), &looping.variable);
    let hears =
        |handler: &Task, topic: String| handler.title() == topic || handler.listen.contains(&topic);
    let uses_item = |handler: &Task| {
        let arguments = handler.call.args.values().flat_map(Node::texts).map(|(text, _)| text);
        let codes = arguments
            .flat_map(|text| text.split("{{").skip(1).filter_map(|it| it.split("}}").next()));
        let conditions = handler.keywords.when.iter().chain(&handler.until).filter_map(Node::text);
        let is_part = |c: char| c.is_alphanumeric() || "_.'\"".contains(c);
        let mut words = codes.chain(conditions).flat_map(|code| code.split(move |c| !is_part(c)));
        handler.looping.is_none() && words.any(|word| word.split('.').next() == Some(variable))
    };
    let mut notified = handlers
        .iter()
        .map(|it| &it.task)
        .filter(|it| topics.iter().any(|topic| hears(it, topic.name())));
    let name = notified.find(|handler| uses_item(handler))?.title();
    let problem = format!(
        "the handler `{name}` uses `{variable}`, but runs after the loop, when there is none"
    );
    Some(
        task.at
            .mistake(problem)
            .fix("to run it after each item, add `loop_control: {flush_handlers: true}`"),
    )
}

pub(crate) fn no_such_handler<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> Mistake {
    let mistake = Mistake::new(format!("this play has no handler named `{wanted}`"));
    mistake.fix("add it under `handlers`, or give one `listen`").suggest(wanted, known)
}

/// Catches a registered result's name where its value was meant.
pub(super) fn names_for_results(tasks: &[Arc<Task>]) -> Vec<Mistake> {
    let mut registrations: BTreeMap<&str, usize> = BTreeMap::new();
    for name in tasks.iter().filter_map(|task| task.register.as_deref()) {
        *registrations.entry(name).or_default() += 1;
    }
    let check = |task: &Arc<Task>| {
        let is_result = |text: &str| {
            let own = task.register.as_deref() == Some(text);
            registrations.get(text).is_some_and(|count| *count > usize::from(own))
        };
        bare_jid(task, is_result).or_else(|| bare_items(task, is_result))
    };
    tasks.iter().filter_map(check).collect()
}

fn bare_jid(task: &Task, is_result: impl Fn(&str) -> bool) -> Option<Mistake> {
    let jid = task.call.args.get("jid").filter(|_| task.call.action == Action::AsyncStatus)?;
    let name = jid.plain_text().filter(|name| {
        is_result(name) || task.looping.as_ref().is_some_and(|l| l.variable == *name)
    })?;
    let mistake = jid.at.mistake(format!("`{name}` is plain text here, and not a job's ID"));
    Some(mistake.fix(format!("write jid: \"{{{{ {name}.ansible_job_id }}}}\"")))
}

fn bare_items(task: &Task, is_result: impl Fn(&str) -> bool) -> Option<Mistake> {
    let looping = task
        .looping
        .as_ref()
        .filter(|l| matches!(l.lookup.as_deref(), None | Some("items" | "list")))?;
    let items = looping.items.one_or_many();
    let names_result = |text: &str| {
        is_result(
            text.strip_suffix(".results").or(text.strip_suffix(".stdout_lines")).unwrap_or(text),
        )
    };
    let suspects: Vec<&Node> =
        items.iter().filter(|item| item.plain_text().is_some_and(names_result)).collect();
    let first = suspects.first()?;
    let conditions = [&task.keywords.when, &task.until, &task.failed_when, &task.changed_when];
    let uses = task.call.args.values().chain(conditions.into_iter().flatten());
    let texts: Vec<&str> = uses.flat_map(Node::texts).map(|(text, _)| text).collect();
    let wants_fields = texts.iter().any(|text| reads_field(text, &looping.variable));
    // `debug: var=item` prints the word itself, where `var: "{{ item }}"` prints what it names.
    let wants_names = texts.iter().any(|text| text.contains("vars"))
        || task.call.args.get("var").is_some_and(|var| var.name() != looping.variable);
    let all_bare = suspects.len() == items.len()
        && items.iter().all(|i| matches!(i.kind, Kind::Text { quoted: false, .. }));
    if !wants_fields && (wants_names || !all_bare) {
        return None;
    }
    let name = first.name();
    let braced: Vec<String> =
        suspects.iter().map(|item| format!("\"{{{{ {} }}}}\"", item.name())).collect();
    let mistake = first.at.mistake(format!(
        "this loops over the word `{name}`, not over the registered result of that name"
    ));
    Some(
        mistake
            .fix(format!("write {}; if you do mean the word, put it in quotes", braced.join(", "))),
    )
}

/// An import or include that has no condition, and so always happens.
pub(super) struct Edge {
    pub from: PathBuf,
    pub to: PathBuf,
    pub at: Place,
}

pub(super) fn endless_include(edges: &[Edge]) -> Option<Mistake> {
    let comes_back = |edge: &&Edge| {
        let (mut seen, mut next) = (BTreeSet::<&Path>::new(), vec![edge.to.as_path()]);
        while let Some(file) = next.pop() {
            if seen.insert(file) {
                next.extend(edges.iter().filter(|e| e.from == file).map(|e| e.to.as_path()));
            }
        }
        seen.contains(edge.from.as_path())
    };
    edges.iter().find(comes_back).map(|edge| cycle(&edge.to).at(&edge.at))
}

pub(super) fn cycle(file: &Path) -> Mistake {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    Mistake::new(format!("this makes a cycle: {name} ends up including itself"))
        .fix("remove it, or use `include_tasks` with a `when` that ends the cycle")
}
