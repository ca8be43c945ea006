//! Runs one item of a task on many hosts: `when`, the action, `failed_when` and `until`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::Run;
use super::context::TaskContext;
use super::outcome::{Effect, Outcome};
use super::plan::Plan;
use crate::action::Shape;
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

    /// Gives an outcome for each entry, in order.
    pub(super) async fn attempt(
        &self,
        current: TaskContext<'_>,
        entries: &[HostItem],
    ) -> Result<Vec<Outcome>, Error> {
        let mut outcomes = Vec::new();
        let mut pending = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            let scope = self.item_scope(current, entry);
            let mut outcome = Outcome { secret: scope.origin.secret, ..Outcome::default() };
            match self.prepare(current, position, &entry.host, scope, &mut outcome) {
                Ok(ready) => pending.extend(ready),
                Err(mistake) => {
                    outcome.replace_result(Outcome::error(&mistake.at(&current.task.at)))
                }
            }
            outcomes.push(outcome);
        }
        let mut number = 0;
        while !pending.is_empty() {
            number += 1;
            let ctx = current.ctx.at(format_args!("try{number}"));
            let current = TaskContext { ctx: &ctx, ..current };
            let results = self.execute(current, &pending).await?;
            let mut again = Vec::new();
            for (one, mut result) in pending.into_iter().zip(results) {
                let is_done = apply_conditions(current, &one, &mut result, number).unwrap_or_else(
                    |mistake| {
                        result.merge(json!({"failed": true, "msg": mistake.brief()}));
                        true
                    },
                );
                outcomes[one.position].replace_result(result);
                if !is_done {
                    let retries_left = one.retries.unwrap_or(0) + 1 - number;
                    let (host, task) = (one.host.into(), current.name.into());
                    self.console.show(&Event::Retry { host, task, retries_left });
                    again.push(one);
                }
            }
            pending = again;
            if let Some(delay) =
                pending.iter().map(|one| one.delay).max().filter(|delay| !delay.is_zero())
            {
                self.checkpoint
                    .wait_once(ctx.key("delay"), self.delay(&pending, &outcomes, delay))
                    .await?;
            }
        }
        for (entry, outcome) in
            entries.iter().zip(&mut outcomes).filter(|(_, outcome)| !outcome.went_well())
        {
            let keyword = if outcome.status() == Status::Unreachable {
                "ignore_unreachable"
            } else {
                "ignore_errors"
            };
            outcome.ignored = outcome.status() != Status::Skipped
                && current.ctx.flag(keyword, &self.item_scope(current, entry)).unwrap_or(false);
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

    async fn execute(
        &self,
        current: TaskContext<'_>,
        pending: &[Pending<'_>],
    ) -> Result<Vec<Outcome>, Error> {
        let requests = pending.iter().filter_map(|one| match &one.plan {
            Plan::Remote(request) => Some(&**request),
            _ => None,
        });
        let mut remote = self.dispatch(current, &requests.collect::<Vec<_>>()).await?.into_iter();
        let mut results = Vec::new();
        for one in pending {
            results.push(match &one.plan {
                Plan::Done(outcome) => outcome.clone(),
                Plan::Remote(_) => remote.next().unwrap_or_default(),
                Plan::Pause(args) => self.pause(current.ctx, args, one.scope.origin.secret).await?,
                Plan::Status { worker, jid, cleans_up } => {
                    self.async_status(current.ctx.key(one.host), worker, jid, *cleans_up).await?
                }
            });
        }
        Ok(results)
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
    }
    Ok(number > retries)
}
