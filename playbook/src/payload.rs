//! What a task sends to a host, and how `command`, `shell`, `raw` and `script` become that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hostq_producer::{Job, Placement, Source};
use hostq_shared::JobExt;
use minijinja::Value;

use crate::Mistake;
use crate::action::Action;
use crate::shell::{expanding, globbing};
use crate::template::value::{boolean, is_list, number, one_or_many};
use crate::words::{self, quote};

/// An action's arguments, rendered.
#[derive(Clone, Default)]
pub(crate) struct Args(pub BTreeMap<String, Value>);

impl Args {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_none())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(Value::to_string)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).and_then(boolean).unwrap_or(default)
    }

    pub fn seconds(&self, name: &str) -> Option<Duration> {
        self.get(name)
            .and_then(number)
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Program {
    Command(Vec<String>),
    Shell(String),
    Script(Arc<[u8]>, Vec<String>),
    Module(String, serde_json::Value),
    Copy(Source, Box<Placement>),
    Fetch(String),
    /// Holds the command that must succeed after the reboot.
    Reboot(Option<String>),
}

/// A job without its target. Hosts with equal payloads share a job.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Payload {
    pub program: Program,
    pub executable: Option<String>,
    pub cwd: Option<String>,
    pub stdin: Option<Arc<[u8]>>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub timeout: Option<Duration>,
    pub confidential: bool,
}

/// What the guards of `creates` and `removes` print in place of running the command.
pub(crate) const SKIPPED: &str = "skipped, since ";

impl Payload {
    pub fn new(program: Program) -> Self {
        let (executable, cwd, stdin, env, user, timeout) = Default::default();
        Self { program, executable, cwd, stdin, env, user, timeout, confidential: false }
    }

    pub fn job(&self, target: &str) -> Job {
        let mut job = match &self.program {
            Program::Command(argv) => Job::command(target, argv),
            Program::Shell(text) => Job::shell(target, text),
            Program::Script(content, args) => Job::script(target, &**content, args),
            Program::Module(name, args) => Job::module(target, name, args),
            Program::Copy(source, to) => Job::copy(target, source.clone(), (**to).clone()),
            Program::Fetch(path) => Job::fetch_file(target, path),
            Program::Reboot(None) => Job::command(target, ["true"]).reboot(),
            Program::Reboot(Some(check)) => {
                let tries = self.timeout.map_or(1, |limit| limit.as_secs().clamp(1, 86_400) as u32);
                Job::command(target, ["true"]).reboot().until(check, tries, Duration::from_secs(1))
            }
        };
        job = self.env.iter().fold(job, |job, (name, value)| job.env(name, value));
        job = self.executable.iter().fold(job, Job::executable);
        job = self.cwd.iter().fold(job, Job::cwd);
        job = self.user.iter().fold(job, Job::user);
        job = self.stdin.iter().fold(job, |job, bytes| job.stdin(&**bytes));
        job = self.timeout.into_iter().fold(job, Job::timeout);
        if self.confidential { job.confidential() } else { job }
    }

    /// The payload of `command`, `shell` or `raw`, and the `cmd` of its result.
    pub fn of_command(action: &Action, args: &Args) -> Result<(Self, serde_json::Value), Mistake> {
        let argv = args.get("argv").map(|argv| match is_list(argv) {
            true => Ok(one_or_many(argv).iter().map(Value::to_string).collect::<Vec<_>>()),
            false => {
                Err(Mistake::new("`argv` must be a list").fix("use `cmd` for one line of text"))
            }
        });
        let (argv, text) = (argv.transpose()?, args.text("cmd").unwrap_or_default());
        if argv.as_ref().is_none_or(Vec::is_empty) && text.trim().is_empty() {
            return Err(Mistake::new("no command was given"));
        }
        let prelude = prelude(args);
        let (mut payload, shown) = if *action == Action::Command {
            let argv = argv.map_or_else(|| words::split(&text), Ok)?;
            let spell = if args.flag("expand_argument_vars", true) { expanding } else { quote };
            let is_plain = prelude.is_empty() && argv.iter().all(|word| spell(word) == quote(word));
            let line = argv.iter().map(|word| spell(word)).collect::<Vec<_>>().join(" ");
            let program = if is_plain {
                Program::Command(argv.clone())
            } else {
                Program::Shell(format!("{prelude}exec {line}"))
            };
            (Self::new(program), argv.into())
        } else {
            let text = argv.map_or(text, |argv| {
                argv.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
            });
            let shell = args.text("executable").filter(|shell| !shell.is_empty());
            let payload = if prelude.is_empty() {
                Self { executable: shell, ..Self::new(Program::Shell(text.clone())) }
            } else {
                let shell = quote(shell.as_deref().unwrap_or("/bin/sh"));
                Self::new(Program::Shell(format!("{prelude}exec {shell} -c {}", quote(&text))))
            };
            (payload, text.into())
        };
        payload.cwd = args.text("chdir").filter(|folder| prelude.is_empty() && !folder.is_empty());
        let newline = if args.flag("stdin_add_newline", true) { "\n" } else { "" };
        payload.stdin = args
            .text("stdin")
            .filter(|text| !text.is_empty())
            .map(|text| (text + newline).into_bytes().into());
        Ok((payload, shown))
    }

    /// Runs nothing but the checks of `creates` and `removes`.
    pub fn of_guards(args: &Args) -> Self {
        Self::new(Program::Shell(prelude(args)))
    }

    /// The payload of `script`. `rest` is the shell text that follows the script's name.
    pub fn of_script(content: Vec<u8>, rest: &str, args: &Args) -> Result<Self, Mistake> {
        let (prelude, interpreter) = (prelude(args), args.text("executable").unwrap_or_default());
        let cwd = args.text("chdir").filter(|folder| prelude.is_empty() && !folder.is_empty());
        if prelude.is_empty()
            && interpreter.is_empty()
            && !rest.contains(|c| "$`|&;<>*?[~(#".contains(c))
        {
            let program = Program::Script(content.into(), words::split(rest)?);
            return Ok(Self { cwd, ..Self::new(program) });
        }
        let text = format!(
            "{prelude}script=$(mktemp) || exit; trap 'rm -f \"$script\"' EXIT\n\
             cat >\"$script\" && chmod u+x \"$script\" || exit\n{interpreter} \"$script\" {rest}"
        );
        Ok(Self { cwd, stdin: Some(content.into()), ..Self::new(Program::Shell(text)) })
    }
}

/// Shell text for `creates` and `removes`, and for a `chdir` that needs a shell. Usually there is none.
fn prelude(args: &Args) -> String {
    let given = |name| args.text(name).filter(|text| !text.is_empty());
    let mut text = String::new();
    for (name, skips_if, because) in
        [("creates", "-n", "exists"), ("removes", "-z", "does not exist")]
    {
        if let Some(path) = given(name) {
            let (pattern, message) =
                (globbing(&path), quote(&format!("{SKIPPED}{path} {because}")));
            let found = format!(
                "$(for f in {pattern}; do [ -e \"$f\" ] || [ -L \"$f\" ] && echo found; done)"
            );
            text += &format!(
                "if [ {skips_if} \"{found}\" ]; then printf '%s\\n' {message}; exit 0; fi\n"
            );
        }
    }
    match given("chdir") {
        Some(folder) if !text.is_empty() || expanding(&folder) != quote(&folder) => {
            format!("cd -- {} || exit\n{text}", expanding(&folder))
        }
        _ => text,
    }
}
