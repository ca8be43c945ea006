//! From a step to a process, and from its exit to an event.

use std::{
    collections::HashSet,
    convert::Infallible,
    env, fs,
    future::pending,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use hostq_shared::wire::{Action, Bytes, Event, State};
use nix::sys::signal::Signal;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::slots::{self, RunOutcome, Slots};
use crate::{
    disk,
    files::{self, Relay},
    instance::{Instance, MOST_CONCURRENCY},
    modules::executable,
    output::{self, Output, STREAMS},
    problems::Cause,
    steps::{CANCELLED, Ending, Run, Step},
    supervisor::{Exit, Launch, Program, SlotFile, Status, Stop},
    task::Task,
};

const DEFAULT_SHELL: &str = "/bin/sh";
const LOOK_FOR_PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// A slot that no task uses.
const SPARE_SLOT: usize = MOST_CONCURRENCY;

pub(crate) struct Processes {
    instance: Arc<Instance>,
    slots: Slots,
    /// The output folders of the tasks that are running.
    writing: Mutex<HashSet<PathBuf>>,
    has_written: AtomicBool,
    /// The slot in which a process last failed to start, since the fault may be that slot's alone.
    failed_slot: AtomicUsize,
}

impl Processes {
    pub(crate) fn new(instance: Arc<Instance>) -> Self {
        let (slots, writing, has_written) = Default::default();
        Self { instance, slots, writing, has_written, failed_slot: SPARE_SLOT.into() }
    }

    pub(super) async fn start(&self, run: &Run, module: Option<Vec<String>>) -> Option<Ending> {
        if run.progress.step != Step::Action {
            // An action goes back to wait with the other tasks. A later step must keep its slot.
            run.cancel
                .run_until_cancelled(self.instance.problems.until_over(Cause::Processes))
                .await;
        }
        if run.cancel.is_cancelled() {
            return None;
        }
        disk::make_room(&self.instance.state_dir);
        let slot = self.instance.state_dir.slot(run.progress.slot);
        self.wait_for(
            run,
            self.slots.run(run.progress.slot, &slot, self.launch(run, module), &run.cancel),
        )
        .await
    }

    pub(super) async fn adopt(&self, run: &Run) -> Option<Ending> {
        let slot = self.instance.state_dir.slot(run.progress.slot);
        self.wait_for(run, slots::adopt(&slot, run.progress.run, &run.cancel)).await
    }

    /// Finds out whether a process can be started again. No task starts while this is in doubt.
    pub(crate) async fn try_a_process(&self) -> Result<(), String> {
        let slot = self.failed_slot.load(Ordering::Relaxed);
        let (path, cancel) = (self.instance.state_dir.slot(slot), CancellationToken::new());
        let output = self.instance.state_dir.outputs().join("trial");
        let launch = Launch { run: Uuid::new_v4(), output, ..Launch::default() };
        match self.slots.run(slot, &path, launch, &cancel).await {
            RunOutcome::Exited(Exit { status: Status::WorkerFault(why), .. }) => {
                Err(format!("it {why}"))
            }
            _ => {
                self.failed_slot.store(SPARE_SLOT, Ordering::Relaxed);
                Ok(())
            }
        }
    }

    fn output_folder(&self, run: &Run) -> PathBuf {
        let suffix = if run.progress.step == Step::Action { "" } else { ".check" };
        self.instance.state_dir.outputs().join(run.task.output_name() + suffix)
    }

    fn launch(&self, run: &Run, module: Option<Vec<String>>) -> Launch {
        let (task, spec, work, settings) =
            (&run.task, &run.task.spec, &run.task.spec.work, &self.instance.settings);
        let shell = work.executable.clone().unwrap_or_else(|| DEFAULT_SHELL.into());
        let in_shell = |text: Option<&String>| {
            Program::Argv(vec![shell.clone(), "-c".into(), text.cloned().unwrap_or_default()])
        };
        let (program, stdin) = match (&run.progress.step, &work.action) {
            (Step::Action, Action::Command(argv)) => {
                (Program::Argv(argv.clone()), work.stdin.clone())
            }
            (Step::Action, Action::Shell(text)) => (in_shell(Some(text)), work.stdin.clone()),
            (Step::Action, Action::Script { content, args }) => {
                let script = Program::Script {
                    content: content.clone(),
                    args: args.clone(),
                    shell: shell.clone(),
                };
                (script, work.stdin.clone())
            }
            (Step::Action, Action::Module { args, .. }) => {
                let args = task.args_or(args);
                let input = if args.as_str() == "null" { "{}" } else { args.as_str() };
                (Program::Argv(module.unwrap_or_default()), Some(Bytes(input.into())))
            }
            // `files::configure` fills these in.
            (Step::Action, Action::Copy { .. } | Action::Fetch { .. }) => Default::default(),
            (Step::RebootCheck, _) => {
                (in_shell(work.reboot.as_ref().and_then(|r| r.only_if.as_ref())), None)
            }
            (Step::Check(_), _) => (in_shell(work.until.as_ref().map(|check| &check.shell)), None),
            (Step::Reboot | Step::AwaitBoot { .. }, _) => {
                (Program::Argv(settings.reboot_command.clone()), None)
            }
        };
        let own = [
            ("HOSTQ_JOB", Some(spec.job.to_string())),
            ("HOSTQ_TASK", Some(task.number.to_string())),
            ("HOSTQ_ATTEMPT", Some(task.attempt.to_string())),
            ("HOSTQ_HOST", Some(self.instance.name.to_string())),
            ("HOSTQ_ITEM", task.item.as_deref().map(String::from)),
            ("TRACEPARENT", task.traceparent().map(String::from)),
        ];
        let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        // The reboot command is the worker's own, and takes nothing from the job.
        let of_job = (run.progress.step != Step::Reboot).then_some(work);
        let jobs_env = of_job.into_iter().flat_map(|work| work.env.iter().chain(&spec.secrets));
        let mut launch = Launch {
            run: run.progress.run,
            program,
            stdin,
            inherited_env: self.instance.is_local().then(|| env::vars_os().collect()),
            env: own.chain(jobs_env.map(|(name, value)| (name.clone(), value.clone()))).collect(),
            base_folder: settings.folder.clone().map(Into::into),
            cwd: of_job.and_then(|work| work.cwd.clone()),
            user: of_job.and_then(|work| work.user.clone()),
            timeout: Some(work.timeout_ms.map(Duration::from_millis))
                .and_then(|limit| limit.or(of_job.is_none().then_some(settings.reboot_timeout))),
            grace: settings.kill_grace,
            output: self.output_folder(run),
            output_cap: settings.output_limit(),
            reserve: self.instance.state_dir.reserve(),
            secrets: spec.secrets.values().cloned().collect(),
        };
        if files::is_transfer(run) {
            files::configure(&mut launch, run, settings);
        }
        launch
    }

    async fn wait_for(
        &self,
        run: &Run,
        outcome: impl Future<Output = RunOutcome>,
    ) -> Option<Ending> {
        let folder = self.output_folder(run);
        // During a check, the action's output is still that of a running task.
        let of_action = self.instance.state_dir.outputs().join(run.task.output_name());
        self.writing().extend([folder.clone(), of_action.clone()]);
        let _chunks = Relay::start(&self.instance, run);
        let outcome = tokio::select! {
            biased;
            outcome = outcome => outcome,
            never = self.relay_progress(run) => match never {},
        };
        let ending = self.conclude(run, outcome, folder.clone()).await;
        self.writing().retain(|open| *open != folder && *open != of_action);
        ending
    }

    /// The supervisor leaves a process's progress in the slot file, where any worker finds it.
    async fn relay_progress(&self, run: &Run) -> Infallible {
        let Some(reporter) = self.instance.progress.reporter(run) else { return pending().await };
        loop {
            tokio::time::sleep(LOOK_FOR_PROGRESS_EVERY).await;
            let slot = self.instance.state_dir.slot(run.progress.slot);
            if let Some(progress) = SlotFile::read_progress(&slot, run.progress.run) {
                reporter.post(progress);
            }
        }
    }

    async fn conclude(&self, run: &Run, outcome: RunOutcome, folder: PathBuf) -> Option<Ending> {
        let lost = |why: &str| (run.task.event_because(State::Lost, why), None);
        let (mut event, printed) = match outcome {
            RunOutcome::Exited(Exit { status: Status::WorkerFault(why), .. }) => {
                self.failed_slot.store(run.progress.slot, Ordering::Relaxed);
                self.instance.problems.set(Cause::Processes, Some(format!("it {why}")));
                return None;
            }
            RunOutcome::Exited(exit) => (exit_event(&run.task, &exit), Some(exit.printed)),
            _ if self.instance.boot_id() != run.progress.boot => {
                lost("the machine went down under it")
            }
            RunOutcome::Unknown => lost(
                "its supervisor was killed, or the state directory removed, so how it ends is unknown",
            ),
            RunOutcome::NotBegun => return None,
        };
        let is_action = run.progress.step == Step::Action;
        let is_module = is_action && matches!(run.task.spec.work.action, Action::Module { .. });
        let is_transfer = files::is_transfer(run);
        if printed == Some([0, 0]) && !is_module && !is_transfer {
            return Some(event.into());
        }
        self.has_written.store(true, Ordering::Relaxed);
        let (room, bare) = (self.instance.settings.result_bytes, event.clone());
        let spec = run.task.spec.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let outputs = [0, 1].map(|index| {
                Output::open(&folder, STREAMS[index], printed.unwrap_or_default()[index])
            });
            if is_transfer {
                return files::conclude(event, &outputs, &spec, &folder);
            }
            output::excerpt_into(&mut event, &outputs, room);
            if !is_action {
                let _ = fs::remove_dir_all(folder);
            }
            match is_module && event.exit_code.is_some() {
                true => executable::conclude(event, &outputs[0], spec.secrets.values()),
                false => event.into(),
            }
        });
        Some(reading.await.unwrap_or(Event { truncated: true, ..bare }.into()))
    }

    fn writing(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.writing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the output of a task in a handler process from being removed, until `end_writing`.
    pub(super) fn begin_writing(&self, output: &Path) {
        self.writing().insert(output.into());
    }

    pub(super) fn end_writing(&self, output: &Path) {
        self.writing().remove(output);
        self.has_written.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_writing(&self, output: &Path) -> bool {
        self.writing().contains(output)
    }

    /// Whether any output may have grown since the last call.
    pub(crate) fn take_activity(&self) -> bool {
        self.has_written.swap(false, Ordering::Relaxed) || !self.writing().is_empty()
    }

    pub(crate) fn retire_idle_supervisors(&self) {
        self.slots.retire_idle();
    }
}

fn exit_event(task: &Task, exit: &Exit) -> Event {
    let (exit_code, signal, why) = match &exit.status {
        Status::Code(code) => (Some(*code), None, format!("exit code {code}")),
        Status::Signal(number) => {
            let name =
                Signal::try_from(*number).map(|signal| format!(" ({signal})")).unwrap_or_default();
            (None, Some(*number), format!("killed by signal {number}{name}"))
        }
        Status::NotStarted(_) if task.spec.work.confidential => {
            (None, None, "it could not be started".into())
        }
        Status::NotStarted(why) | Status::WorkerFault(why) => (None, None, why.clone()),
        Status::Unkillable => (None, None, String::new()),
    };
    let survives =
        if exit.status == Status::Unkillable { ", but it outlasted SIGKILL" } else { "" };
    let (state, reason) = match exit.stopped {
        Some(Stop::Timeout) => (State::TimedOut, Some(task.timeout_reason() + survives)),
        Some(Stop::Cancel) => (State::Cancelled, Some(format!("{CANCELLED}{survives}"))),
        None if exit_code == Some(0) => (State::Succeeded, None),
        None => (State::Failed, Some(why)),
    };
    Event { at: exit.at, reason, exit_code, signal, ..task.event(state) }
}
