//! Notifying handlers, and running them.

use std::collections::HashSet;

use serde_json::json;

use super::Run;
use super::attempt::HostItem;
use super::context::{StepContext, TaskContext};
use super::outcome::Outcome;
use crate::action::Shape;
use crate::load::lint::no_such_handler;
use crate::model::Handler;
use crate::template::value::one_or_many;
use crate::{Error, Event, Mistake, Status};

/// Handlers may notify earlier ones, which takes another pass.
const MOST_PASSES: usize = 50;
const DEEPEST_HANDLERS: usize = 8;

impl Run<'_> {
    /// Notifies what a changed task names. A name that no handler has fails the task.
    pub(super) fn notify(&self, current: TaskContext, entry: &HostItem, outcome: &mut Outcome) {
        if outcome.status() != Status::Changed || current.ctx.all("notify").next().is_none() {
            return;
        }
        let mut entries = vec![self.item_scope(current, entry)];
        // A loop's `notify` may name its item.
        if let Some(looping) = current.task.looping.as_ref().filter(|_| outcome.is_summary) {
            let results = outcome.fields.get("results").and_then(|results| results.as_array());
            let results = results.into_iter().flatten();
            let items = results.filter(|result| result["changed"] == true).map(|result| {
                let item = crate::template::value::from_json(&result[&looping.variable]);
                entries[0].with(crate::template::finals([(looping.variable.as_str(), item)]).into())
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
            outcome.merge(json!({"failed": true, "msg": mistake.at(&current.task.at).brief()}));
        }
    }

    fn notify_topic(&self, ctx: &StepContext, host: &str, topic: &str) -> Result<(), Mistake> {
        let handlers = &ctx.batch.play.handlers;
        let names: Vec<Option<String>> =
            handlers.iter().map(|handler| self.handler_name(ctx, handler, host)).collect();
        let mut seen = HashSet::new();
        // Of handlers with one name, only the first counts.
        let answers = |index: &usize| match &names[*index] {
            Some(name) if !seen.insert(name) => false,
            name => {
                name.as_deref() == Some(topic)
                    || handlers[*index].task.listen.iter().any(|heard| heard == topic)
            }
        };
        let chosen: Vec<usize> = (0..handlers.len()).filter(answers).collect();
        if chosen.is_empty() {
            return Err(no_such_handler(topic, names.iter().flatten().map(String::as_str)));
        }
        let mut notified = ctx.batch.notified.borrow_mut();
        for index in chosen {
            notified.entry(index).or_default().insert(host.into());
        }
        Ok(())
    }

    fn handler_name(&self, ctx: &StepContext, handler: &Handler, host: &str) -> Option<String> {
        let name = handler.task.name.as_ref()?;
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
        let passes = if ctx.handler_depth < DEEPEST_HANDLERS { MOST_PASSES } else { 0 };
        for pass in 0..passes {
            if !self.has_notified(&ctx, hosts) {
                return Ok(());
            }
            for (index, handler) in ctx.batch.play.handlers.iter().enumerate() {
                let mut due = self.active(&ctx, hosts);
                match ctx.batch.notified.borrow_mut().get_mut(&index) {
                    Some(waiting) => due.retain(|host| waiting.remove(host)),
                    None => due.clear(),
                }
                let ctx = handler_context(&ctx, handler).at(format_args!("{pass}.{index}"));
                self.task(&handler.task, &ctx, &due).await?;
            }
        }
        let mistake = Mistake::new("the handlers notify each other without end")
            .fix("break the cycle with `changed_when`");
        for host in self.active(&ctx, hosts) {
            if self.has_notified(&ctx, std::slice::from_ref(&host)) {
                self.fail_outside_tasks(&ctx, &host, "handlers", &mistake);
            }
        }
        Ok(())
    }

    pub(super) fn name_unrun_handlers(&self, ctx: &StepContext) {
        for (index, hosts) in
            ctx.batch.notified.take().into_iter().filter(|(_, hosts)| !hosts.is_empty())
        {
            let task = &ctx.batch.play.handlers[index].task;
            let hosts: Vec<String> = hosts.into_iter().collect();
            let scope = self.scope(&ctx.clone().under(&task.keywords), &hosts[0], &task.at);
            self.console.show(&Event::HandlerNotRun { handler: self.title(task, &scope), hosts });
        }
    }
}

/// A handler inherits from the play and its own blocks, not from where it is flushed.
fn handler_context<'a>(ctx: &StepContext<'a>, handler: &Handler) -> StepContext<'a> {
    let levels = [&ctx.batch.play.levels[..], &handler.levels].concat();
    StepContext { levels, handler_depth: ctx.handler_depth + 1, ..ctx.clone() }
}
