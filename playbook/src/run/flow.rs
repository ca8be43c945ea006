//! Which hosts take which step: lists, blocks and tasks.

use std::cell::RefCell;

use futures_util::future::{LocalBoxFuture, OptionFuture};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Run;
use super::context::{StepContext, TaskContext};
use crate::action::Action;
use crate::model::{Block, Step, Task};
use crate::outline::{is_named, tags_of};
use crate::role::Role;
use crate::{Error, Event};

impl Run<'_> {
    pub(super) fn active(&self, ctx: &StepContext, hosts: &[String]) -> Vec<String> {
        let absent =
            [&ctx.batch.halted, ctx.batch.ended, &ctx.batch.left_role].map(RefCell::borrow);
        hosts.iter().filter(|host| !absent.iter().any(|set| set.contains(*host))).cloned().collect()
    }

    pub(super) fn steps<'s>(
        &'s self,
        steps: &'s [Step],
        ctx: &'s StepContext<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            for (index, step) in steps.iter().enumerate() {
                let hosts = self.active(ctx, hosts);
                match step {
                    _ if hosts.is_empty() => break,
                    Step::Task(task) => self.task(task, &ctx.at(index), &hosts).await?,
                    Step::Block(block) => self.block(block, ctx.at(index), &hosts).await?,
                    Step::Role(role, steps) => {
                        self.role(role, steps, &ctx.at(index), hosts).await?
                    }
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    /// A host that has been through the same role with the same parameters passes over it.
    async fn role(
        &self,
        role: &Role,
        steps: &[Step],
        ctx: &StepContext<'_>,
        mut hosts: Vec<String>,
    ) -> Result<(), Error> {
        let (runs, key) =
            (&ctx.batch.roles_run, |host: &String| (role.identity.clone(), host.clone()));
        hosts.retain(|host| role.may_repeat || runs.borrow().get(&key(host)) != Some(&true));
        self.steps(steps, ctx, &hosts).await?;
        ctx.batch.left_role.borrow_mut().retain(|host| !hosts.contains(host));
        for key in self.active(ctx, &hosts).iter().map(key) {
            runs.borrow_mut().entry(key).and_modify(|is_complete| *is_complete = true);
        }
        Ok(())
    }

    /// Whether the options let a task run for these hosts, which are in step.
    fn is_selected(&self, task: &Task, ctx: &StepContext, hosts: &[String]) -> bool {
        let is_gathering = std::ptr::eq(task, &*ctx.batch.play.gathering);
        if let Some(wanted) = self.start_at.get().filter(|_| !is_gathering && !ctx.in_handler()) {
            let mut started = ctx.batch.started.borrow_mut();
            started.extend(hosts.iter().filter(|_| is_named(task, &ctx.levels, wanted)).cloned());
            if !started.contains(&hosts[0]) {
                return false;
            }
        }
        let scope = || self.scope(ctx, &hosts[0], &task.at);
        ctx.in_handler() || self.playbook.options.selects(&tags_of(&ctx.levels, scope))
    }

    async fn block(
        &self,
        block: &Block,
        ctx: StepContext<'_>,
        hosts: &[String],
    ) -> Result<(), Error> {
        let ctx = ctx.under(&block.keywords);
        let body =
            StepContext { rescuable: ctx.rescuable || !block.rescue.is_empty(), ..ctx.at("block") };
        self.steps(&block.body, &body, hosts).await?;
        if !block.rescue.is_empty() {
            let caught = hosts.iter().filter(|host| ctx.batch.caught.borrow_mut().remove(*host));
            let rescued: Vec<String> = caught.cloned().collect();
            ctx.batch.halted.borrow_mut().retain(|host| !rescued.contains(host));
            self.steps(&block.rescue, &ctx.at("rescue"), &rescued).await?;
        }
        self.despite_failures(&ctx, hosts, self.steps(&block.always, &ctx.at("always"), hosts))
            .await
    }

    /// Runs `work` with the failed `hosts` taking part, as `always` needs, then halts them again.
    pub(super) async fn despite_failures(
        &self,
        ctx: &StepContext<'_>,
        hosts: &[String],
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let (halted, caught) = (&ctx.batch.halted, &ctx.batch.caught);
        let reachable = hosts.iter().filter(|host| !self.unreachable.borrow().contains(*host));
        let readmitted: Vec<String> =
            reachable.filter_map(|host| halted.borrow_mut().take(host)).collect();
        // These hosts wait for an outer `rescue`, so one inside `work` must not catch them.
        let awaiting_rescue: Vec<String> =
            readmitted.iter().filter_map(|host| caught.borrow_mut().take(host)).collect();
        let clearings = ctx.batch.clearings.get();
        work.await?;
        let is_stopping =
            self.stopped.get().is_some() || ctx.batch.halted_by_fatal_error.borrow().is_some();
        if ctx.batch.clearings.get() > clearings && !is_stopping {
            return Ok(());
        }
        halted.borrow_mut().extend(readmitted);
        caught.borrow_mut().extend(
            awaiting_rescue.into_iter().filter(|host| !self.unreachable.borrow().contains(host)),
        );
        Ok(())
    }

    pub(super) fn task<'s>(
        &'s self,
        task: &'s Task,
        ctx: &'s StepContext<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            let (inner, hosts) = (ctx.clone().under(&task.keywords), self.active(ctx, hosts));
            let Some(first) = hosts.first().filter(|_| self.is_selected(task, &inner, &hosts))
            else {
                return Ok(());
            };
            if task.call.action == Action::Meta {
                return self.meta(task, &inner, &hosts).await;
            }
            let scope = self.scope(&inner, first, &task.at);
            let name = self.title(task, &inner, &scope);
            self.console.show(&Event::Task { name: name.clone(), handler: ctx.in_handler() });
            // Errors are ignored here, because `plan` renders these keywords again and reports
            // them.
            let is_once = matches!(task.call.action, Action::Pause | Action::AddHost)
                || inner.flag("run_once", &scope).unwrap_or(false);
            let throttle = inner.number("throttle", &scope).ok().flatten().unwrap_or(0.0) as usize;
            drop(scope);
            let runners = if is_once { &hosts[..1] } else { &hosts };
            let current = TaskContext { task, ctx: &inner, name: &name };
            let outcomes = if (1..runners.len()).contains(&throttle) {
                let alone = async |host: &String| {
                    let ctx = inner.at(host);
                    self.run_with_loop(
                        TaskContext { ctx: &ctx, ..current },
                        std::slice::from_ref(host),
                    )
                    .await
                };
                let lanes = stream::iter(runners).map(alone).buffer_unordered(throttle);
                let mut outcomes: Vec<_> = lanes.try_concat().await?;
                outcomes
                    .sort_by_cached_key(|(host, _)| runners.iter().position(|doer| doer == host));
                outcomes
            } else {
                // Under `strategy: free`, each host comes here alone.
                let semaphore = (throttle > 0).then(|| ctx.batch.semaphore(task, throttle));
                let _permit =
                    OptionFuture::from(semaphore.as_ref().map(|semaphore| semaphore.acquire()))
                        .await;
                self.run_with_loop(current, runners).await?
            };
            let includes = self.apply_outcomes(current, outcomes, &hosts, is_once);
            self.include(task, ctx, includes).await
        }
        .boxed_local()
    }
}
