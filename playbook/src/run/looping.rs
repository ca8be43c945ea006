//! A task's loop. Hosts take each item together.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::Run;
use super::attempt::{HostItem, skip};
use super::context::{PerHost, TaskContext, is_set, rendered};
use super::outcome::{Effect, Outcome};
use super::variables::secret_if;
use crate::action::Shape;
use crate::load::variables::check_name;
use crate::model::Loop;
use crate::template::value::{from_fields, is_list, number, one_or_many, to_json};
use crate::template::{Scope, finals};
use crate::{Error, Mistake, Status};

/// One host's items, and its results so far.
struct LoopCursor {
    host: String,
    /// The names of the variables for the item and for its index.
    names: (String, Option<String>),
    has_read_vault: bool,
    items: Vec<Value>,
    all: Value,
    control: Control,
    results: Vec<Outcome>,
    is_over: bool,
}

#[derive(Default)]
struct Control {
    extended: bool,
    all_items: bool,
    flushes: bool,
    pause: Duration,
}

impl Run<'_> {
    /// Runs a task, with its loop if it has one, and gives each host's outcome.
    pub(super) async fn run_with_loop(
        &self,
        current: TaskContext<'_>,
        hosts: &[String],
    ) -> Result<Vec<(String, Outcome)>, Error> {
        let Some(looping) = &current.task.looping else {
            let entry = |host: &String| HostItem { host: host.clone(), item: Arc::default() };
            let entries: Vec<HostItem> = hosts.iter().map(entry).collect();
            let show = |at: usize, _: &Scope, outcome: &mut Outcome| {
                self.report(current, &hosts[at], outcome, None)
            };
            return Ok(hosts
                .iter()
                .cloned()
                .zip(self.attempt(current, &entries, &show).await?)
                .collect());
        };
        let mut cursors = Vec::new();
        let mut outcomes = Vec::new();
        for host in hosts {
            let scope = self.scope(current.ctx, host, &current.task.at);
            match begin(current, looping, host, &scope) {
                Ok(cursor) => cursors.push(cursor),
                Err(mut outcome) => {
                    outcome.secret = scope.origin.secret;
                    outcome.ignored = outcome.is("failed")
                        && current.ctx.flag("ignore_errors", &scope).unwrap_or(false);
                    outcomes.push((host.clone(), *outcome));
                }
            }
        }
        let label_mistake = OnceCell::new();
        for index in 0.. {
            let mut running: Vec<&mut LoopCursor> = cursors
                .iter_mut()
                .filter(|cursor| !cursor.is_over && index < cursor.items.len())
                .collect();
            if running.is_empty() {
                break;
            }
            let ctx = current.ctx.at(format_args!("item{index}"));
            let current = TaskContext { ctx: &ctx, ..current };
            self.run_item(current, looping, index, &mut running, &label_mistake).await?;
        }
        if let Some(mistake) = label_mistake.get() {
            self.warn(format!(
                "a `label` cannot be rendered, so Ansible would fail its item: {mistake}"
            ));
        }
        outcomes.extend(
            cursors
                .into_iter()
                .map(|cursor| (cursor.host, sum_up(cursor.results, cursor.control.flushes))),
        );
        Ok(outcomes)
    }

    async fn run_item(
        &self,
        current: TaskContext<'_>,
        looping: &Loop,
        index: usize,
        cursors: &mut [&mut LoopCursor],
        label_mistake: &OnceCell<String>,
    ) -> Result<(), Error> {
        let pause = cursors.iter().map(|cursor| cursor.control.pause).max().filter(|_| index > 0);
        self.checkpoint.sleep_once(current.ctx.key("pause"), pause.unwrap_or_default()).await?;
        let entry = |cursor: &&mut LoopCursor| HostItem {
            host: cursor.host.clone(),
            item: secret_if(cursor.has_read_vault, finals(item_variables(cursor, index))).into(),
        };
        let entries: Vec<HostItem> = cursors.iter().map(entry).collect();
        let labels = RefCell::new(vec![Json::Null; entries.len()]);
        let show = |at: usize, scope: &Scope, outcome: &mut Outcome| {
            let cursor = &*cursors[at];
            item_variables(cursor, index)
                .iter()
                .for_each(|(name, value)| outcome.set(name, to_json(value)));
            outcome.has_read_vault |= cursor.has_read_vault;
            let result = |name: &String| finals([(name.as_str(), from_fields(&outcome.fields))]);
            let label = looping.control.get("label");
            let scope = scope.with(
                label.and(current.task.register.as_ref()).map(result).unwrap_or_default().into(),
            );
            let label = label.map(|label| {
                scope.render(label).unwrap_or_else(|unrendered| {
                    let why = if outcome.secret || scope.origin.has_read_vault() {
                        super::results::HIDDEN.into()
                    } else {
                        unrendered.mistake.brief()
                    };
                    let _ = label_mistake.set(why);
                    label.literal()
                })
            });
            let label = to_json(label.as_ref().unwrap_or(&cursor.items[index]));
            let label = if outcome.secret { Json::from(super::results::HIDDEN) } else { label };
            self.report(current, &cursor.host, outcome, Some(label.clone()));
            labels.borrow_mut()[at] = label;
        };
        let outcomes = self.attempt(current, &entries, &show).await?;
        let mut flushing = PerHost::new();
        for (((cursor, entry), label), mut outcome) in
            cursors.iter_mut().zip(&entries).zip(labels.take()).zip(outcomes)
        {
            self.apply_effects(current, &entry.host, &outcome);
            let scope = self.item_scope(current, entry);
            let breaks = looping.control.get("break_when").filter(|_| !outcome.has_no_result);
            match breaks.map(|conditions| scope.first_false(conditions.one_or_many())) {
                Some(Ok(blocker)) => cursor.is_over = blocker.is_none(),
                Some(Err(mistake)) => outcome.fail(&mistake),
                None => {}
            }
            drop(scope);
            for effect in &mut outcome.effects {
                if let Effect::Include { index: position, item, label: shown, .. } = effect {
                    (*position, *item, *shown) = (index, entry.item.clone(), Some(label.clone()));
                }
            }
            let flushes = cursor.control.flushes && !current.task.call.action.is_include();
            if flushes {
                self.notify(current, entry, &mut outcome);
            }
            self.report(current, &entry.host, &mut outcome, Some(label));
            let stops = outcome.status() == Status::Unreachable
                || (flushes && outcome.status() == Status::Failed);
            if stops && !outcome.ignored {
                cursor.is_over = true;
            } else if flushes {
                flushing.insert(entry.host.clone(), entry.item.clone());
            }
            cursor.results.push(outcome);
        }
        let hosts: Vec<String> = entries
            .into_iter()
            .map(|entry| entry.host)
            .filter(|h| flushing.contains_key(h))
            .collect();
        if !hosts.is_empty() {
            let mut ctx = current.ctx.at("handlers");
            ctx.passed.push(flushing.into());
            let ran = self.has_notified(&ctx, &hosts);
            self.flush_handlers(ctx, &hosts).await?;
            for cursor in cursors.iter_mut() {
                cursor.is_over |=
                    self.active(current.ctx, std::slice::from_ref(&cursor.host)).is_empty();
            }
            if ran && cursors.iter().any(|cursor| !cursor.is_over && index + 1 < cursor.items.len())
            {
                self.console.show(&crate::Event::Task {
                    name: current.name.into(),
                    handler: current.ctx.in_handler(),
                });
            }
        }
        Ok(())
    }
}

fn begin(
    current: TaskContext,
    looping: &Loop,
    host: &str,
    scope: &Scope,
) -> Result<LoopCursor, Box<Outcome>> {
    let fail = |mistake: Mistake| Box::new(Outcome::error(&mistake));
    let items = match &looping.lookup {
        Some(name) => scope
            .for_action(&current.task.call.written)
            .look_up(name, &looping.items)
            .map(Value::from),
        None => scope.render(&looping.items),
    };
    let items = items.map_err(|unrendered| {
        // A false `when`, such as `list is defined`, skips the task if its list is undefined.
        let skipped = skip(current, scope).ok().flatten().filter(|_| unrendered.undefined);
        skipped.map_or_else(|| fail(unrendered.mistake), Box::new)
    })?;
    if !is_list(&items) {
        let problem = format!("`loop` needs a list, and this gives a {}", items.kind());
        let fix = "use `query` in place of `lookup`, or `dict2items` on a map";
        return Err(fail(looping.items.at.mistake(problem).fix(fix)));
    }
    let flag = |name, default| {
        is_set(looping.control.get(name), name, scope)
            .map(|set| set.unwrap_or(default))
            .map_err(fail)
    };
    let pause =
        rendered(looping.control.get("pause"), "pause", Shape::Number, scope).map_err(fail)?;

    let pause = Duration::from_secs_f64(pause.as_ref().and_then(number).unwrap_or(0.0));
    let (extended, all_items) = (flag("extended", false)?, flag("extended_allitems", true)?);
    let control = Control { extended, all_items, flushes: flag("flush_handlers", false)?, pause };
    let name = |key| {
        let name = rendered(looping.control.get(key), key, Shape::Text, scope).map_err(fail)?;
        let name = name.map(|name| name.to_string());
        name.as_deref().map_or(Ok(()), check_name).map(|()| name).map_err(fail)
    };
    Ok(LoopCursor {
        host: host.into(),
        names: (name("loop_var")?.unwrap_or("item".into()), name("index_var")?),
        has_read_vault: scope.origin.has_read_vault(),
        items: one_or_many(&items),
        all: items,
        control,
        results: Vec::new(),
        is_over: false,
    })
}

fn item_variables(cursor: &LoopCursor, index: usize) -> Vec<(&str, Value)> {
    let (variable, index_variable) = &cursor.names;
    let mut named = vec![
        (variable.as_str(), cursor.items[index].clone()),
        ("ansible_loop_var", variable.into()),
    ];
    if let Some(name) = index_variable {
        named.extend([(name.as_str(), index.into()), ("ansible_index_var", name.into())]);
    }
    if cursor.control.extended {
        let length = cursor.items.len();
        let details = [
            ("index", Some(Value::from(index + 1))),
            ("index0", Some(index.into())),
            ("first", Some((index == 0).into())),
            ("last", Some((index + 1 == length).into())),
            ("length", Some(length.into())),
            ("revindex", Some((length - index).into())),
            ("revindex0", Some((length - index - 1).into())),
            ("allitems", cursor.control.all_items.then(|| cursor.all.clone())),
            ("previtem", index.checked_sub(1).map(|before| cursor.items[before].clone())),
            ("nextitem", cursor.items.get(index + 1).cloned()),
        ];
        named.push((
            "ansible_loop",
            Value::from_pairs(details.into_iter().filter_map(|(k, v)| Some((k, v?)))),
        ));
    }
    named
}

fn sum_up(mut results: Vec<Outcome>, has_notified: bool) -> Outcome {
    let any = |name| results.iter().any(|result| result.is(name));
    let skipped = results.iter().all(|result| result.is("skipped"));
    let mut whole = Outcome::of(json!({"changed": any("changed"), "skipped": skipped}));
    whole.merge(match () {
        () if results.is_empty() => json!({"skipped_reason": "No items in the list"}),
        () if any("unreachable") => {
            json!({"unreachable": true, "msg": "One or more items were unreachable"})
        }
        () if any("failed") => json!({"failed": true, "msg": "One or more items failed"}),
        () if skipped => json!({"msg": "All items skipped"}),
        () => json!({"msg": "All items completed"}),
    });
    let is_bad =
        |result: &&Outcome| matches!(result.status(), Status::Failed | Status::Unreachable);
    let mut bad = results.iter().filter(is_bad).peekable();
    whole.is_pardoned = bad.peek().is_none();
    whole.has_read_vault = results.iter().any(|result| result.has_read_vault);
    whole.ignored = bad.peek().is_some() && bad.all(|result| result.ignored);
    whole.secret = results.iter().any(|result| result.secret);
    whole.has_notified = has_notified;
    whole.is_summary = !results.is_empty();
    whole.effects = results
        .iter_mut()
        .filter(|result| result.went_well())
        .flat_map(|r| std::mem::take(&mut r.effects))
        .collect();
    whole.set(
        "results",
        results.into_iter().map(|result| Json::Object(result.fields)).collect::<Json>(),
    );
    whole
}
