//! Running one step of a task, whatever kind it is, until it ends or is cancelled.

mod in_process;
mod process;
mod slots;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use hostq_shared::wire::{self, Action, State, Work};
pub(crate) use in_process::pinged;
use jiff::Timestamp;
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use self::slots::Slots;
use crate::{
    modules::{Module, Unusable},
    problems::Cause,
    site::Site,
    steps::{Ending, Progress, Step},
    task::Task,
};

pub(crate) const CANCELLED: &str = "cancelled on request";
const LOOK_FOR_BOOT_EVERY: Duration = Duration::from_millis(200);

/// One step to run.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) task: Task,
    pub(crate) progress: Arc<Progress>,
    pub(crate) cancel: CancellationToken,
}

pub(crate) struct Runner {
    site: Arc<Site>,
    handlers: runtime::Handle,
    slots: Slots,
    writing: Mutex<HashSet<PathBuf>>,
    has_written: AtomicBool,
}

impl Runner {
    pub(crate) fn new(site: Arc<Site>, handlers: runtime::Handle) -> Self {
        Self {
            site,
            handlers,
            slots: Slots::default(),
            writing: Mutex::default(),
            has_written: false.into(),
        }
    }

    /// `None` means that the step never began, and may be begun again.
    pub(crate) async fn start(&self, run: &Run) -> Option<Ending> {
        let (task, work) = (&run.task, &run.task.spec.work);
        match (&run.progress.step, &work.action) {
            (Step::AwaitBoot { from, until, failure }, _) => {
                Some(self.await_boot(run, from, *until, failure).await)
            }
            (Step::Action, Action::Module { name, args }) => match self.site.modules.find(name) {
                Module::Handler(handler) => Some(self.call_handler(run, handler).await),
                Module::Ping => Some(pinged(task, args)),
                Module::Setup => Some(self.gather_facts(run, args.clone()).await),
                Module::Executable(path) => {
                    self.start_process(run, Some(vec![path.to_string_lossy().into()])).await
                }
                Module::Ansible => {
                    let (site, name, work) = (self.site.clone(), name.clone(), Work::clone(work));
                    let finding =
                        tokio::task::spawn_blocking(move || site.modules.in_ansible(&name, &work));
                    match finding
                        .await
                        .unwrap_or_else(|panic| Err(Unusable::Refused(panic.to_string())))
                    {
                        Ok(argv) => self.start_process(run, Some(argv)).await,
                        // The module may be in a folder that cannot be read just now.
                        Err(_) if !self.site.check_files() => None,
                        Err(Unusable::Shortage(problem)) => {
                            self.site.problems.set(Cause::Processes, Some(problem));
                            None
                        }
                        Err(Unusable::Refused(why)) => {
                            Some(task.event_because(State::Failed, why).into())
                        }
                    }
                }
            },
            (Step::Check(2..), _) => {
                let pause =
                    Duration::from_millis(work.until.as_ref().map_or(0, |check| check.every_ms));
                run.cancel.run_until_cancelled(tokio::time::sleep(pause)).await?;
                self.start_process(run, None).await
            }
            _ => self.start_process(run, None).await,
        }
    }

    /// As [`Runner::start`], for a step that an earlier worker had begun, or was about to.
    pub(crate) async fn adopt(&self, run: &Run) -> Option<Ending> {
        match run.progress.step {
            Step::AwaitBoot { .. } => None,
            _ if run.progress.in_process => Some(
                run.task
                    .event_because(State::Lost, "the worker stopped while its handler ran")
                    .into(),
            ),
            _ => self.adopt_process(run).await,
        }
    }

    async fn await_boot(
        &self,
        run: &Run,
        from: &str,
        until: Timestamp,
        failure: &Option<String>,
    ) -> Ending {
        let ended = |state, why: &str| run.task.event_because(state, why).into();
        loop {
            if self.site.boot_id() != from {
                return run.task.event(State::Succeeded).into();
            } else if let Some(failure) = failure {
                return ended(State::Failed, failure);
            } else if wire::now() > until {
                return ended(State::TimedOut, "the machine never went down for its reboot");
            } else if run
                .cancel
                .run_until_cancelled(tokio::time::sleep(LOOK_FOR_BOOT_EVERY))
                .await
                .is_none()
            {
                return ended(State::Cancelled, CANCELLED);
            }
        }
    }

    fn writing(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.writing.lock().unwrap_or_else(PoisonError::into_inner)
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

fn timed_out(task: &Task) -> String {
    format!(
        "it passed its time limit of {:?}",
        Duration::from_millis(task.spec.work.timeout_ms.unwrap_or(0))
    )
}
