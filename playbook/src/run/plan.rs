//! Renders a task for one host into something that can be carried out.

use std::collections::BTreeMap;
use std::time::Duration;

use minijinja::Value;
use serde_json::json;

use super::Run;
use super::context::{StepContext, TaskContext};
use super::outcome::{Outcome, ResultForm};
use super::request::{Address, Request};
use crate::action::{Action, Shape, short_name};
use crate::files::{self, Afterwards, Sending, Transfer};
use crate::inventory::{LOCALHOST, is_localhost};
use crate::load::call::shape_of;
use crate::model::Task;
use crate::node::{Kind, Node, has_template};
use crate::payload::{Args, Payload, Program};
use crate::template::value::{boolean, is_omit, one_or_many, pairs, to_json};
use crate::template::{Origin, Scope};
use crate::{Mistake, library, source, words};

const TEN_MINUTES: Duration = Duration::from_secs(600);

pub(super) enum Plan {
    /// There is nothing to do.
    Done(Box<Outcome>),
    /// The action needs no host.
    Local(Args),
    Remote(Box<Request>),
    Status {
        worker: Address,
        jid: String,
        cleans_up: bool,
    },
    /// With its time limit.
    Pause(Args, Option<Duration>),
}

pub(super) fn arguments(task: &Task, ctx: &StepContext, scope: &Scope) -> Result<Args, Mistake> {
    let call = &task.call;
    let defaults = ctx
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
        current: TaskContext,
        host: &str,
        delegate: Option<&str>,
        scope: &Scope,
    ) -> Result<Plan, Mistake> {
        let TaskContext { task, ctx, .. } = current;
        ctx.flag("run_once", scope).and(ctx.number("throttle", scope))?;
        let mut args = arguments(task, ctx, scope)?;
        if let Some(unjoined) = task.call.unjoined.as_ref().filter(|_| self.is_from_release_1) {
            args.0.insert("cmd".into(), scope.render(unjoined)?);
        }
        let as_module = files::is_remote(&task.call.action, &args).then(|| {
            Action::Module(task.call.written.trim_start_matches("ansible.legacy.").into())
        });
        let action = as_module.as_ref().unwrap_or(&task.call.action);
        let checks = ctx.flag("check_mode", scope)?;
        let module = |name: &str, args| Payload::new(Program::Module(name.into(), args));
        let done = |fields| Ok(Plan::Done(Outcome::of(fields).into()));
        let guarded = args.get("creates").or(args.get("removes")).is_some();
        let own_scope =
            delegate.map(|delegate| self.delegate_scope(current, host, delegate, scope));
        let connection = Connection { scope: own_scope.as_ref().unwrap_or(scope), task };
        let address = connection.address(ctx, scope, delegate.unwrap_or(host))?;
        if matches!(action, Action::Shell | Action::Raw) && args.get("executable").is_none() {
            args.0.extend(
                connection
                    .variable("ansible_shell_executable")?
                    .map(|it| ("executable".into(), it)),
            );
        }
        let json_args =
            || args.0.iter().map(|(name, value)| (name.clone(), to_json(value))).collect();
        let (mut offline_limit, mut delays, mut then) = Default::default();
        let has_conditions = [&task.until, &task.changed_when, &task.failed_when]
            .iter()
            .any(|list| !list.is_empty());
        let is_used = has_conditions || task.register.is_some();
        // A file's content never enters the history, so what it has of a vault's is noted apart.
        let mut content_scope = scope.clone();
        content_scope.origin =
            Origin::new(&scope.origin.replay, host, scope.origin.folders.clone());
        content_scope.origin.secret = scope.origin.is_confidential();
        let (mut payload, form) = match action {
            Action::Command | Action::Shell | Action::Script if checks && guarded => (
                Payload::of_guards(&args),
                ResultForm::Guards { is_script: *action == Action::Script },
            ),
            Action::Command
            | Action::Shell
            | Action::Raw
            | Action::Script
            | Action::WaitForConnection
                if checks =>
            {
                let msg = "Command would have run if not in check mode";
                return done(
                    json!({"skipped": true, "rc": 0, "stdout": "", "stderr": "", "stdout_lines": [], "stderr_lines": [], "msg": msg}),
                );
            }
            Action::Reboot if checks => {
                return done(json!({"changed": true, "elapsed": 0, "rebooted": true}));
            }
            Action::Command | Action::Shell => {
                let (payload, cmd) = Payload::of_command(action, &args)?;
                (
                    payload,
                    ResultForm::Command {
                        cmd,
                        strips: args.flag("strip_empty_ends", true),
                        guarded,
                    },
                )
            }
            Action::Raw => (Payload::of_command(action, &args)?.0, ResultForm::Raw { guarded }),
            Action::Script => (script(&args, scope)?, ResultForm::Raw { guarded }),
            Action::Ping => (
                module("ping", json!({})),
                ResultForm::Ping(
                    args.get("data").map_or("pong".into(), |data| data.to_string().into()),
                ),
            ),
            Action::Setup => (module("setup", json_args()), ResultForm::Module),
            Action::Module(_) | Action::Library(_) => {
                let mut args: serde_json::Value = json_args();
                let diffs = ctx.flag("diff", scope)? && !self.is_from_release_1;
                for (name, is_on) in [("_ansible_check_mode", checks), ("_ansible_diff", diffs)] {
                    args.as_object_mut()
                        .into_iter()
                        .filter(|_| is_on)
                        .for_each(|it| _ = it.insert(name.into(), true.into()));
                }
                let mut payload = match action {
                    Action::Library(file) => {
                        library::payload(file, args, &self.playbook.replay.inputs)?
                    }
                    Action::Module(name) => module(name, args),
                    _ => unreachable!(),
                };
                let python =
                    connection.variable("ansible_python_interpreter")?.map(|path| path.to_string());
                payload.env.extend(python.map(|path| ("ANSIBLE_PYTHON_INTERPRETER".into(), path)));
                // A diff has the whole file, with any secret that an earlier task put there.
                payload.confidential = diffs;
                (payload, ResultForm::Module)
            }
            Action::Fetch if checks => {
                return done(
                    json!({"skipped": true, "msg": "check mode not (yet) supported for this module"}),
                );
            }
            Action::Synchronize if delegate.is_some() => {
                return Err(Mistake::new("`synchronize` does not support `delegate_to`")
                    .fix("remove it: the source is on this machine"));
            }
            Action::Assemble
            | Action::Copy
            | Action::Fetch
            | Action::Synchronize
            | Action::Template
            | Action::Unarchive => {
                match files::transfer(
                    action,
                    &args,
                    &content_scope,
                    host,
                    (checks, ctx.flag("diff", scope)?),
                )? {
                    Transfer::Fetch(program, wanted) => {
                        (Payload::new(program), ResultForm::Fetch(wanted))
                    }
                    Transfer::Send(sending) => {
                        let Sending { source, to, sent, then: afterwards } = *sending;
                        then = afterwards;
                        if let (true, Some(Afterwards::Unpack(args))) = (checks, &mut then) {
                            args["_ansible_check_mode"] = true.into();
                        }
                        // The old text, or what a validator says, must stay on the host if it can quote a secret.
                        let confidential = to.diff
                            || (to.validate.is_some() && content_scope.origin.has_read_vault());
                        let payload = Payload {
                            confidential,
                            ..Payload::new(Program::Copy(source, to.into()))
                        };
                        (payload, ResultForm::Copy { sent, has_checksums: is_used })
                    }
                }
            }
            Action::Reboot => {
                offline_limit = args.seconds("reboot_timeout").or(Some(TEN_MINUTES));
                let delay = |name| args.seconds(name).unwrap_or_default();
                delays = (delay("pre_reboot_delay"), delay("post_reboot_delay"));
                let payload = Payload::new(Program::Reboot(args.text("test_command")));
                (Payload { timeout: offline_limit, ..payload }, ResultForm::Reboot)
            }
            Action::WaitForConnection => {
                offline_limit = args.seconds("timeout").or(Some(TEN_MINUTES));
                delays = (args.seconds("delay").unwrap_or_default(), Duration::ZERO);
                (module("ping", json!({})), ResultForm::Connection)
            }
            Action::AsyncStatus => {
                let jid = args.text("jid").unwrap_or_default();
                let cleans_up = args.text("mode").as_deref() == Some("cleanup");
                return Ok(Plan::Status { worker: address, jid, cleans_up });
            }
            Action::Pause => return Ok(Plan::Pause(args, ctx.limit("timeout", scope)?)),
            _ => return Ok(Plan::Local(args)),
        };
        let limit = ctx.limit("async", scope)?;
        let detaches = limit.is_some() && ctx.number("poll", scope)? == Some(0.0);
        let timeout = ctx.limit("timeout", scope)?.filter(|_| !detaches);
        payload.timeout = [payload.timeout, limit, timeout].into_iter().flatten().min();
        // A worker's built-ins cannot keep output on the host, so with secrets they are not
        // confidential, and get no `environment`.
        let is_built_in =
            matches!(action, Action::Ping | Action::WaitForConnection | Action::Setup);
        if !(is_built_in || *action == Action::Reboot) || *action == Action::Setup {
            let (env, user) = (environment(current, scope)?, connection.user(ctx, scope)?);
            if !(is_built_in && scope.origin.is_confidential()) {
                payload.env.extend(env);
                payload.user = user;
            }
        }
        let has_read_vault =
            scope.origin.has_read_vault() || connection.scope.origin.has_read_vault();
        payload.confidential |= (scope.origin.secret || has_read_vault) && !is_built_in;
        payload
            .job(address.0.last().filter(|name| *name == LOCALHOST).map_or("host", String::as_str))
            .check()
            .map_err(|e| e.to_string())?;
        // Only the output shows that `creates` or `removes` skipped the command, and under `no_log`
        // it must be fetched from the host.
        let is_read = is_used
            || matches!(form, ResultForm::Module | ResultForm::Copy { .. })
            || (has_read_vault && !scope.origin.secret)
            || (guarded && payload.confidential);
        let (is_async, is_read) =
            (limit.is_some(), is_read && !matches!(form, ResultForm::Fetch(_)));
        if content_scope.origin.has_read_vault() {
            scope.origin.note_vault();
        }
        Ok(Plan::Remote(
            Request {
                address,
                payload,
                form,
                is_async,
                detaches,
                offline_limit,
                delays,
                then,
                is_read,
            }
            .into(),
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
        // The first layer has only what is implied when nothing else is said.
        let is_set = self.scope.layers[1..].iter().any(|layer| layer.contains_key(name));
        let value = is_set.then(|| self.scope.evaluate(name, &self.task.at)).transpose()?;
        Ok(value.filter(|value| !value.is_none()))
    }

    fn address(&self, ctx: &StepContext, scope: &Scope, name: &str) -> Result<Address, Mistake> {
        let variable = self.variable("ansible_connection")?;
        let kind = variable.or(ctx.setting("connection", Shape::Text, scope)?);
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

    fn user(&self, ctx: &StepContext, scope: &Scope) -> Result<Option<String>, Mistake> {
        let becomes = self.variable("ansible_become")?.as_ref().and_then(boolean);
        if !becomes.map_or_else(|| ctx.flag("become", scope), Ok)? {
            return Ok(None);
        }
        let variable = self.variable("ansible_become_user")?;
        let user = variable.or(ctx.setting("become_user", Shape::Text, scope)?);
        Ok(Some(user.map_or("root".into(), |user| user.to_string())))
    }
}

fn environment(current: TaskContext, scope: &Scope) -> Result<BTreeMap<String, String>, Mistake> {
    let mut env = BTreeMap::new();
    let render = |node: &Node| match scope.render(node) {
        // `environment` may use the facts that this task is about to gather.
        Err(unrendered) if unrendered.undefined && current.task.call.action == Action::Setup => {
            Ok(None)
        }
        rendered => rendered.map(Some),
    };
    for node in current.ctx.all("environment").flat_map(Node::one_or_many) {
        if let Kind::Map(entries) = &node.kind {
            for (name, value) in entries.iter() {
                env.extend(
                    render(value)?
                        .filter(|it| !is_omit(it))
                        .map(|it| (name.name(), it.to_string())),
                );
            }
            continue;
        }
        let maps = render(node)?.as_ref().map(one_or_many).unwrap_or_default();
        for map in maps.iter().filter(|map| !map.is_none() && !is_omit(map)) {
            let entries = pairs(map).map_err(|_| node.at.mistake("`environment` must be a map"))?;
            env.extend(entries.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        }
    }
    Ok(env)
}

fn script(args: &Args, scope: &Scope) -> Result<Payload, Mistake> {
    let line = args.text("cmd").unwrap_or_default();
    let (name, rest) = words::first(line.trim())?;
    let path = source::find(&name, "files", &scope.origin.search_path())?;
    let bytes = scope.origin.replay.inputs.bytes(&path)?;
    Payload::of_script(files::decrypted(&path, bytes, scope)?, rest, args)
}
