//! `hostq play`.

use std::{
    cell::Cell,
    io::IsTerminal,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::LocalBoxFuture};
use hostq_admin::localhost::Localhost;
use hostq_playbook::{Console, Error, Event, Options, Playbook};
use hostq_producer::JobId;
use hostq_shared::text::printable;
use nix::sys::termios::{self, SetArg, Termios};

use crate::{
    exit::Exit,
    interrupt::Interrupt,
    lookup,
    settings::Settings,
    show::{self, PlayOutput, Stdout},
    units::duration,
};

const EXAMPLES: &str = "\
Examples:
  hostq play site.yml                             the roster is the inventory
  hostq play site.yml -i hosts.ini -l web -e version=2
  hostq play site.yml --check --diff -J           asks for the vault's password, and changes nothing
  hostq play site.yml --syntax-check              needs no broker
  hostq play site.yml --resume $play              after a kill, with the same arguments
  hostq play site.yml --limit @$play              again, on the hosts that failed
  hostq cancel $play                              stops it for good; also status and wait";

/// Run an Ansible playbook
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The playbook: a file, or NAMESPACE.COLLECTION.NAME
    file: PathBuf,
    /// A name to find the play by; the file's name by default
    #[arg(long)]
    name: Option<String>,
    /// Variables, as K=V words, JSON or @FILE; repeatable
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    /// An INI or YAML inventory, a script, a folder of them, or names with a comma; repeatable
    #[arg(short, long)]
    inventory: Vec<String>,
    /// Run only on the hosts that also match this pattern, are listed in @FILE, or failed in the play @ID
    #[arg(short, long, value_name = "TARGET", overrides_with = "limit")]
    limit: Option<String>,
    /// Run only the tasks with one of these tags
    #[arg(short, long, value_delimiter = ',')]
    tags: Vec<String>,
    /// Leave out the tasks with one of these tags
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    skip_tags: Vec<String>,
    /// Pass over the tasks before the first whose name matches this glob
    #[arg(long, value_name = "NAME")]
    start_at_task: Option<String>,
    /// Change nothing, and say what would change
    #[arg(short = 'C', long)]
    check: bool,
    /// Show how files change
    #[arg(short = 'D', long)]
    diff: bool,
    /// Run tasks as root, or as --become-user, unless the playbook says otherwise
    #[arg(short, long = "become")]
    becomes: bool,
    /// The user that `become` means, unless the playbook says otherwise
    #[arg(long, value_name = "NAME")]
    become_user: Option<String>,
    /// Run notified handlers even on hosts that have failed
    #[arg(long)]
    force_handlers: bool,
    /// A file with a vault's password, or a program that prints it; repeatable
    #[arg(long, value_name = "FILE", alias = "vault-pass-file")]
    vault_password_file: Vec<PathBuf>,
    /// The same, or `prompt`, after an optional LABEL@; repeatable
    #[arg(long, value_name = "SOURCE")]
    vault_id: Vec<String>,
    /// Ask for a vault's password
    #[arg(short = 'J', long, alias = "ask-vault-password")]
    ask_vault_pass: bool,
    /// List each play's hosts, and run nothing
    #[arg(long, conflicts_with = "resume")]
    list_hosts: bool,
    /// List each play's tasks with their tags, and run nothing
    #[arg(long, conflicts_with = "resume")]
    list_tasks: bool,
    /// Check the playbook and the inventory, and run nothing
    #[arg(long, conflicts_with = "resume")]
    syntax_check: bool,
    /// Go on with an earlier run; what it finished does not run again
    #[arg(long, value_name = "ID")]
    resume: Option<JobId>,
    /// A file of public keys; needed to resume a play that one of them started
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Give up on a host that goes offline for this long, or three times as long if its task has started
    #[arg(long, value_name = "DUR", value_parser = duration, default_value = "10s")]
    offline_after: Duration,
    /// Print each event as a line of JSON; the last is the recap
    #[arg(long)]
    json: bool,
    /// Show every result in full
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let (mut vault_password_files, mut vault_passwords) = (args.vault_password_file, Vec::new());
    for id in
        args.vault_id.iter().map(String::as_str).chain(args.ask_vault_pass.then_some("prompt"))
    {
        match id.split_once('@').map_or(id, |(_, source)| source) {
            "prompt" => vault_passwords.push(ask_for_password(id)?),
            file => vault_password_files.push(file.into()),
        }
    }
    let needs_roster = args.list_hosts && args.inventory.is_empty();
    let options = Options {
        check: args.check,
        diff: args.diff,
        start_at_task: args.start_at_task,
        becomes: args.becomes,
        become_user: args.become_user,
        force_handlers: args.force_handlers,
        vault_password_files,
        vault_passwords,
        name: args.name,
        extra_vars: args.extra_vars,
        inventories: args.inventory,
        limit: args.limit,
        tags: args.tags,
        skip_tags: args.skip_tags,
        verbosity: args.verbose,
        offline_after: args.offline_after.min(Duration::from_secs(24 * 3600)),
    };
    let id = args.resume.unwrap_or_else(JobId::generate);
    let fail = |error: anyhow::Error| lookup::report_failure(&id.to_string(), &error, args.json);
    let playbook = match Playbook::load(&args.file, options) {
        Ok(playbook) => playbook,
        Err(error) => return fail(explain(error, None)),
    };
    playbook
        .take_warnings()
        .iter()
        .for_each(|warning| show::note(format_args!("warning: {warning}")));
    if args.list_hosts || args.list_tasks {
        let mut roster = Vec::new();
        if needs_roster {
            let client = settings.reader()?.connect().await?;
            let hosts = client.hosts().await;
            roster = lookup::close(client, hosts).await?;
        }
        return match playbook.outline(args.list_hosts.then_some(&roster)) {
            Ok(plays) => show::outline(&plays, args.list_tasks, args.json).map(|()| Exit::SUCCESS),
            Err(error) => fail(explain(error, None)),
        };
    } else if args.syntax_check {
        match args.json {
            true => Stdout::print(
                serde_json::json!({"event": "valid", "playbook": args.file.to_string_lossy()}),
            )?,
            false => Stdout::print(format_args!("{} is valid", args.file.display()))?,
        }
        return Ok(Exit::SUCCESS);
    }
    let client = match settings.signer_trusting(args.trust)?.connect().await {
        Ok(client) => client,
        Err(error) => return fail(error.into()),
    };
    let terminal = Terminal {
        output: PlayOutput::new(args.json, args.verbose > 0),
        settings,
        localhost: Cell::default(),
    };
    let mut interrupt = Interrupt::catch()?;
    let outcome =
        playbook.run(&client, id, args.resume.is_some(), &terminal, interrupt.comes()).await;
    let started = terminal.output.has_started().then_some(id);
    let exit = match outcome {
        Ok(recap) => {
            terminal.output.conclude(&recap);
            terminal.localhost.take().into_iter().for_each(Localhost::clean_up);
            Ok(if recap.succeeded { Exit::SUCCESS } else { Exit::FAILED })
        }
        Err(Error::Interrupted) => {
            show::note(match started.or(args.resume) {
                Some(id) => format!(
                    "detached; the tasks that were sent run on, and {}",
                    how_to_continue(id)
                ),
                None => "interrupted; nothing was run".into(),
            });
            Ok(Exit::UNFINISHED)
        }
        Err(error) => fail(explain(error, started)),
    };
    lookup::close(client, terminal.output.finish().and(exit)).await
}

fn ask_for_password(id: &str) -> Result<String> {
    let label = id.split_once('@').map(|(label, _)| format!(" ({})", printable(label)));
    let password =
        rpassword::prompt_password(format!("Vault password{}: ", label.unwrap_or_default()));
    password.context("cannot ask for the vault's password; give it with --vault-password-file")
}

fn how_to_continue(play: JobId) -> String {
    format!("the same command with `--resume {play}` goes on from here")
}

/// Says what a failure leaves behind: nothing, or the play that had `started`.
fn explain(error: Error, started: Option<JobId>) -> anyhow::Error {
    let ending = started.map_or("nothing was run".into(), how_to_continue);
    let (exit, message) = match error {
        Error::Mistakes(_) => (Exit::BAD_INPUT, format!("{error}\n{ending}")),
        Error::NoMatch(_) => (Exit::NOT_FOUND, format!("{error}\n{ending}")),
        Error::Cancelled(_) => (Exit::FAILED, format!("{error}; {ending}")),
        Error::Localhost(_) => (Exit::UNFINISHED, format!("{error}; {ending}")),
        Error::Client(cause) => {
            let cause = anyhow::Error::from(cause);
            (Exit::of_error(&cause), format!("{cause}; {ending}"))
        }
        _ => (Exit::BAD_INPUT, error.to_string()),
    };
    exit.because(message)
}

/// Put back when dropped, since a cancel can end the play while a hidden prompt has the echo off.
struct TerminalModes(Termios);

impl Drop for TerminalModes {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(std::io::stdin(), SetArg::TCSANOW, &self.0);
    }
}

struct Terminal<'a> {
    output: PlayOutput,
    settings: &'a Settings,
    localhost: Cell<Option<Localhost>>,
}

impl Console for Terminal<'_> {
    fn show(&self, event: &Event) {
        self.output.show(event);
    }

    fn ask<'a>(&'a self, prompt: &'a str, echo: bool) -> LocalBoxFuture<'a, Option<String>> {
        let prompt = format!("{}: ", printable(prompt));
        let read = move || {
            let stdin = Some(std::io::stdin()).filter(IsTerminal::is_terminal)?;
            if !echo {
                show::flush_stderr();
                return rpassword::prompt_password(prompt).ok();
            }
            show::write_stderr(&prompt);
            stdin.lines().next()?.ok()
        };
        let answer = async {
            let _restored = termios::tcgetattr(std::io::stdin()).ok().map(TerminalModes);
            tokio::task::spawn_blocking(read).await.ok().flatten()
        };
        answer.boxed_local()
    }

    fn start_localhost<'a>(
        &'a self,
        play: JobId,
        folder: &'a Path,
    ) -> LocalBoxFuture<'a, Result<(), String>> {
        let start = async move {
            let worker = Localhost::start(self.settings, play, folder).await;
            self.localhost.set(Some(worker.map_err(|error| format!("{error:#}"))?));
            Ok(())
        };
        start.boxed_local()
    }
}
