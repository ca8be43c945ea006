//! Applies a task's outcomes: sets variables, notifies handlers, counts results and fails hosts.

use std::sync::Arc;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::Run;
use super::attempt::HostItem;
use super::context::{StepContext, TaskContext};
use super::outcome::{Effect, Outcome};
use super::variables::secret_if;
use crate::action::{Action, short_name};
use crate::inventory::{LOCALHOST, is_localhost};
use crate::model::Task;
use crate::outline::qualified;
use crate::role::role_of;
use crate::template::value::from_fields;
use crate::template::{Scope, finals};
use crate::{Event, Mistake, Report, Status};

pub(super) const HIDDEN: &str = "(hidden by no_log)";
pub(super) const FATAL_ERROR: &str = "a host has failed, and any_errors_fatal is set";

impl Run<'_> {
    /// The task's name, with as much of it rendered as can be. It names the task's jobs in the history,
    /// so under `no_log`, or with something of a vault's in it, it stays as written.
    pub(super) fn title(&self, task: &Task, ctx: &StepContext, scope: &Scope) -> String {
        let name = task.name.as_ref().filter(|_| !scope.origin.secret);
        let rendered = name
            .and_then(|name| scope.render(name).ok())
            .filter(|_| !scope.origin.has_read_vault());
        qualified(rendered.map_or_else(|| task.title(), |name| name.to_string()), &ctx.levels)
    }

    /// Applies the outcomes, and returns those that include a file. With `is_once`, one host ran
    /// the task, and its outcome applies to all `hosts`.
    pub(super) fn apply_outcomes(
        &self,
        current: TaskContext,
        outcomes: Vec<(String, Outcome)>,
        hosts: &[String],
        is_once: bool,
    ) -> Vec<(String, Outcome)> {
        let mut includes = Vec::new();
        let mut is_fatal = false;
        let mut any_failed = false;
        for (host, mut outcome) in outcomes {
            let entry = HostItem { host, item: Arc::default() };
            if !outcome.has_notified {
                self.notify(current, &entry, &mut outcome);
            }
            let host = entry.host;
            let sharers = if is_once { hosts } else { std::slice::from_ref(&host) };
            for sharer in sharers {
                if outcome.is_summary && *sharer == host {
                    self.register(current, sharer, &outcome);
                } else {
                    self.apply_effects(current, sharer, &outcome);
                }
            }
            self.report(current, &host, &mut outcome, None);
            self.tally(current.ctx, &host, &outcome);
            if outcome.went_well() && current.task.call.action.is_include() {
                includes.push((host, outcome));
            } else if !outcome.went_well()
                && !outcome.ignored
                && outcome.status() != Status::Skipped
            {
                any_failed = true;
                let scope = self.scope(current.ctx, &host, &current.task.at);
                is_fatal |= current.ctx.flag("any_errors_fatal", &scope).unwrap_or(true);
                // A live scope would make each change of a variable copy them all.
                drop(scope);
                // A rendered name may hold a secret, unless the history has it as a job's name.
                let step =
                    outcome.job.map_or_else(|| current.task.title(), |_| current.name.into());
                if outcome.status() == Status::Unreachable {
                    self.note_failure(&host, &step);
                    self.unreachable.borrow_mut().insert(host.clone());
                    current.ctx.batch.halted.borrow_mut().insert(host.clone());
                }
                let all = if is_fatal && current.ctx.rescuable { hosts } else { &[] };
                for host in sharers.iter().chain(all) {
                    self.note_failure(host, &step);
                    self.fail(
                        current.ctx,
                        host,
                        current.name,
                        &current.task.call.written,
                        &outcome,
                    );
                }
            }
        }
        if matches!(current.task.call.action, Action::AddHost | Action::GroupBy) {
            self.read_inventory();
        }
        if any_failed {
            self.stop_if_fatal(current.ctx, is_fatal && !current.ctx.rescuable);
        }
        includes
    }

    fn register(&self, current: TaskContext, host: &str, outcome: &Outcome) {
        if let Some(name) = &current.task.register {
            let vars = finals([(name.as_str(), from_fields(&outcome.fields))]);
            self.set_variables(host, secret_if(outcome.has_read_vault, vars));
        }
    }

    /// Makes the changes that an outcome asks for, such as new facts, and registers its result.
    pub(super) fn apply_effects(&self, current: TaskContext, host: &str, outcome: &Outcome) {
        let delegate = outcome.delegate.as_deref().filter(|_| {
            current
                .ctx
                .flag("delegate_facts", &self.scope(current.ctx, host, &current.task.at))
                .unwrap_or(false)
        });
        let owner = delegate.map_or(host, |name| if is_localhost(name) { LOCALHOST } else { name });
        for effect in outcome.effects.iter().filter(|_| outcome.went_well() || outcome.is_summary) {
            match effect {
                Effect::Set(vars) => {
                    self.set_variables(owner, secret_if(outcome.has_read_vault, vars.clone()))
                }
                Effect::IncludeVars(vars) => {
                    self.change_host(owner, |own| {
                        Arc::make_mut(&mut own.included).extend(vars.clone())
                    });
                }
                Effect::Facts(facts) => self.store_facts(owner, facts, outcome.has_read_vault),
                Effect::AddHost { name, groups, parents, vars } => {
                    let mut inventory = self.inventory.borrow_mut();
                    inventory.add_host(
                        "all",
                        name,
                        secret_if(outcome.has_read_vault, vars.clone()),
                    );
                    for group in groups {
                        inventory.add_host(group, name, Default::default());
                        let added = parents
                            .iter()
                            .try_for_each(|it| inventory.add_child(it, group, &current.task.at));
                        added.unwrap_or_else(|cycle| self.warn(cycle.brief()));
                    }
                }
                Effect::Stats { data, per_host, aggregate } if !outcome.secret => {
                    let mut stats = self.stats.borrow_mut();
                    let own =
                        stats.entry(if *per_host { host } else { "_run" }.into()).or_default();
                    for (name, value) in data {
                        let earlier = own.get(name).filter(|_| *aggregate);
                        own.insert(
                            name.clone(),
                            earlier.map_or(value.clone(), |earlier| sum(earlier, value)),
                        );
                    }
                }
                Effect::Stats { .. } | Effect::Include { .. } => {}
            }
        }
        self.register(current, host, outcome);
    }

    /// Shows an outcome, unless it has been shown as it is.
    pub(super) fn report(
        &self,
        current: TaskContext,
        host: &str,
        outcome: &mut Outcome,
        item: Option<Json>,
    ) {
        let is_silent = current.task.call.action.is_include() && outcome.went_well();
        if !std::mem::replace(&mut outcome.is_shown, true) && !is_silent {
            self.show_result(
                current.name,
                short_name(&current.task.call.written),
                host,
                outcome,
                item,
            );
        }
    }

    fn show_result(
        &self,
        task: &str,
        action: &str,
        host: &str,
        outcome: &Outcome,
        item: Option<Json>,
    ) {
        let is_shown = |name: &str| match outcome.secret {
            true => {
                ["changed", "failed", "skipped", "unreachable", "attempts"].contains(&name)
                    || (outcome.is("unreachable") && name == "msg")
            }
            false => !(outcome.is_summary && name == "results"),
        };
        let shown = outcome.fields.iter().filter(|(name, _)| is_shown(name));
        let mut result: super::outcome::Fields =
            shown.map(|(name, value)| (name.clone(), value.clone())).collect();
        if outcome.secret {
            result.insert("censored".into(), HIDDEN.into());
        }
        self.console.show(&Event::Result(Report {
            host: host.into(),
            task: task.into(),
            action: action.into(),
            status: outcome.status(),
            ignored: outcome.ignored,
            item,
            delegate: outcome.delegate.clone(),
            job: outcome.job,
            result,
            speaks: outcome.speaks && !outcome.secret,
            diff: outcome.diff.clone().filter(|diff| !outcome.secret && !diff.is_empty()),
            out_of_retries: outcome.is_out_of_retries,
            summary: outcome.is_summary,
        }));
    }

    fn tally(&self, ctx: &StepContext, host: &str, outcome: &Outcome) {
        let role = role_of(&ctx.levels).filter(|_| outcome.status() != Status::Skipped);
        if let Some(identity) = role.map(|role| role.identity.clone()) {
            ctx.batch.roles_run.borrow_mut().entry((identity, host.into())).or_insert(false);
        }
        let mut tallies = self.tallies.borrow_mut();
        let tally = tallies.entry(host.into()).or_default();
        match outcome.status() {
            Status::Skipped => tally.skipped += 1,
            Status::Unreachable if !outcome.ignored => tally.unreachable += 1,
            Status::Failed if !outcome.ignored && ctx.rescuable => tally.rescued += 1,
            Status::Failed if !outcome.ignored => tally.failed += 1,
            _ => {
                let is_include = |effect: &&Effect| matches!(effect, Effect::Include { .. });
                let includes = outcome.effects.iter().filter(is_include);
                tally.ok += includes.count().max(1) as u64;
                tally.changed += u64::from(outcome.is("changed"));
                tally.ignored += u64::from(outcome.ignored);
            }
        }
    }

    /// Halts a failed host until its `rescue`, or for good if it has none.
    fn fail(&self, ctx: &StepContext, host: &str, task: &str, action: &str, outcome: &Outcome) {
        if !ctx.batch.halted.borrow_mut().insert(host.into())
            && ctx.rescuable
            && !ctx.batch.caught.borrow().contains(host)
        {
            return;
        }
        if !ctx.rescuable {
            self.failed.borrow_mut().insert(host.into());
            return;
        }
        ctx.batch.caught.borrow_mut().insert(host.into());
        let task = role_of(&ctx.levels)
            .and_then(|role| task.strip_prefix(&format!("{} : ", role.name)))
            .unwrap_or(task);
        let task = Value::from_pairs([("name", task), ("action", action)]);
        let result = from_fields(&outcome.fields);
        let vars = finals([("ansible_failed_task", task), ("ansible_failed_result", result)]);
        self.set_variables(host, secret_if(outcome.has_read_vault, vars));
    }

    /// Fails a host for something that is not an action's result.
    pub(super) fn fail_outside_tasks(
        &self,
        ctx: &StepContext,
        host: &str,
        what: &str,
        mistake: &Mistake,
    ) {
        let outcome = Outcome::of(json!({"failed": true, "msg": mistake.brief()}));
        self.show_result(what, what, host, &outcome, None);
        self.tally(ctx, host, &outcome);
        self.note_failure(host, what);
        self.fail(ctx, host, what, what, &outcome);
        let is_fatal =
            ctx.flag("any_errors_fatal", &self.scope(ctx, host, &ctx.batch.play.hosts.at));
        self.stop_if_fatal(ctx, is_fatal.unwrap_or(true) && !ctx.rescuable);
    }

    /// Ends the run if a failure is fatal, or if there have been too many.
    fn stop_if_fatal(&self, ctx: &StepContext, is_fatal: bool) {
        let batch = ctx.batch;
        let out = batch.hosts.iter().filter(|host| self.is_out(host)).count();
        let too_many = batch
            .max_fail_percentage
            .filter(|most| out as f64 * 100.0 > most * batch.hosts.len() as f64);
        if let Some(most) = too_many {
            let all = batch.hosts.len();
            self.stop(format!(
                "{out} of {all} hosts have failed, and max_fail_percentage is {most}"
            ));
        } else if is_fatal && !batch.in_step {
            // The other hosts leave the play at their next step, so nothing could let them go on.
            self.stop(FATAL_ERROR);
        } else if is_fatal {
            let others = self.active(ctx, batch.hosts);
            batch.halted_by_fatal_error.borrow_mut().get_or_insert_default().extend(others);
        }
        if is_fatal || too_many.is_some() {
            batch.halted.borrow_mut().extend(batch.hosts.iter().cloned());
            batch.caught.borrow_mut().clear();
        }
        self.update_host_lists(batch);
    }
}

/// As `set_stats` adds to a value. One of another type changes nothing.
fn sum(earlier: &Json, more: &Json) -> Json {
    match (earlier, more) {
        (Json::Number(a), Json::Number(b)) => {
            match a.as_i64().zip(b.as_i64()).and_then(|(a, b)| a.checked_add(b)) {
                Some(whole) => whole.into(),
                None => a.as_f64().zip(b.as_f64()).map(|(a, b)| a + b).into(),
            }
        }
        (Json::String(a), Json::String(b)) => format!("{a}{b}").into(),
        (Json::Array(a), Json::Array(b)) => [&a[..], b].concat().into(),
        (Json::Object(a), Json::Object(b)) => {
            Json::Object(a.clone().into_iter().chain(b.clone()).collect())
        }
        _ => earlier.clone(),
    }
}
