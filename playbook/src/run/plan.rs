//! Renders a task for one host into something that can be carried out.

use std::collections::BTreeMap;
use std::time::Duration;

use minijinja::Value;
use serde_json::json;

use super::Run;
use super::frame::{Frame, Turn};
use super::local;
use super::outcome::{Form, Outcome};
use super::request::{Address, Request};
use crate::action::{Action, Shape, short_name};
use crate::inventory::{LOCALHOST, is_localhost};
use crate::load::call::shape_of;
use crate::model::Task;
use crate::node::{Node, has_template};
use crate::template::Scope;
use crate::template::value::{boolean, is_omit, one_or_many, pairs, to_json};
use crate::work::{Args, Program, Work};
use crate::{Mistake, source, words};

const TEN_MINUTES: Duration = Duration::from_secs(600);

pub(super) enum Plan {
    /// The submitter has done it already.
    Done(Outcome),
    Remote(Box<Request>),
    Status {
        worker: Address,
        jid: String,
        cleans_up: bool,
    },
    Pause(Args),
}

pub(super) fn arguments(task: &Task, frame: &Frame, scope: &Scope) -> Result<Args, Mistake> {
    let call = &task.call;
    let defaults = frame
        .all("module_defaults")
        .flat_map(Node::one_or_many)
        .flat_map(|all| all.map("").unwrap_or_default());
    let defaults = defaults
        .filter(|(name, _)| short_name(&name.name()) == short_name(&call.written))
        .map(|(_, args)| args);
    let mut args = BTreeMap::new();
    for node in defaults.chain(&call.spread) {
        let spread = pairs(&scope.render(node)?)
            .map_err(|_| node.at.mistake("these arguments are not a map"))?;
        args.extend(spread.into_iter().map(|(name, value)| (name.to_string(), value)));
    }
    for (name, node) in
        call.args.iter().filter(|(name, _)| !(call.action == Action::Assert && *name == "that"))
    {
        let value = scope.render(node)?;
        let name = if has_template(name) {
            scope.render(&Node::new_text(name, &node.at))?.to_string()
        } else {
            name.clone()
        };
        if !is_omit(&value) {
            args.insert(name, value);
        }
    }
    for (name, value) in &args {
        shape_of(call, name)?.check(name, value)?;
    }
    call.action.check_names(&call.written, |name| {
        args.contains_key(name) || (name == "that" && call.args.contains_key(name))
    })?;
    Ok(Args(args))
}

impl Run<'_> {
    pub(super) fn plan(
        &self,
        turn: Turn,
        host: &str,
        delegate: Option<&str>,
        scope: &Scope,
    ) -> Result<Plan, Mistake> {
        let Turn { task, frame, .. } = turn;
        frame.flag("run_once", scope).and(frame.number("throttle", scope))?;
        let args = arguments(task, frame, scope)?;
        let action = &task.call.action;
        let checks = frame.flag("check_mode", scope)?;
        let json_args = || {
            args.0
                .iter()
                .map(|(name, value)| (name.clone(), to_json(value)))
                .collect::<serde_json::Value>()
        };
        let module = |name: &str, args| Work::new(Program::Module(name.into(), args));
        let guarded = args.get("creates").or(args.get("removes")).is_some();
        let own_scope = delegate.map(|delegate| self.delegate_scope(turn, host, delegate, scope));
        let connection = Connection { scope: own_scope.as_ref().unwrap_or(scope), task };
        let address = connection.address(frame, scope, delegate.unwrap_or(host))?;
        let (mut patience, mut delays) = Default::default();
        let (mut work, form) = match action {
            Action::Command | Action::Shell | Action::Raw | Action::Script | Action::Reboot
                if checks =>
            {
                let skipped = json!({"skipped": true, "rc": 0, "stdout": "", "stderr": "", "msg": "not run in check mode"});
                return Ok(Plan::Done(Outcome::of(skipped)));
            }
            Action::Command | Action::Shell => {
                let (work, cmd) = Work::of_command(action, &args)?;
                (work, Form::Command { cmd, strips: args.flag("strip_empty_ends", true), guarded })
            }
            Action::Raw => (Work::of_command(action, &args)?.0, Form::Raw { guarded }),
            Action::Script => (script(&args, scope)?, Form::Raw { guarded }),
            Action::Ping => {
                (module("ping", json!({})), Form::Ping(args.text("data").unwrap_or("pong".into())))
            }
            Action::Setup => (module("setup", json_args()), Form::Module),
            Action::Module(name) => {
                let mut work = module(name, json_args());
                if let (true, Program::Module(_, args)) = (checks, &mut work.program) {
                    args["_ansible_check_mode"] = true.into();
                }
                let python =
                    connection.variable("ansible_python_interpreter")?.map(|path| path.to_string());
                work.env.extend(python.map(|path| ("ANSIBLE_PYTHON_INTERPRETER".into(), path)));
                (work, Form::Module)
            }
            Action::Reboot => {
                patience = args.seconds("reboot_timeout").or(Some(TEN_MINUTES));
                let delay = |name| args.seconds(name).unwrap_or_default();
                delays = (delay("pre_reboot_delay"), delay("post_reboot_delay"));
                (
                    Work {
                        timeout: patience,
                        ..Work::new(Program::Reboot(args.text("test_command")))
                    },
                    Form::Reboot,
                )
            }
            Action::WaitForConnection => {
                patience = args.seconds("timeout").or(Some(TEN_MINUTES));
                delays = (args.seconds("delay").unwrap_or_default(), Duration::ZERO);
                (module("ping", json!({})), Form::Connection)
            }
            Action::AsyncStatus => {
                let (jid, cleans_up) = (
                    args.text("jid").unwrap_or_default(),
                    args.text("mode").as_deref() == Some("cleanup"),
                );
                return Ok(Plan::Status { worker: address, jid, cleans_up });
            }
            Action::Pause => return Ok(Plan::Pause(args)),
            _ => {
                return local::carry_out(task, host, &args, scope, self.playbook.options.verbosity)
                    .map(Plan::Done);
            }
        };
        let limit = frame.limit("async", scope)?;
        let detaches = limit.is_some() && frame.number("poll", scope)? == Some(0.0);
        let timeout = frame.limit("timeout", scope)?.filter(|_| !detaches);
        work.timeout = [work.timeout, limit, timeout].into_iter().flatten().min();
        // A worker's own built-ins keep no output on the host, so they are told no secrets either.
        let is_built_in =
            matches!(action, Action::Ping | Action::WaitForConnection | Action::Setup);
        work.confidential = scope.origin.secret && !is_built_in;
        if !(is_built_in || *action == Action::Reboot)
            || (*action == Action::Setup && !scope.origin.secret)
        {
            work.env.extend(environment(turn, scope)?);
            work.user = connection.user(frame, scope)?;
        }
        work.job(address.0.last().filter(|name| *name == LOCALHOST).map_or("host", String::as_str))
            .check()
            .map_err(|e| e.to_string())?;
        let judges = [&task.until, &task.changed_when, &task.failed_when]
            .iter()
            .any(|list| !list.is_empty());
        // Only its output says that a guard spared the command, and `no_log` keeps that on the host.
        let is_read = judges
            || task.register.is_some()
            || matches!(form, Form::Module)
            || (guarded && work.confidential);
        let is_async = limit.is_some();
        Ok(Plan::Remote(
            Request { address, work, form, is_async, detaches, patience, delays, is_read }.into(),
        ))
    }
}

/// The variables of the host that does the work, which outrank the task's keywords.
struct Connection<'a> {
    scope: &'a Scope,
    task: &'a Task,
}

impl Connection<'_> {
    fn variable(&self, name: &str) -> Result<Option<Value>, Mistake> {
        let value =
            self.scope.has(name).then(|| self.scope.evaluate(name, &self.task.at)).transpose()?;
        Ok(value.filter(|value| !value.is_none()))
    }

    fn address(&self, frame: &Frame, scope: &Scope, name: &str) -> Result<Address, Mistake> {
        let kind = self.variable("ansible_connection")?.or(frame.setting(
            "connection",
            Shape::Text,
            scope,
        )?);
        if is_localhost(name) || kind.is_some_and(|kind| short_name(&kind.to_string()) == "local") {
            return Ok(Address(vec![LOCALHOST.into()]));
        }
        // An address that cannot be rendered matters only if no worker has the host's own name.
        let alias = self.variable("ansible_host").ok().flatten().map(|alias| alias.to_string());
        let alias = alias.filter(|alias| !is_localhost(alias) && alias != name);
        Ok(Address(
            [name.to_owned()].into_iter().chain(alias).map(|name| name.to_lowercase()).collect(),
        ))
    }

    fn user(&self, frame: &Frame, scope: &Scope) -> Result<Option<String>, Mistake> {
        let becomes = self.variable("ansible_become")?.as_ref().and_then(boolean);
        if !becomes.map_or_else(|| frame.flag("become", scope), Ok)? {
            return Ok(None);
        }
        let user = self.variable("ansible_become_user")?.or(frame.setting(
            "become_user",
            Shape::Text,
            scope,
        )?);
        Ok(Some(user.map_or("root".into(), |user| user.to_string())))
    }
}

fn environment(turn: Turn, scope: &Scope) -> Result<BTreeMap<String, String>, Mistake> {
    let mut env = BTreeMap::new();
    for node in turn.frame.all("environment") {
        let maps = match scope.render(node) {
            // It may need the very facts that are being gathered.
            Err(unrendered) if unrendered.undefined && turn.task.call.action == Action::Setup => {
                continue;
            }
            rendered => one_or_many(&rendered?),
        };
        for map in maps.iter().filter(|map| !map.is_none() && !is_omit(map)) {
            let entries = pairs(map).map_err(|_| node.at.mistake("`environment` must be a map"))?;
            env.extend(entries.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        }
    }
    Ok(env)
}

fn script(args: &Args, scope: &Scope) -> Result<Work, Mistake> {
    let line = args.text("cmd").unwrap_or_default();
    let (name, rest) = words::first(line.trim())?;
    let path = source::find(&name, "files", &scope.origin.search_path())?;
    Work::of_script(scope.origin.tape.inputs.bytes(&path)?, rest, args)
}
