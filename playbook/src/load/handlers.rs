//! Gathers a play's handlers, and checks them against what its tasks notify.

use std::sync::Arc;

use super::{Loader, MOST_FILES, lint};
use crate::Mistake;
use crate::model::{Handler, Keywords, Step, Steps};
use crate::node::Node;

impl Loader {
    /// Adds the handlers that `read` gives as one list.
    pub(super) fn add_handlers(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<Steps, Mistake>,
    ) -> Result<(), Mistake> {
        let was_in_handlers = std::mem::replace(&mut self.in_handlers, true);
        let steps = read(self);
        self.in_handlers = was_in_handlers;
        let list = self.handlers.last().map_or(0, |last| last.list + 1);
        flatten(&steps?, &self.levels[self.play_levels..], list, &mut self.handlers)
    }

    /// `first_task` is the number of the play's first task among all that have been read.
    pub(super) fn check_notifications(&mut self, first_task: usize) {
        for (topic, is_from_role) in std::mem::take(&mut self.topics) {
            match lint::notified_handler_exists(&topic, &self.handlers) {
                // A role may be written for plays that have the handler, and change nothing in this one.
                Err(mistake) if is_from_role => self.replay.inputs.warn(mistake),
                Err(mistake) if !self.has_unknown_includes => self.add_mistake(mistake),
                _ => {}
            }
        }
        let hints = self.tasks[first_task..]
            .iter()
            .filter_map(|task| lint::item_in_handler(task, &self.handlers));
        hints.for_each(|hint| self.replay.inputs.warn(hint));
    }
}

fn flatten(
    steps: &[Step],
    levels: &[Arc<Keywords>],
    list: usize,
    all: &mut Vec<Handler>,
) -> Result<(), Mistake> {
    for step in steps {
        match step {
            Step::Task(task)
                if task.call.args.get("free_form").and_then(Node::text)
                    == Some("flush_handlers") =>
            {
                return Err(task
                    .at
                    .mistake("a handler cannot flush handlers")
                    .fix("notify the other handler"));
            }
            Step::Task(task) if all.len() == MOST_FILES => {
                return Err(task
                    .at
                    .mistake(format!("this play has more than {MOST_FILES} handlers")));
            }
            Step::Task(task) => {
                all.push(Handler { list, levels: levels.to_vec(), task: task.clone() })
            }
            Step::Role(_, steps) => flatten(steps, levels, list, all)?,
            Step::Block(block) => {
                let mut strays = Vec::new();
                flatten(&[&*block.rescue, &block.always].concat(), &[], list, &mut strays)?;
                if let Some(stray) = strays.first() {
                    let mistake =
                        stray.task.at.mistake("`rescue` and `always` do not work among handlers");
                    return Err(mistake
                        .fix("move the block to a file, and make the handler an `include_tasks`"));
                }
                flatten(
                    &block.body,
                    &[levels, std::slice::from_ref(&block.keywords)].concat(),
                    list,
                    all,
                )?;
            }
        }
    }
    Ok(())
}
