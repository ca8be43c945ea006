//! Runs one item of a task on many hosts: `when`, the action, `failed_when` and `until`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Run;
use super::context::TaskContext;
use super::outcome::{Effect, Outcome};
use super::plan::Plan;
use crate::action::{Action, Shape};
use crate::template::value::{from_fields, to_json};
use crate::template::{Scope, Vars, finals};
use crate::{Error, Event, Mistake, Status};

/// A host, with the loop's variables if there is a loop.
pub(super) struct HostItem {
    pub host: String,
    pub item: Arc<Vars>,
}

/// A host that still has to try the action, or to try it again.
struct Pending<'a> {
    position: usize,
    host: &'a str,
    scope: Scope,
    plan: Plan,
    retries: Option<u64>,
    delay: Duration,
}

impl Run<'_> {
    pub(super) fn item_scope(&self, current: TaskContext, entry: &HostItem) -> Scope {
        let mut scope =
            self.scope(current.ctx, &entry.host, &current.task.at).with(entry.item.clone());
        scope.origin.secret = current.ctx.flag("no_log", &scope).unwrap_or(true);
        scope
    }

    /// Gives an outcome for each entry, in order. `show` gets each as soon as it is final, with its position.
    pub(super) async fn attempt(
        &self,
        current: TaskContext<'_>,
        entries: &[HostItem],
        show: &dyn Fn(usize, &Scope, &mut Outcome),
    ) -> Result<Vec<Outcome>, Error> {
        let conclude = |position: usize, scope: &Scope, outcome: &mut Outcome| {
            let keyword = match outcome.status() {
                Status::Unreachable => Some("ignore_unreachable"),
                Status::Failed => Some("ignore_errors"),
                _ => None,
            };
            outcome.ignored =
                keyword.is_some_and(|it| current.ctx.flag(it, scope).unwrap_or(false));
            outcome.has_read_vault |=
                scope.origin.has_read_vault() && current.task.call.action != Action::Setup;
            if let Some(diff) =
                outcome.fields.get("diff").filter(|_| outcome.status() == Status::Changed)
            {
                outcome.diff = current
                    .ctx
                    .flag("diff", scope)
                    .unwrap_or(false)
                    .then(|| crate::diff::text(diff));
            }
            show(position, scope, outcome);
        };
        let (mut outcomes, mut pending) = (Vec::new(), Vec::new());
        for (position, entry) in entries.iter().enumerate() {
            let scope = self.item_scope(current, entry);
            let mut outcome = Outcome { secret: scope.origin.secret, ..Outcome::default() };
            let prepared =
                self.prepare(current, position, &entry.host, scope.clone(), &mut outcome);
            match prepared
                .map_err(|it| outcome.replace_result(Outcome::error(&it.at(&current.task.at))))
            {
                Ok(Some(ready)) => pending.push(ready),
                _ => conclude(position, &scope, &mut outcome),
            }
            outcomes.push(outcome);
        }
        let mut number = 0;
        while !pending.is_empty() {
            number += 1;
            let ctx = current.ctx.at(format_args!("try{number}"));
            let current = TaskContext { ctx: &ctx, ..current };
            let (so_far, retrying) = (RefCell::new(&mut outcomes), RefCell::new(HashSet::new()));
            let on_result = |one: &Pending, mut result: Outcome| {
                let is_done = apply_conditions(current, one, &mut result, number);
                let is_done = is_done.map_err(|mistake| result.fail(&mistake)).unwrap_or(true);
                let outcome = &mut so_far.borrow_mut()[one.position];
                outcome.replace_result(result);
                if is_done {
                    return conclude(one.position, &one.scope, outcome);
                }
                let retries_left = one.retries.unwrap_or(0) + 1 - number;
                let (host, task) = (one.host.into(), current.name.into());
                self.console.show(&Event::Retry { host, task, retries_left });
                retrying.borrow_mut().insert(one.position);
            };
            self.execute(current, &pending, &on_result).await?;
            pending.retain(|one| retrying.borrow().contains(&one.position));
            if let Some(delay) =
                pending.iter().map(|one| one.delay).max().filter(|delay| !delay.is_zero())
            {
                self.checkpoint
                    .wait_once(ctx.key("delay"), self.delay(&pending, &outcomes, delay))
                    .await?;
            }
        }
        Ok(outcomes)
    }

    fn prepare<'s>(
        &self,
        current: TaskContext,
        position: usize,
        host: &'s str,
        scope: Scope,
        outcome: &mut Outcome,
    ) -> Result<Option<Pending<'s>>, Mistake> {
        let ctx = current.ctx;
        if let Some(skipped) = skip(current, &scope)? {
            outcome.replace_result(skipped);
            return Ok(None);
        }
        let delegate =
            ctx.setting("delegate_to", Shape::Text, &scope)?.map(|name| name.to_string());
        outcome.delegate = delegate.filter(|name| !name.is_empty() && name != host);
        let plan = self.plan(current, host, outcome.delegate.as_deref(), &scope)?;
        let retries =
            ctx.number("retries", &scope)?.or((!current.task.until.is_empty()).then_some(3.0));
        let retries = retries.map(|retries| retries as u64).filter(|retries| *retries > 0);
        let delay = Duration::from_secs_f64(ctx.number("delay", &scope)?.unwrap_or(5.0));
        Ok(Some(Pending { position, host, scope, plan, retries, delay }))
    }

    /// Calls `on_result` once for each of `pending`, as it ends.
    async fn execute(
        &self,
        current: TaskContext<'_>,
        pending: &[Pending<'_>],
        on_result: &dyn Fn(&Pending, Outcome),
    ) -> Result<(), Error> {
        let (mut senders, mut requests) = (Vec::new(), Vec::new());
        for one in pending {
            let result = match &one.plan {
                Plan::Remote(request) => {
                    senders.push(one);
                    requests.push(&**request);
                    continue;
                }
                Plan::Done(outcome) => (**outcome).clone(),
                Plan::Local(args) => self
                    .local(current, one.host, args, &one.scope)
                    .unwrap_or_else(|mistake| Outcome::error(&mistake.at(&current.task.at))),
                Plan::Pause(args, limit) => {
                    self.pause(current.ctx, args, *limit, one.scope.origin.secret).await?
                }
                Plan::Status { worker, jid, cleans_up } => {
                    self.async_status(current.ctx.key(one.host), worker, jid, *cleans_up).await?
                }
            };
            on_result(one, result);
        }
        let waiting = RefCell::new(Vec::from_iter(senders.into_iter().map(Some)));
        let on_end = |position: usize, result| {
            let sender = waiting.borrow_mut()[position].take();
            sender.into_iter().zip([result]).for_each(|(one, result)| on_result(one, result));
        };
        let mut results = self.dispatch(current, &requests, &on_end).await?;
        self.follow_up(current, &requests, &mut results).await?;
        results.into_iter().enumerate().for_each(|(position, result)| on_end(position, result));
        Ok(())
    }

    /// Waits between tries. For `async_status`, the wait ends as soon as the jobs finish.
    async fn delay(
        &self,
        pending: &[Pending<'_>],
        outcomes: &[Outcome],
        length: Duration,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + length;
        for one in pending {
            match &one.plan {
                Plan::Status { worker, jid, .. } if !outcomes[one.position].is("finished") => {
                    self.await_detached(worker, jid, deadline).await?;
                }
                _ => tokio::time::sleep_until(deadline).await,
            }
        }
        Ok(())
    }
}

impl Outcome {
    /// Replaces the result, but keeps the delegate and whether the task is under `no_log`.
    fn replace_result(&mut self, result: Self) {
        *self =
            Self { secret: self.secret || result.secret, delegate: self.delegate.take(), ..result };
    }
}

pub(super) fn skip(current: TaskContext, scope: &Scope) -> Result<Option<Outcome>, Mistake> {
    Ok(scope.first_false(current.ctx.conditions())?.map(|condition| {
        let condition = to_json(&condition.literal());
        Outcome::void(json!({"skipped": true, "skip_reason": "Conditional result was False", "false_condition": condition}))
    }))
}

/// Applies `changed_when`, `failed_when` and `until`, and says whether this was the last try.
fn apply_conditions(
    current: TaskContext,
    one: &Pending,
    result: &mut Outcome,
    number: u64,
) -> Result<bool, Mistake> {
    let task = current.task;
    if result.has_no_result {
        return Ok(true);
    }
    for flag in ["changed", "failed"] {
        result.fields.entry(flag).or_insert(false.into());
    }
    if one.retries.is_some() {
        result.set("attempts", number);
    }
    let holds = |conditions, result: &Outcome| {
        let mut vars =
            finals(task.register.iter().map(|name| (name.as_str(), from_fields(&result.fields))));
        if let Some(Effect::Set(set)) = result.effects.first() {
            vars.extend(set.clone());
        }
        Ok::<_, Mistake>(one.scope.with(vars.into()).first_false(conditions)?.is_none())
    };
    if !task.changed_when.is_empty() && !result.is("skipped") {
        result.set("changed", holds(&task.changed_when, result)?);
    }
    if !task.failed_when.is_empty() && !result.is("skipped") {
        let failed = holds(&task.failed_when, result)?;
        result.merge(json!({"failed": failed, "failed_when_result": failed}));
    }
    let Some(retries) = one.retries else { return Ok(true) };
    if if task.until.is_empty() { !result.is("failed") } else { holds(&task.until, result)? } {
        return Ok(true);
    }
    if number > retries {
        result.merge(json!({"failed": true, "attempts": retries}));
        result.is_out_of_retries = true;
        result.is_pardoned = !task.failed_when.is_empty() && !result.is("failed_when_result");
    }
    Ok(number > retries)
}
