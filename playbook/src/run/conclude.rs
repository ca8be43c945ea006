//! What follows from a task's outcomes: variables, notifications, tallies and failures.

use std::sync::Arc;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::Run;
use super::attempt::Seat;
use super::frame::{Frame, Turn};
use super::outcome::{Effect, Outcome};
use crate::action::{Action, short_name};
use crate::inventory::{LOCALHOST, is_localhost};
use crate::model::Task;
use crate::template::value::from_fields;
use crate::template::{Scope, finals};
use crate::{Event, Mistake, Report, Status};

pub(super) const HIDDEN: &str = "(hidden by no_log)";

impl Run<'_> {
    /// The task's name, with as much of it rendered as can be. Under `no_log` it stays as written.
    pub(super) fn title(&self, task: &Task, scope: &Scope) -> String {
        let rendered = task
            .name
            .as_ref()
            .filter(|_| !scope.origin.secret)
            .and_then(|name| scope.render(name).ok());
        rendered.map_or_else(|| task.title(), |name| name.to_string())
    }

    /// With `is_once`, the one outcome stands for all `hosts`. Returns the outcomes that include files.
    pub(super) fn conclude(
        &self,
        turn: Turn,
        outcomes: Vec<(String, Outcome)>,
        hosts: &[String],
        is_once: bool,
    ) -> Vec<(String, Outcome)> {
        let mut includes = Vec::new();
        let mut is_fatal = false;
        let mut any_failed = false;
        for (host, mut outcome) in outcomes {
            let seat = Seat { host, item: Arc::default() };
            if !outcome.has_notified {
                self.notify(turn, &seat, &mut outcome);
            }
            let host = seat.host;
            let sharers = if is_once { hosts } else { std::slice::from_ref(&host) };
            for sharer in sharers {
                if outcome.is_summary && *sharer == host {
                    self.register(turn, sharer, &outcome);
                } else {
                    self.absorb(turn, sharer, &outcome);
                }
            }
            self.report(turn, &host, &outcome, None);
            self.tally(turn.frame, &host, &outcome);
            if outcome.went_well() && turn.task.call.action == Action::IncludeTasks {
                includes.push((host, outcome));
            } else if !outcome.went_well()
                && !outcome.ignored
                && outcome.status() != Status::Skipped
            {
                any_failed = true;
                is_fatal |= turn
                    .frame
                    .flag("any_errors_fatal", &self.scope(turn.frame, &host, &turn.task.at))
                    .unwrap_or(true);
                if outcome.status() == Status::Unreachable {
                    self.unreachable.borrow_mut().insert(host.clone());
                    turn.frame.batch.halted.borrow_mut().insert(host.clone());
                }
                sharers.iter().for_each(|sharer| {
                    self.fail(turn.frame, sharer, turn.name, &turn.task.call.written, &outcome)
                });
                if is_fatal && turn.frame.rescuable {
                    hosts.iter().for_each(|other| {
                        self.fail(turn.frame, other, turn.name, &turn.task.call.written, &outcome)
                    });
                }
            }
        }
        if matches!(turn.task.call.action, Action::AddHost | Action::GroupBy) {
            self.read_inventory();
        }
        if any_failed {
            self.weigh_failures(turn.frame, is_fatal && !turn.frame.rescuable);
        }
        includes
    }

    fn register(&self, turn: Turn, host: &str, outcome: &Outcome) {
        if let Some(name) = &turn.task.register {
            self.set_variables(host, finals([(name.as_str(), from_fields(&outcome.fields))]));
        }
    }

    /// Registers an outcome, and gives it its effects.
    pub(super) fn absorb(&self, turn: Turn, host: &str, outcome: &Outcome) {
        let delegate = outcome.delegate.as_deref().filter(|_| {
            turn.frame
                .flag("delegate_facts", &self.scope(turn.frame, host, &turn.task.at))
                .unwrap_or(false)
        });
        let owner = delegate.map_or(host, |name| if is_localhost(name) { LOCALHOST } else { name });
        for effect in outcome.effects.iter().filter(|_| outcome.went_well() || outcome.is_summary) {
            match effect {
                Effect::Set(vars) => self.set_variables(owner, vars.clone()),
                Effect::IncludeVars(vars) => {
                    self.change_host(owner, |own| {
                        Arc::make_mut(&mut own.included).extend(vars.clone())
                    });
                }
                Effect::Facts(facts) => self.learn_facts(owner, facts),
                Effect::AddHost { name, groups, vars } => {
                    let mut inventory = self.inventory.borrow_mut();
                    inventory.add_host("all", name, vars.clone());
                    groups
                        .iter()
                        .for_each(|group| inventory.add_host(group, name, Default::default()));
                }
                Effect::Include { .. } => {}
            }
        }
        self.register(turn, host, outcome);
    }

    pub(super) fn report(&self, turn: Turn, host: &str, outcome: &Outcome, item: Option<Json>) {
        if turn.task.call.action != Action::IncludeTasks || !outcome.went_well() {
            self.show_result(turn.name, short_name(&turn.task.call.written), host, outcome, item);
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
            summary: outcome.is_summary,
        }));
    }

    fn tally(&self, frame: &Frame, host: &str, outcome: &Outcome) {
        let mut tallies = self.tallies.borrow_mut();
        let tally = tallies.entry(host.into()).or_default();
        match outcome.status() {
            Status::Skipped => tally.skipped += 1,
            Status::Unreachable if !outcome.ignored => tally.unreachable += 1,
            Status::Failed if !outcome.ignored && frame.rescuable => tally.rescued += 1,
            Status::Failed if !outcome.ignored => tally.failed += 1,
            _ => {
                let includes = outcome
                    .effects
                    .iter()
                    .filter(|effect| matches!(effect, Effect::Include { .. }));
                tally.ok += includes.count().max(1) as u64;
                tally.changed += u64::from(outcome.is("changed"));
                tally.ignored += u64::from(outcome.ignored);
            }
        }
    }

    /// Halts a host, unless it is halted already, until its `rescue` or for good.
    fn fail(&self, frame: &Frame, host: &str, task: &str, action: &str, outcome: &Outcome) {
        if !frame.batch.halted.borrow_mut().insert(host.into())
            && frame.rescuable
            && !frame.batch.caught.borrow().contains(host)
        {
            return;
        }
        if !frame.rescuable {
            self.failed.borrow_mut().insert(host.into());
            return;
        }
        frame.batch.caught.borrow_mut().insert(host.into());
        let task = Value::from_pairs([("name", task), ("action", action)]);
        self.set_variables(
            host,
            finals([
                ("ansible_failed_task", task),
                ("ansible_failed_result", from_fields(&outcome.fields)),
            ]),
        );
    }

    /// Fails a host for something that is not an action's result.
    pub(super) fn fail_outside_tasks(
        &self,
        frame: &Frame,
        host: &str,
        what: &str,
        mistake: &Mistake,
    ) {
        let outcome = Outcome::of(json!({"failed": true, "msg": mistake.brief()}));
        self.show_result(what, what, host, &outcome, None);
        self.tally(frame, host, &outcome);
        self.fail(frame, host, what, what, &outcome);
        let is_fatal =
            frame.flag("any_errors_fatal", &self.scope(frame, host, &frame.batch.play.hosts.at));
        self.weigh_failures(frame, is_fatal.unwrap_or(true) && !frame.rescuable);
    }

    /// Ends the run if a failure is fatal, or if there have been too many.
    fn weigh_failures(&self, frame: &Frame, is_fatal: bool) {
        let batch = frame.batch;
        let out = batch.hosts.iter().filter(|host| self.is_out(host)).count();
        let too_many = batch
            .max_fail_percentage
            .filter(|most| out as f64 * 100.0 > most * batch.hosts.len() as f64);
        if is_fatal || too_many.is_some() {
            self.stop(match too_many {
                Some(most) => format!(
                    "{out} of {} hosts have failed, and max_fail_percentage is {most}",
                    batch.hosts.len()
                ),
                None => "a host has failed, and any_errors_fatal is set".into(),
            });
            batch.halted.borrow_mut().extend(batch.hosts.iter().cloned());
            batch.caught.borrow_mut().clear();
        }
        self.count_hosts(batch);
    }
}
