//! Runs Ansible playbooks over a hostq [`Client`].
//!
//! This crate is the inside of `hostq play`, and changes with it: it is not a stable API. It prints
//! nothing, and tells a [`Console`] what happens.

mod action;
mod ad_hoc;
mod event;
mod inventory;
mod load;
mod mistake;
mod model;
mod node;
mod run;
mod secret_digests;
mod shell;
mod source;
mod tape;
mod template;
mod words;
mod work;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hostq_producer::{Client, JobId};

pub use crate::ad_hoc::ad_hoc;
pub use crate::event::{Console, Event, Recap, Report, Status, Tally};
use crate::inventory::Inventory;
use crate::load::{Loaded, Loader, variables};
pub use crate::mistake::Mistake;
use crate::source::Inputs;
use crate::tape::Tape;
use crate::template::value::to_json;
use crate::template::{Var, Vars};
pub use crate::words::split as split_words;

/// What the command line says about a play.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Each `-e`.
    pub extra_vars: Vec<String>,
    /// Each `-i`. With none, the roster is the inventory.
    pub inventories: Vec<String>,
    /// A pattern that every play's hosts must also match.
    pub limit: Option<String>,
    /// Only tasks with one of these tags run.
    pub tags: Vec<String>,
    /// Tasks with one of these tags do not.
    pub skip_tags: Vec<String>,
    /// How many `-v`.
    pub verbosity: u8,
    /// How long a task waits to start on a host that has gone offline.
    pub offline_after: Duration,
}

/// Why a play could not begin, or could not go on. A task that fails is not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The inputs are faulty. Nothing has run.
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n\n"))]
    Mistakes(Vec<Mistake>),
    /// A pattern names a host or group that does not exist. Nothing has run.
    #[error("{0}")]
    NoMatch(Mistake),
    /// A resumed play's input is not what it was.
    #[error("{0} has changed since this play began; put it back as it was, or start a new play")]
    Changed(String),
    /// A resumed play came to a task with other hosts or other work than it had before.
    #[error(
        "the task at {0} is not the same as when it first ran, so this play cannot be resumed past it"
    )]
    Diverged(String),
    /// A resumed play's notes are in another format, whose steps this hostq would not recognise.
    #[error(
        "this play began under a hostq that keeps plays in format {0}; resume it with that one"
    )]
    Format(String),
    /// The temporary worker did not start.
    #[error("cannot start a worker for localhost: {0}")]
    Localhost(String),
    /// The client failed.
    #[error(transparent)]
    Client(#[from] hostq_producer::Error),
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        Self::Mistakes(vec![mistake])
    }
}

/// A playbook with its inventory and variables, read and checked.
pub struct Playbook {
    loaded: Loaded,
    folder: PathBuf,
    inventory: Inventory,
    extra: Arc<Vars>,
    tape: Arc<Tape>,
    options: Options,
}

impl Playbook {
    /// Reads and checks everything that can be known with no broker.
    pub fn load(path: &Path, options: Options) -> Result<Self, Error> {
        let folder = load::folder_of(path);
        let tape = Arc::new(Tape::new(Inputs::new(folder.clone())));
        let inputs = &tape.inputs;
        let mut extra = Vars::new();
        for argument in &options.extra_vars {
            extra.extend(variables::from_argument(argument, inputs)?);
        }
        for (name, value) in &extra {
            if let Var::Written(node) = value {
                inputs.remember(
                    format!("-e {name}"),
                    to_json(&node.literal()).to_string().as_bytes(),
                );
            }
        }
        inputs.remember_public(
            "--limit".into(),
            options.limit.as_deref().unwrap_or_default().as_bytes(),
        );
        inputs.remember_public("--tags".into(), options.tags.join(",").as_bytes());
        inputs.remember_public("--skip-tags".into(), options.skip_tags.join(",").as_bytes());
        let extra = Arc::new(extra);
        let loader = Loader::new(&tape, extra.clone(), folder.as_path().into(), Vec::new());
        let loaded = loader.playbook(path).map_err(Error::Mistakes)?;
        let mut inventory = Inventory::default();
        options.inventories.iter().try_for_each(|argument| inventory.read(argument, inputs))?;
        inventory.read_variables_beside(&folder, inputs);
        inventory
            .check_variables(options.inventories.is_empty() || loaded.grows_inventory, inputs)?;
        Ok(Self { loaded, folder, inventory, extra, tape, options })
    }

    /// Takes what loading found doubtful, but not wrong.
    pub fn take_warnings(&self) -> Vec<Mistake> {
        self.tape.inputs.take_warnings()
    }

    /// Runs the plays as `id`, or with `resume` goes on with that earlier run.
    ///
    /// The future is not `Send`. It blocks its thread while a lookup runs a command, so the client
    /// needs a multi-threaded runtime.
    pub async fn run(
        self,
        client: &Client,
        id: JobId,
        resume: bool,
        console: &dyn Console,
    ) -> Result<Recap, Error> {
        run::playbook(&self, client, id, resume, console).await
    }
}
