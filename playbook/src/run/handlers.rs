//! Notifying handlers, and running them.

use std::collections::HashSet;

use serde_json::json;

use super::Run;
use super::attempt::Seat;
use super::frame::{Frame, Turn};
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
    pub(super) fn notify(&self, turn: Turn, seat: &Seat, outcome: &mut Outcome) {
        if outcome.status() != Status::Changed || turn.frame.all("notify").next().is_none() {
            return;
        }
        let mut seats = vec![self.seat_scope(turn, seat)];
        // A loop's `notify` may name its item.
        if let Some(looping) = turn.task.looping.as_ref().filter(|_| outcome.is_summary) {
            let results = outcome
                .fields
                .get("results")
                .and_then(|results| results.as_array())
                .into_iter()
                .flatten();
            let items = results.filter(|result| result["changed"] == true).map(|result| {
                let item = crate::template::value::from_json(&result[&looping.variable]);
                seats[0].with(crate::template::finals([(looping.variable.as_str(), item)]).into())
            });
            seats = items.collect();
        }
        let notified = seats.iter().try_for_each(|scope| {
            let topics = turn.frame.setting("notify", Shape::Any, scope)?;
            topics
                .iter()
                .flat_map(one_or_many)
                .try_for_each(|topic| self.notify_topic(turn.frame, &seat.host, &topic.to_string()))
        });
        if let Err(mistake) = notified {
            outcome.merge(json!({"failed": true, "msg": mistake.at(&turn.task.at).brief()}));
        }
    }

    fn notify_topic(&self, frame: &Frame, host: &str, topic: &str) -> Result<(), Mistake> {
        let handlers = &frame.batch.play.handlers;
        let names: Vec<Option<String>> =
            handlers.iter().map(|handler| self.handler_name(frame, handler, host)).collect();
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
        let mut notified = frame.batch.notified.borrow_mut();
        for index in chosen {
            notified.entry(index).or_default().insert(host.into());
        }
        Ok(())
    }

    fn handler_name(&self, frame: &Frame, handler: &Handler, host: &str) -> Option<String> {
        let name = handler.task.name.as_ref()?;
        let rendered =
            || self.scope(&handler_frame(frame, handler), host, &name.at).render(name).ok();
        Some(
            name.is_templated()
                .then(rendered)
                .flatten()
                .unwrap_or_else(|| name.literal())
                .to_string(),
        )
    }

    pub(super) fn has_notified(&self, frame: &Frame, hosts: &[String]) -> bool {
        let (active, notified) = (self.active(frame, hosts), frame.batch.notified.borrow());
        notified.values().any(|waiting| active.iter().any(|host| waiting.contains(host)))
    }

    /// Runs the notified handlers in the order that they are defined.
    pub(super) async fn flush_handlers(
        &self,
        frame: Frame<'_>,
        hosts: &[String],
    ) -> Result<(), Error> {
        let passes = if frame.handler_depth < DEEPEST_HANDLERS { MOST_PASSES } else { 0 };
        for pass in 0..passes {
            if !self.has_notified(&frame, hosts) {
                return Ok(());
            }
            for (index, handler) in frame.batch.play.handlers.iter().enumerate() {
                let mut due = self.active(&frame, hosts);
                due.retain(|host| {
                    frame
                        .batch
                        .notified
                        .borrow_mut()
                        .get_mut(&index)
                        .is_some_and(|all| all.remove(host))
                });
                let frame = handler_frame(&frame, handler).at(format_args!("{pass}.{index}"));
                self.task(&handler.task, &frame, &due).await?;
            }
        }
        let mistake = Mistake::new("the handlers notify each other without end")
            .fix("break the cycle with `changed_when`");
        for host in self.active(&frame, hosts) {
            if self.has_notified(&frame, std::slice::from_ref(&host)) {
                self.fail_outside_tasks(&frame, &host, "handlers", &mistake);
            }
        }
        Ok(())
    }

    pub(super) fn name_unrun_handlers(&self, frame: &Frame) {
        for (index, hosts) in
            frame.batch.notified.take().into_iter().filter(|(_, hosts)| !hosts.is_empty())
        {
            let task = &frame.batch.play.handlers[index].task;
            let hosts: Vec<String> = hosts.into_iter().collect();
            let scope = self.scope(&frame.clone().under(&task.keywords), &hosts[0], &task.at);
            self.console.show(&Event::HandlerNotRun { handler: self.title(task, &scope), hosts });
        }
    }
}

/// A handler inherits from the play and its own blocks, not from where it is flushed.
fn handler_frame<'a>(frame: &Frame<'a>, handler: &Handler) -> Frame<'a> {
    let levels = [&frame.batch.play.levels[..], &handler.levels].concat();
    Frame { levels, handler_depth: frame.handler_depth + 1, ..frame.clone() }
}
