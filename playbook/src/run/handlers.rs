//! Notifying handlers, and running them.

use std::{collections::HashSet, sync::Arc};

use super::Run;
use super::attempt::HostItem;
use super::context::{Available, PerHost, StepContext, TaskContext};
use super::outcome::Outcome;
use crate::action::Shape;
use crate::load::lint::no_such_handler;
use crate::model::Handler;
use crate::role::role_of;
use crate::template::finals;
use crate::template::value::{from_json, one_or_many};
use crate::{Error, Event, Mistake, Status};

/// Release 1 went through the handlers again when one had notified an earlier one.
const PASSES_OF_RELEASE_1: usize = 50;
const DEEPEST_HANDLERS: usize = 8;

impl Run<'_> {
    /// Notifies what a changed task names. A name that no handler has fails the task.
    pub(super) fn notify(&self, current: TaskContext, entry: &HostItem, outcome: &mut Outcome) {
        if outcome.status() != Status::Changed || current.ctx.all("notify").next().is_none() {
            return;
        }
        let mut entries = vec![self.item_scope(current, entry)];
        // A loop's `notify` may name its item. If any item has changed, all that ran notify.
        if outcome.is_summary {
            let results = outcome.fields.get("results").and_then(|results| results.as_array());
            let items =
                results.into_iter().flatten().filter(|it| it["skipped"] != true).map(|result| {
                    let name = result["ansible_loop_var"].as_str().unwrap_or_default();
                    entries[0].with(finals([(name, from_json(&result[name]))]).into())
                });
            entries = items.collect();
        }
        let notified = entries.iter().try_for_each(|scope| {
            let topics = current.ctx.setting("notify", Shape::Any, scope)?;
            topics.iter().flat_map(one_or_many).try_for_each(|topic| {
                self.notify_topic(current.ctx, &entry.host, &topic.to_string())
            })
        });
        if let Err(mistake) = notified {
            outcome.fail(&mistake.at(&current.task.at));
        }
    }

    fn notify_topic(&self, ctx: &StepContext, host: &str, topic: &str) -> Result<(), Mistake> {
        let handlers = ctx.batch.handlers.borrow();
        let names =
            Vec::from_iter(handlers.iter().map(|handler| self.handler_name(ctx, handler, host)));
        let mut ranked = Vec::from_iter(0..handlers.len());
        ranked.sort_by_key(|index| std::cmp::Reverse(handlers[*index].0.list));
        // A role's handler also answers to `role : name`.
        let is_topic = |index: usize, name: &str| {
            let role = role_of(&handlers[index].0.levels);
            let is_own =
                |prefix| role.is_some_and(|role| role.name == prefix || role.short_name == prefix);
            name == topic
                || topic
                    .split_once(" : ")
                    .is_some_and(|(prefix, rest)| is_own(prefix) && rest == name)
        };
        let is_named =
            |index: &usize| names[*index].as_deref().is_some_and(|name| is_topic(*index, name));
        let mut seen = HashSet::new();
        let listens = |index: &usize| {
            handlers[*index].0.task.listen.iter().any(|heard| is_topic(*index, heard))
                && names[*index].as_ref().is_none_or(|name| seen.insert(name))
        };
        let named = ranked.iter().copied().find(is_named);
        let chosen = Vec::from_iter(ranked.into_iter().filter(listens).chain(named));
        if chosen.is_empty() {
            return Err(no_such_handler(topic, names.iter().flatten().map(String::as_str)));
        }
        let mut notified = ctx.batch.notified.borrow_mut();
        for index in chosen {
            notified.entry(index).or_default().insert(host.into());
        }
        Ok(())
    }

    fn handler_name(&self, ctx: &StepContext, handler: &Available, host: &str) -> Option<String> {
        let name = handler.0.task.name.as_ref()?;
        let rendered =
            || self.scope(&handler_context(ctx, handler), host, &name.at).render(name).ok();
        let rendered = name.is_templated().then(rendered).flatten();
        Some(rendered.unwrap_or_else(|| name.literal()).to_string())
    }

    pub(super) fn has_notified(&self, ctx: &StepContext, hosts: &[String]) -> bool {
        let (active, notified) = (self.active(ctx, hosts), ctx.batch.notified.borrow());
        notified.values().any(|waiting| active.iter().any(|host| waiting.contains(host)))
    }

    /// Runs the notified handlers in the order that they are defined.
    pub(super) async fn flush_handlers(
        &self,
        ctx: StepContext<'_>,
        hosts: &[String],
    ) -> Result<(), Error> {
        if ctx.handler_depth >= DEEPEST_HANDLERS {
            let mistake = Mistake::new("the handlers flush each other without end")
                .fix("break the cycle with `changed_when`");
            let stuck = self
                .active(&ctx, hosts)
                .into_iter()
                .filter(|host| self.has_notified(&ctx, std::slice::from_ref(host)));
            Vec::from_iter(stuck)
                .iter()
                .for_each(|host| self.fail_outside_tasks(&ctx, host, "handlers", &mistake));
            return Ok(());
        }
        let passes = if self.is_from_release_1 { PASSES_OF_RELEASE_1 } else { 1 };
        for pass in (0..passes).take_while(|_| self.has_notified(&ctx, hosts)) {
            let handler_at =
                |index: usize| Some((index, ctx.batch.handlers.borrow().get(index)?.clone()));
            for (index, handler) in (0..).map_while(handler_at) {
                let take_waiting = || {
                    let mut notified = ctx.batch.notified.borrow_mut();
                    let Some(waiting) = notified.get_mut(&index) else { return Vec::new() };
                    self.active(&ctx, hosts)
                        .into_iter()
                        .filter(|host| waiting.remove(host))
                        .collect()
                };
                let (due, inner) = (take_waiting(), handler_context(&ctx, &handler));
                if !due.is_empty() {
                    self.task(&handler.0.task, &inner.at(format_args!("{pass}.{index}")), &due)
                        .await?;
                    // A handler that has notified itself does not run again for that.
                    take_waiting();
                }
            }
        }
        Ok(())
    }

    /// Adds the handlers that an include has brought. One that is there already gets the new variables.
    pub(super) fn add_handlers(&self, ctx: &StepContext, new: Vec<Handler>) {
        let mut handlers = ctx.batch.handlers.borrow_mut();
        let first_list = handlers.iter().map(|it| it.0.list + 1).max().unwrap_or(0);
        for handler in new {
            let is_same = |known: &&mut Available| {
                let (known, own) = (&known.0.task.at, &handler.task.at);
                (&known.source.path, known.line, known.column)
                    == (&own.source.path, own.line, own.column)
            };
            let known = handlers.iter_mut().rfind(is_same);
            let mut added =
                (Handler { list: first_list + handler.list, ..handler }, ctx.passed.clone());
            match known {
                Some(known) => {
                    // Other hosts may have notified it through the earlier include.
                    let is_needed = |earlier: &&Arc<PerHost>| {
                        earlier
                            .keys()
                            .any(|host| ctx.passed.iter().all(|it| !it.contains_key(host)))
                    };
                    added.1.splice(0..0, known.1.iter().filter(is_needed).cloned());
                    *known = added;
                }
                None => handlers.push(added),
            }
        }
    }

    pub(super) fn name_unrun_handlers(&self, ctx: &StepContext) {
        for (index, hosts) in
            ctx.batch.notified.take().into_iter().filter(|(_, hosts)| !hosts.is_empty())
        {
            let handler = ctx.batch.handlers.borrow()[index].clone();
            let (task, ctx) = (&handler.0.task, handler_context(ctx, &handler));
            let hosts: Vec<String> = hosts.into_iter().collect();
            let scope = self.scope(&ctx.clone().under(&task.keywords), &hosts[0], &task.at);
            self.console
                .show(&Event::HandlerNotRun { handler: self.title(task, &ctx, &scope), hosts });
        }
    }
}

/// A handler inherits from the play and its own blocks, not from where it is flushed.
fn handler_context<'a>(ctx: &StepContext<'a>, (handler, passed): &Available) -> StepContext<'a> {
    let (levels, passed) = (
        [&ctx.batch.play.levels[..], &handler.levels].concat(),
        [&passed[..], &ctx.passed].concat(),
    );
    StepContext { levels, passed, handler_depth: ctx.handler_depth + 1, ..ctx.clone() }
}
