//! `ansible.cfg`: hostq takes its paths, and warns of what else in it would change a play.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use configparser::ini::Ini;

use crate::Mistake;
use crate::source::{self, Inputs};

const OFF: &[&str] = &["false", "no", "off", "0"];
const ON: &[&str] = &["true", "yes", "on", "1"];
const WRITE_IT: &str = "set that keyword in the play";
const NO_WAY: &str = "to keep it, run Ansible itself over hostq, as docs/ansible.md shows";

/// Each setting that matters, with the values that are as hostq behaves, and what to do of another.
const NOT_OBEYED: &[(&str, &str, &[&str], &str)] = &[
    ("defaults", "action_plugins", &[], NO_WAY),
    ("defaults", "allow_broken_conditionals", OFF, "make each condition give true or false"),
    ("defaults", "ansible_managed", &["ansible managed"], "set the variable `ansible_managed`"),
    ("defaults", "any_errors_fatal", OFF, WRITE_IT),
    ("defaults", "error_on_missing_handler", ON, "add the handlers"),
    ("defaults", "error_on_undefined_vars", ON, "use the filter `default`"),
    ("defaults", "executable", &["/bin/sh"], "set the variable `ansible_shell_executable`"),
    ("defaults", "fact_caching", &["memory"], "gather the facts in this run"),
    ("defaults", "force_handlers", OFF, "add --force-handlers"),
    ("defaults", "gather_subset", &["all"], WRITE_IT),
    ("defaults", "gathering", &["implicit", "smart"], "set `gather_facts` in the play"),
    ("defaults", "hash_behaviour", &["replace"], "use the filter `combine`"),
    ("defaults", "inject_facts_as_vars", ON, "check that no variable is named as a fact is"),
    (
        "defaults",
        "interpreter_python",
        &["auto", "auto_silent", "auto_legacy", "auto_legacy_silent", "/usr/bin/python3"],
        "set the variable `ansible_python_interpreter`",
    ),
    ("defaults", "jinja2_extensions", &[], NO_WAY),
    ("defaults", "no_log", OFF, WRITE_IT),
    ("defaults", "playbook_vars_root", &["top"], NO_WAY),
    ("defaults", "precedence", &[], NO_WAY),
    ("defaults", "private_role_vars", OFF, "use `include_role`"),
    ("defaults", "remote_user", &[], "tasks run as the worker's user; add --become-user"),
    ("defaults", "strategy", &["linear", "mitogen_linear"], WRITE_IT),
    ("defaults", "task_timeout", &["0"], "set `timeout` in the play"),
    ("defaults", "vars_plugins", &[], NO_WAY),
    ("defaults", "vars_plugins_enabled", &["host_group_vars"], NO_WAY),
    ("defaults", "vault_identity_list", &[], "add a --vault-id for each"),
    ("diff", "always", OFF, "add --diff"),
    ("privilege_escalation", "become", OFF, "add --become"),
    ("privilege_escalation", "become_user", &["root"], "add --become-user"),
    ("tags", "run", &["all"], "add --tags"),
    ("tags", "skip", &[], "add --skip-tags"),
];

#[derive(Default)]
pub(crate) struct Config {
    pub file: Option<PathBuf>,
    settings: Ini,
}

fn find_file() -> Option<PathBuf> {
    let named = env::var_os("ANSIBLE_CONFIG").map(PathBuf::from);
    let named = named.map(|path| if path.is_dir() { path.join("ansible.cfg") } else { path });
    // Anyone could have put a file in such a folder, and its paths name programs to run.
    let is_shared = Path::new(".").metadata().is_ok_and(|it| it.permissions().mode() & 2 != 0);
    let here = (!is_shared).then(|| "ansible.cfg".into());
    let home = env::home_dir().map(|home| home.join(".ansible.cfg"));
    let places = [named, here, home, Some("/etc/ansible/ansible.cfg".into())];
    places.into_iter().flatten().find(|path| path.is_file())
}

impl Config {
    pub fn find() -> Result<Self, Mistake> {
        let Some(file) = find_file() else { return Ok(Self::default()) };
        let unreadable = |why: String| format!("cannot read {}: {why}", file.display());
        let text = hostq_shared::text::decode(&source::read_bounded(&file)?);
        let mut settings = Ini::new();
        settings.set_multiline(true);
        settings.set_inline_comment_symbols(Some(&[';']));
        settings.read(text.map_err(|why| unreadable(why.to_string()))?).map_err(unreadable)?;
        Ok(Self { file: std::path::absolute(&file).ok(), settings })
    }

    fn get(&self, section: &str, key: &str) -> Option<String> {
        self.settings.get(section, key).filter(|value| !value.is_empty())
    }

    /// The paths in `variable`, or else under `key`, or else in `default`. They have colons between.
    pub fn paths(&self, variable: &str, key: &str, default: &str) -> Vec<PathBuf> {
        let folder = self.file.as_deref().and_then(Path::parent);
        let (list, base) = match (env::var(variable), self.get("defaults", key)) {
            (Ok(list), _) => (list, None),
            (_, Some(list)) => (list, folder),
            _ => (default.into(), None),
        };
        let paths = list.split(':').map(|path| path.trim().trim_matches(['"', '\'']));
        let full = |path| base.unwrap_or(Path::new("")).join(source::expand_home(path));
        paths.filter(|path| !path.is_empty()).map(full).collect()
    }

    pub fn warn_of_the_rest(&self, has_inventory: bool, inputs: &Inputs) {
        let file = self.file.clone().unwrap_or_default();
        let warn = |key: &str, value: &str, fix: &str| {
            let problem = format!("hostq does not obey `{key} = {value}` in {}", file.display());
            inputs.warn(Mistake::new(problem).fix(fix));
        };
        for (section, key, as_hostq, fix) in NOT_OBEYED {
            let differs = |value: &String| !as_hostq.contains(&value.to_lowercase().as_str());
            let variable = match *section {
                "tags" => format!("ANSIBLE_{key}_tags"),
                "diff" => format!("ANSIBLE_diff_{key}"),
                _ => format!("ANSIBLE_{key}"),
            };
            match env::var(variable.to_uppercase()).ok().filter(|value| !value.is_empty()) {
                Some(value) if differs(&value) => {
                    inputs.warn(
                        Mistake::new(format!("hostq does not obey {}", variable.to_uppercase()))
                            .fix(*fix),
                    );
                }
                Some(_) => {}
                None => drop(
                    self.get(section, key).filter(differs).inspect(|value| warn(key, value, fix)),
                ),
            }
        }
        if let Some(list) = self.get("defaults", "inventory").filter(|_| !has_inventory) {
            let option = |path: &str| {
                let path = file.with_file_name("").join(source::expand_home(path.trim()));
                format!("-i {}", crate::words::quote(&path.to_string_lossy()))
            };
            let options = Vec::from_iter(list.split(',').map(option)).join(" ");
            warn(
                "inventory",
                &list,
                &format!("the roster is the inventory unless you add {options}"),
            );
        }
    }
}
