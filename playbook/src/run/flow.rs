//! Which hosts take which step: lists, blocks and tasks.

use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Run;
use super::frame::{Frame, Turn};
use crate::action::Action;
use crate::model::{Block, Step, Task};
use crate::{Error, Event};

impl Run<'_> {
    pub(super) fn active(&self, frame: &Frame, hosts: &[String]) -> Vec<String> {
        let (halted, ended) = (frame.batch.halted.borrow(), frame.batch.ended.borrow());
        hosts
            .iter()
            .filter(|host| !halted.contains(*host) && !ended.contains(*host))
            .cloned()
            .collect()
    }

    pub(super) fn steps<'s>(
        &'s self,
        steps: &'s [Step],
        frame: &'s Frame<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            for (index, step) in steps.iter().enumerate() {
                let hosts = self.active(frame, hosts);
                match step {
                    _ if hosts.is_empty() => break,
                    Step::Task(task) => self.task(task, &frame.at(index), &hosts).await?,
                    Step::Block(block) => self.block(block, frame.at(index), &hosts).await?,
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    async fn block(&self, block: &Block, frame: Frame<'_>, hosts: &[String]) -> Result<(), Error> {
        let frame = frame.under(&block.keywords);
        let body =
            Frame { rescuable: frame.rescuable || !block.rescue.is_empty(), ..frame.at("block") };
        self.steps(&block.body, &body, hosts).await?;
        if !block.rescue.is_empty() {
            let caught = hosts.iter().filter(|host| frame.batch.caught.borrow_mut().remove(*host));
            let rescued: Vec<String> = caught.cloned().collect();
            frame.batch.halted.borrow_mut().retain(|host| !rescued.contains(host));
            self.steps(&block.rescue, &frame.at("rescue"), &rescued).await?;
        }
        self.despite_failures(&frame, hosts, self.steps(&block.always, &frame.at("always"), hosts))
            .await
    }

    /// Lets the failed among `hosts` take part in `work`.
    pub(super) async fn despite_failures(
        &self,
        frame: &Frame<'_>,
        hosts: &[String],
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let (halted, caught) = (&frame.batch.halted, &frame.batch.caught);
        let reachable = hosts.iter().filter(|host| !self.unreachable.borrow().contains(*host));
        let excused: Vec<String> =
            reachable.filter_map(|host| halted.borrow_mut().take(host)).collect();
        // A `rescue` inside the work is not the one that these hosts are on their way to.
        let bound: Vec<String> =
            excused.iter().filter_map(|host| caught.borrow_mut().take(host)).collect();
        work.await?;
        halted.borrow_mut().extend(excused);
        caught
            .borrow_mut()
            .extend(bound.into_iter().filter(|host| !self.unreachable.borrow().contains(host)));
        Ok(())
    }

    pub(super) fn task<'s>(
        &'s self,
        task: &'s Task,
        frame: &'s Frame<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            let (inner, hosts) = (frame.clone().under(&task.keywords), self.active(frame, hosts));
            let Some(first) = hosts.first().filter(|_| inner.is_selected(&self.playbook.options))
            else {
                return Ok(());
            };
            if task.call.action == Action::Meta {
                return self.meta(task, &inner, &hosts).await;
            }
            let scope = self.scope(&inner, first, &task.at);
            let name = self.title(task, &scope);
            self.console.show(&Event::Task { name: name.clone(), handler: frame.in_handler() });
            // A keyword that cannot be rendered fails the task, when each host's plan is made.
            let is_once = matches!(task.call.action, Action::Pause | Action::AddHost)
                || inner.flag("run_once", &scope).unwrap_or(false);
            let throttle = inner.number("throttle", &scope).ok().flatten().unwrap_or(0.0) as usize;
            drop(scope);
            let doers = if is_once { &hosts[..1] } else { &hosts };
            let turn = Turn { task, frame: &inner, name: &name };
            let outcomes = if (1..doers.len()).contains(&throttle) {
                let alone = async |host: &String| {
                    let frame = inner.at(host);
                    self.perform(Turn { frame: &frame, ..turn }, std::slice::from_ref(host)).await
                };
                let lanes = stream::iter(doers).map(alone).buffer_unordered(throttle);
                let mut outcomes: Vec<_> = lanes.try_concat().await?;
                outcomes.sort_by_cached_key(|(host, _)| doers.iter().position(|doer| doer == host));
                outcomes
            } else {
                // Under `strategy: free`, each host comes here alone.
                let gate = (throttle > 0).then(|| frame.batch.gate(task, throttle));
                let _turn = OptionFuture::from(gate.as_ref().map(|gate| gate.acquire())).await;
                self.perform(turn, doers).await?
            };
            let includes = self.conclude(turn, outcomes, &hosts, is_once);
            self.include(task, frame, includes).await
        }
        .boxed_local()
    }
}
