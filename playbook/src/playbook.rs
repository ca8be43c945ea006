//! Reads all of a run's inputs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hostq_shared::limits;

use crate::config::Config;
use crate::installed::Installed;
use crate::inventory::Inventory;
use crate::limit::Limit;
use crate::load::{self, Loaded, Loader, variables};
use crate::model::Keywords;
use crate::node::Node;
use crate::outline::first_play_with;
use crate::place::{Place, Source};
use crate::replay::ReplayLog;
use crate::source::Inputs;
use crate::template::{Var, Vars, value::to_json};
use crate::vault::{Vault, password_in};
use crate::{Error, Mistake};

/// What the command line says about a play.
#[derive(Clone, Default)]
pub struct Options {
    /// A name to find the play by, in place of its file's.
    pub name: Option<String>,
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
    /// Change nothing, and say what would change.
    pub check: bool,
    /// Show how files change.
    pub diff: bool,
    /// Pass over the tasks before the first whose name matches this.
    pub start_at_task: Option<String>,
    /// The default of the keyword `become`.
    pub becomes: bool,
    /// The default of the keyword `become_user`.
    pub become_user: Option<String>,
    /// The default of the keyword `force_handlers`.
    pub force_handlers: bool,
    /// Files that hold a vault's password, or programs that print one.
    pub vault_password_files: Vec<PathBuf>,
    /// Passwords that were typed.
    pub vault_passwords: Vec<String>,
    /// How many `-v`.
    pub verbosity: u8,
    /// How long a task waits to start on a host that has gone offline.
    pub offline_after: Duration,
}

impl Options {
    fn vault(&self, config: &Config) -> Result<Vault, Mistake> {
        let configured = config.paths("ANSIBLE_VAULT_PASSWORD_FILE", "vault_password_file", "");
        // A repository may name a file that only those with its secrets have.
        let files =
            self.vault_password_files.iter().chain(configured.iter().filter(|file| file.exists()));
        let typed = self.vault_passwords.iter().map(|password| Ok(password.trim().into()));
        Ok(Vault::new(files.map(|file| password_in(file)).chain(typed).collect::<Result<_, _>>()?))
    }

    /// The options that release 1 lacked. Each is an input only when it is given, so that its plays resume.
    fn later_inputs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let inputs = [
            ("--check", self.check.then_some("")),
            ("--diff", self.diff.then_some("")),
            ("--become", self.becomes.then_some("")),
            ("--force-handlers", self.force_handlers.then_some("")),
            ("--become-user", self.become_user.as_deref()),
            ("--start-at-task", self.start_at_task.as_deref()),
        ];
        inputs.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// The keywords that every play inherits from the command line.
    fn defaults(&self) -> Keywords {
        let at = Place::line_of(&Source::inline("the command line", ""), 1);
        let flags = [("check_mode", self.check), ("diff", self.diff), ("become", self.becomes)];
        let flags =
            flags.into_iter().filter(|flag| flag.1).map(|(name, _)| (name, Node::fixed(true, &at)));
        let user = self.become_user.as_ref().map(|user| ("become_user", Node::fixed(user, &at)));
        Keywords { settings: flags.chain(user).collect(), ..Keywords::default() }
    }

    fn unknown_tags<'a>(&'a self, loaded: &'a Loaded) -> impl Iterator<Item = Mistake> + 'a {
        let known = || {
            loaded
                .tags
                .iter()
                .map(String::as_str)
                .chain(["all", "always", "never", "tagged", "untagged"])
        };
        let unknown =
            self.tags.iter().chain(&self.skip_tags).filter(move |tag| known().all(|it| it != *tag));
        unknown.map(move |tag| {
            Mistake::new(format!("nothing has the tag `{tag}`")).suggest(tag, known())
        })
    }
}

/// A playbook with its inventory and variables, read and checked.
pub struct Playbook {
    pub(crate) loaded: Loaded,
    pub(crate) file_name: String,
    pub(crate) folder: PathBuf,
    pub(crate) config_file: Option<PathBuf>,
    /// The play that has the task of `--start-at-task`.
    pub(crate) first_play: usize,
    pub(crate) limit: Option<Limit>,
    pub(crate) inventory: Inventory,
    pub(crate) extra: Arc<Vars>,
    pub(crate) replay: Arc<ReplayLog>,
    pub(crate) options: Options,
}

impl Playbook {
    /// Reads and checks everything that can be known with no broker.
    pub fn load(path: &Path, options: Options) -> Result<Self, Error> {
        if options.name.as_ref().is_some_and(|name| name.len() > limits::LABEL) {
            let problem = format!("--name is past the limit of {} bytes", limits::LABEL);
            return Err(Mistake::new(problem).into());
        }
        let config = Config::find()?;
        let mut installed = Installed::new(&config);
        let in_collection =
            path.to_str().filter(|_| !path.exists()).and_then(|it| installed.playbook(it));
        let path = in_collection.as_deref().unwrap_or(path);
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let folder = load::folder_of(path);
        installed.add_playbook_folder(&folder);
        let vault = options.vault(&config)?;
        let replay = Arc::new(ReplayLog::new(Inputs::new(folder.clone(), installed, vault)));
        let inputs = &replay.inputs;
        config.warn_of_the_rest(!options.inventories.is_empty(), inputs);
        let limit = options.limit.as_deref().map(|text| Limit::parse(text, inputs)).transpose()?;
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
        for (name, value) in options.later_inputs() {
            inputs.remember_public(name.into(), value.as_bytes());
        }
        let extra = Arc::new(extra);
        let loader = Loader::new(&replay, extra.clone(), &folder, &[options.defaults().into()]);
        let loaded = loader.playbook(path).map_err(Error::Mistakes)?;
        options.unknown_tags(&loaded).for_each(|warning| inputs.warn(warning));
        let start =
            options.start_at_task.as_deref().map(|name| first_play_with(&loaded.plays, name));
        let (first_play, config_file) = (start.transpose()?.unwrap_or(0), config.file);
        let mut inventory = Inventory::default();
        options.inventories.iter().try_for_each(|argument| inventory.read(argument, inputs))?;
        inventory.read_variables_beside(&folder, true, inputs);
        inventory
            .check_variables(options.inventories.is_empty() || loaded.grows_inventory, inputs)?;
        Ok(Self {
            loaded,
            file_name,
            folder,
            config_file,
            first_play,
            limit,
            inventory,
            extra,
            replay,
            options,
        })
    }

    /// Takes what loading found doubtful, but not wrong.
    pub fn take_warnings(&self) -> Vec<Mistake> {
        self.replay.inputs.take_warnings()
    }
}
