//! The actions that hostq knows by name: those it has built in, and those it refuses.

use crate::Mistake;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    AddHost,
    Assert,
    Assemble,
    AsyncStatus,
    Command,
    Copy,
    Debug,
    Fail,
    Fetch,
    GroupBy,
    ImportRole,
    ImportTasks,
    IncludeRole,
    IncludeTasks,
    IncludeVars,
    Meta,
    Pause,
    Ping,
    Raw,
    Reboot,
    Script,
    SetFact,
    SetStats,
    Setup,
    Shell,
    Synchronize,
    Template,
    Unarchive,
    ValidateArgumentSpec,
    WaitForConnection,
    /// A module that the host provides.
    Module(String),
    /// A module in a `library` folder.
    Library(std::path::PathBuf),
}

/// The type that a keyword or an argument must have, when it is not a template.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Flag,
    Number,
    Text,
    Any,
    OneOf(&'static [&'static str]),
}

use Shape::{Any, Flag, Number, OneOf, Text};

pub(crate) type Parameters = &'static [(&'static str, Shape)];

const BUILT_IN: [(&str, Action); 32] = [
    ("add_host", Action::AddHost),
    ("ansible.posix.synchronize", Action::Synchronize),
    ("assemble", Action::Assemble),
    ("assert", Action::Assert),
    ("async_status", Action::AsyncStatus),
    ("command", Action::Command),
    ("copy", Action::Copy),
    ("debug", Action::Debug),
    ("fail", Action::Fail),
    ("fetch", Action::Fetch),
    ("gather_facts", Action::Setup),
    ("group_by", Action::GroupBy),
    ("import_role", Action::ImportRole),
    ("import_tasks", Action::ImportTasks),
    ("include_role", Action::IncludeRole),
    ("include_tasks", Action::IncludeTasks),
    ("include_vars", Action::IncludeVars),
    ("meta", Action::Meta),
    ("pause", Action::Pause),
    ("ping", Action::Ping),
    ("raw", Action::Raw),
    ("reboot", Action::Reboot),
    ("script", Action::Script),
    ("set_fact", Action::SetFact),
    ("set_stats", Action::SetStats),
    ("setup", Action::Setup),
    ("shell", Action::Shell),
    ("synchronize", Action::Synchronize),
    ("template", Action::Template),
    ("unarchive", Action::Unarchive),
    ("validate_argument_spec", Action::ValidateArgumentSpec),
    ("wait_for_connection", Action::WaitForConnection),
];

/// Real modules that must not be taken for a misspelt built-in.
const LOOKALIKES: [&str; 4] = ["mail", "pip", "zfs", "pkg5"];

pub(crate) const METAS: &[&str] = &[
    "flush_handlers",
    "noop",
    "end_play",
    "end_host",
    "end_batch",
    "end_role",
    "clear_facts",
    "clear_host_errors",
    "reset_connection",
];

pub(crate) fn short_name(name: &str) -> &str {
    ["ansible.builtin.", "ansible.legacy."]
        .iter()
        .find_map(|p| name.strip_prefix(p))
        .unwrap_or(name)
}

impl Action {
    pub fn built_in(name: &str) -> Option<Self> {
        BUILT_IN.into_iter().find(|(known, _)| *known == short_name(name)).map(|(_, action)| action)
    }

    pub fn named(name: &str) -> Result<Self, Mistake> {
        if let Some(action) = Self::built_in(name) {
            return Ok(action);
        }
        let short = short_name(name);
        let refused = |why: &str, fix: &str| {
            Err(Mistake::new(format!("`{short}` is not supported{why}")).fix(fix))
        };
        match short {
            "include" => {
                refused(", here or in Ansible 2.19", "write `include_tasks` or `import_tasks`")
            }
            "import_playbook" => {
                refused(" among tasks", "move it to the top level, beside the plays")
            }
            _ if !name
                .split('.')
                .all(|part| crate::words::is_identifier(&part.replace('-', "_"))) =>
            {
                Err(Mistake::new(format!("`{name}` is not a module's name"))
                    .fix("name the module in plain text"))
            }
            _ => {
                let near_miss = BUILT_IN
                    .iter()
                    .find(|(known, _)| strsim::osa_distance(known, &short.to_lowercase()) <= 1);
                match near_miss.filter(|_| !LOOKALIKES.contains(&short) && !name.starts_with("ansible.legacy.")) {
                    Some((known, _)) => Err(Mistake::new(format!("there is no action `{name}`")).fix(format!(
                        "did you mean `{known}`? If the hosts have such a module, write `ansible.legacy.{short}`"
                    ))),
                    None => Ok(Self::Module(name.strip_prefix("ansible.legacy.").unwrap_or(name).into())),
                }
            }
        }
    }

    /// The action's arguments, or `None` if it accepts any argument.
    pub fn parameters(&self) -> Option<Parameters> {
        const COMMAND: Parameters = &[
            ("cmd", Text),
            ("chdir", Text),
            ("creates", Text),
            ("removes", Text),
            ("executable", Text),
            ("stdin", Any),
            ("stdin_add_newline", Flag),
            ("strip_empty_ends", Flag),
            ("argv", Any),
            ("expand_argument_vars", Flag),
        ];
        const ROLE: Parameters = &[
            ("name", Text),
            ("role", Text),
            ("tasks_from", Text),
            ("vars_from", Text),
            ("defaults_from", Text),
            ("handlers_from", Text),
            ("allow_duplicates", Flag),
            ("public", Flag),
            ("rolespec_validate", Flag),
            ("apply", Any),
        ];
        Some(match self {
            Self::Command => COMMAND,
            Self::Shell => &COMMAND[..9],
            Self::Script => &COMMAND[..5],
            Self::Raw => &[("cmd", Text), ("executable", Text)],
            Self::Assert => &[
                ("that", Any),
                ("fail_msg", Any),
                ("msg", Any),
                ("success_msg", Any),
                ("quiet", Flag),
            ],
            Self::AsyncStatus => &[("jid", Text), ("mode", OneOf(&["status", "cleanup"]))],
            Self::Debug => &[("msg", Any), ("var", Text), ("verbosity", Number)],
            Self::Fail => &[("msg", Any)],
            Self::GroupBy => &[("key", Text), ("parents", Any)],
            Self::ImportRole => &ROLE[..9],
            Self::IncludeRole => ROLE,
            Self::SetStats => &[("data", Any), ("per_host", Flag), ("aggregate", Flag)],
            Self::ValidateArgumentSpec => &[
                ("argument_spec", Any),
                ("provided_arguments", Any),
                ("validate_args_context", Any),
            ],
            Self::Assemble
            | Self::Copy
            | Self::Fetch
            | Self::Synchronize
            | Self::Template
            | Self::Unarchive => return crate::files::parameters(self),
            Self::ImportTasks => &[("file", Text)],
            Self::IncludeTasks => &[("file", Text), ("apply", Any)],
            Self::IncludeVars => &[
                ("file", Text),
                ("name", Text),
                ("dir", Text),
                ("depth", Number),
                ("files_matching", Text),
                ("ignore_files", Any),
                ("extensions", Any),
                ("ignore_unknown_extensions", Flag),
            ],
            Self::Meta => &[("free_form", OneOf(METAS))],
            Self::Pause => {
                &[("seconds", Number), ("minutes", Number), ("prompt", Text), ("echo", Flag)]
            }
            Self::Ping => &[("data", Any)],
            Self::Reboot => &[
                ("reboot_timeout", Number),
                ("pre_reboot_delay", Number),
                ("post_reboot_delay", Number),
                ("test_command", Text),
                ("msg", Text),
                ("connect_timeout", Number),
            ],
            Self::Setup => &[
                ("filter", Any),
                ("gather_subset", Any),
                ("gather_timeout", Number),
                ("fact_path", Text),
            ],
            Self::WaitForConnection => &[
                ("timeout", Number),
                ("delay", Number),
                ("sleep", Number),
                ("connect_timeout", Number),
            ],
            Self::AddHost | Self::SetFact | Self::Module(_) | Self::Library(_) => return None,
        })
    }

    pub fn is_include(&self) -> bool {
        matches!(self, Self::IncludeTasks | Self::IncludeRole)
    }

    /// The argument that free text after the action's name stands for.
    pub fn free_form(&self) -> Option<&'static str> {
        match self {
            Self::Command | Self::Shell | Self::Script | Self::Raw => Some("cmd"),
            Self::ImportTasks | Self::IncludeTasks | Self::IncludeVars => Some("file"),
            Self::Meta => Some("free_form"),
            _ => None,
        }
    }

    /// Checks that the arguments, taken together, make sense.
    pub fn check_names(&self, written: &str, has: impl Fn(&str) -> bool) -> Result<(), Mistake> {
        let (choices, required): (&[&str], bool) = match self {
            Self::Command | Self::Shell => (&["cmd", "argv"], true),
            Self::Script | Self::Raw => (&["cmd"], true),
            Self::Assert => (&["that"], true),
            Self::AsyncStatus => (&["jid"], true),
            Self::GroupBy => (&["key"], true),
            Self::AddHost => (&["name", "hostname", "host"], true),
            Self::ImportTasks | Self::IncludeTasks => (&["file"], true),
            Self::IncludeVars => (&["file", "dir"], true),
            Self::ImportRole | Self::IncludeRole => (&["name", "role"], true),
            Self::SetStats => (&["data"], true),
            Self::Meta => (&["free_form"], true),
            Self::Debug => (&["msg", "var"], false),
            Self::Pause => (&["seconds", "minutes"], false),
            _ => (&[], false),
        };
        let listed = choices.join("` or `");
        match choices.iter().filter(|name| has(name)).count() {
            0 if required => Err(Mistake::new(format!("`{written}` needs `{listed}`"))
                .fix(format!("add it, indented under `{written}:`"))),
            0 | 1 => Ok(()),
            _ => {
                Err(Mistake::new(format!("`{written}` takes `{listed}`, not both"))
                    .fix("remove one"))
            }
        }
    }
}

impl Shape {
    pub fn check(self, name: &str, value: &minijinja::Value) -> Result<(), Mistake> {
        use crate::template::value::{boolean, is_list, is_map, number};
        let (fits, wanted) = match self {
            Flag => (boolean(value).is_some(), "true or false".into()),
            Number => (
                number(value).is_some_and(|n| (0.0..=1e9).contains(&n)),
                "a number, 0 or more".into(),
            ),
            Text => (!is_list(value) && !is_map(value), "text".into()),
            Any => (true, String::new()),
            OneOf(words) => (
                words.contains(&value.to_string().as_str()),
                format!("one of {}", words.join(", ")),
            ),
        };
        if fits || value.is_none() {
            return Ok(());
        }
        // Only `meta` has this argument, and nobody writes its name.
        let name = if name == "free_form" { "meta" } else { name };
        let mistake =
            Mistake::new(format!("`{name}` cannot be `{value}`")).fix(format!("make it {wanted}"));
        Err(match self {
            OneOf(words) => mistake.suggest(&value.to_string(), words.iter().copied()),
            Text if is_map(value) => mistake.fix("put quotes around text that contains `: `"),
            _ => mistake,
        })
    }
}
