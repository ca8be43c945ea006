//! Finding out what a followed job waits for, and telling the user what to do about it.

use std::{collections::HashMap, time::Duration};

use hostq_producer::{HostName, JobStatus, State, TaskStatus, Unavailable, Watch};
use hostq_shared::{WatchExt, wire::Event};
use tokio::time::{Instant, timeout};

use crate::show::{self, JobView};

/// How long a submitter stays when only hosts that take no work are left.
const UNAVAILABLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A rebooting host that is away for longer than this is treated as any other offline host.
const REBOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// No message says that a host is offline, so the broker is asked when the job has gone quiet.
const QUIET: Duration = Duration::from_secs(1);
const EXPLAIN_EVERY: Duration = Duration::from_secs(5);
/// Finding out why tasks wait copies every task's row, so it is left out for larger jobs.
const MOST_TASKS_TO_EXPLAIN: usize = 50_000;
/// The longest that asking the broker about hosts may delay results, or the exit.
pub const HOST_CHECK_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Waits {
    pub has_changed: bool,
    /// Since when the job has been waiting only for hosts that take no work.
    quiet_since: Instant,
    /// How long it may then go on waiting.
    patience: Duration,
    next_host_check: Instant,
    next_explanation: Instant,
    /// When each task was first seen to wait for a reboot.
    rebooting_since: HashMap<u32, Instant>,
    has_warned: bool,
    last_advice: Option<String>,
}

impl Waits {
    /// `waited` is the time that hosts have already had to take the job.
    pub fn new(waited: Duration) -> Self {
        let (now, patience) = (Instant::now(), UNAVAILABLE_TIMEOUT.saturating_sub(waited));
        Self {
            has_changed: false,
            quiet_since: now,
            patience,
            next_host_check: now + QUIET.min(patience),
            next_explanation: now + QUIET,
            rebooting_since: HashMap::new(),
            has_warned: false,
            last_advice: None,
        }
    }

    /// Every few seconds, shows why tasks wait.
    pub async fn explain(&mut self, watch: &Watch, view: &mut JobView, is_submitter: bool) {
        if Instant::now() < self.next_explanation || watch.total() > MOST_TASKS_TO_EXPLAIN {
            return;
        }
        let status = timeout(HOST_CHECK_TIMEOUT, watch.status()).await;
        self.next_explanation = Instant::now() + EXPLAIN_EVERY;
        let Ok(status) = status else { return };
        view.waits(&status);
        let advice = self.advice(watch, &status, is_submitter);
        if let Some(advice) = advice.filter(|advice| self.last_advice.as_ref() != Some(advice)) {
            show::note(self.last_advice.insert(advice));
        }
    }

    fn advice(&mut self, watch: &Watch, status: &JobStatus, is_submitter: bool) -> Option<String> {
        let (job, is_held_up) = (watch.id(), watch.count(State::Held) > 0);
        let under_way =
            status.tasks.iter().filter(|task| matches!(task.state, State::Queued | State::Running));
        for task in under_way {
            let Some(host) = &task.host else { continue };
            let cancel = format!("`hostq cancel {job} --host {host}`");
            if task.online == Some(false) {
                if is_held_up && !self.is_rebooting(task) {
                    return Some(format!(
                        "{host} is offline and keeps its place in the rollout; {cancel} frees it"
                    ));
                }
            } else if task.unavailable == Some(Unavailable::Drained) {
                return Some(format!(
                    "{host} is drained; `hostq hosts enable {host}` lets its task start, and {cancel} gives it up"
                ));
            } else if task.unavailable.is_some() {
                return Some(format!(
                    "{host} takes no work until its problem is mended; {cancel} gives its task up"
                ));
            }
        }
        let held = status.tasks.iter().find(|task| task.state == State::Held);
        if let Some(why) = held.and_then(|task| task.reason.as_ref()) {
            let is_approval = why == hostq_shared::wire::HELD_FOR_APPROVAL;
            return is_approval.then(|| format!("`hostq approve {job}` lets the rollout go on"));
        }
        let is_paused = is_held_up && watch.count(State::Running) + watch.count(State::Queued) == 0;
        (is_paused && !is_submitter).then(|| {
            format!("the rollout seems to be paused; `hostq resume {job}` goes on with it")
        })
    }

    fn is_rebooting(&mut self, task: &TaskStatus) -> bool {
        task.reason.as_deref() == Some(Event::REBOOTING)
            && self.rebooting_since.entry(task.task).or_insert_with(Instant::now).elapsed()
                < REBOOT_TIMEOUT
    }

    /// The hosts that take no work, once they have been all that is left for a while.
    pub async fn given_up_on(&mut self, watch: &Watch) -> Option<Vec<HostName>> {
        let now = Instant::now();
        if std::mem::take(&mut self.has_changed) {
            (self.quiet_since, self.next_host_check) = (now, now + QUIET.min(self.patience));
        }
        if now < self.next_host_check {
            return None;
        }
        // A big fleet takes a while to ask about, and nothing else is happening.
        let answer = timeout(UNAVAILABLE_TIMEOUT, watch.only_unavailable_left()).await;
        self.next_host_check = Instant::now() + QUIET;
        let Ok(Some(hosts)) = answer else {
            self.quiet_since = Instant::now();
            return None;
        };
        let (hosts, reasons): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();
        let give_up = self.quiet_since + self.patience;
        self.next_host_check = self.next_host_check.min(give_up);
        if !std::mem::replace(&mut self.has_warned, true) {
            let are_offline = reasons.iter().all(|why| *why == Unavailable::Offline);
            let kind = if are_offline { "offline hosts" } else { "hosts that take no work" };
            let hosts = show::ranges(&hosts);
            show::note(format_args!(
                "only {kind} are left ({hosts}); giving them {:.0?}",
                self.patience
            ));
        }
        (now >= give_up).then_some(hosts)
    }
}
