//! Runs plays.
//!
//! Hosts move through a play in step. Each step has a path that depends only on the playbook, and
//! its jobs' IDs derive from that path. So a play resumes by running again from the top: jobs that
//! exist give their results, and [`crate::replay`] supplies whatever else the play learned.

mod attempt;
mod checkpoint;
mod context;
mod detached;
mod dispatch;
mod ending;
mod fetch;
mod flow;
mod follow;
mod handlers;
mod include;
mod include_vars;
mod local;
mod looping;
mod meta;
mod outcome;
mod plan;
mod play;
mod presence;
mod prompts;
mod request;
mod results;
mod start;
mod transfers;
mod variables;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use hostq_producer::{Client, JobId};

use self::checkpoint::Checkpoint;
use crate::inventory::Inventory;
use crate::model::Steps;
use crate::template::Globals;
use crate::{Console, Event, Playbook, Tally};

/// One run of a playbook. Steps share it on one thread, and hold no borrow across an await.
struct Run<'a> {
    playbook: &'a Playbook,
    client: &'a Client,
    console: &'a dyn Console,
    id: JobId,
    resumed: bool,
    checkpoint: Checkpoint<'a>,
    inventory: RefCell<Inventory>,
    globals: RefCell<Arc<Globals>>,
    follower: follow::Follower<'a>,
    localhost: tokio::sync::OnceCell<()>,
    /// The included files read so far, by their own path and where they look for other files.
    task_files: RefCell<HashMap<Vec<Arc<Path>>, Steps>>,
    /// Whether the play began under release 1. It then keeps that release's steps, or it could not resume.
    is_from_release_1: bool,
    /// The name in `--start-at-task`, until a batch has got to that task.
    start_at: Cell<Option<&'a str>>,
    /// What `set_stats` has been given, by host; `_run` is for the whole run.
    stats: RefCell<BTreeMap<String, outcome::Fields>>,
    /// Hosts that have failed with no `rescue` to come. Their `always` sections still run.
    failed: RefCell<HashSet<String>>,
    unreachable: RefCell<HashSet<String>>,
    /// The step at which each host last failed.
    failed_at: RefCell<BTreeMap<String, String>>,
    tallies: RefCell<BTreeMap<String, Tally>>,
    /// Why nothing more will run, in words that the history may keep.
    stopped: OnceCell<String>,
}

impl Run<'_> {
    fn warn(&self, message: impl ToString) {
        self.console.show(&Event::Warning { message: message.to_string() });
    }

    fn stop(&self, reason: impl ToString) {
        self.stop_showing(reason.to_string(), reason.to_string());
    }

    /// As [`Self::stop`], where what is `shown` may quote a secret.
    fn stop_showing(&self, reason: String, shown: String) {
        if self.stopped.set(reason).is_ok() {
            self.console.show(&Event::Stop { reason: shown });
        }
    }
}
