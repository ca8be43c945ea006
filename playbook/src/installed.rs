//! Finds roles, playbooks and modules on the submitter, where Ansible would.

use std::path::{Component, Path, PathBuf};

use crate::Mistake;
use crate::config::Config;
use crate::source::{self, entries, entries_named};

#[derive(Default)]
pub(crate) struct Installed {
    roles: Vec<PathBuf>,
    collections: Vec<PathBuf>,
    library: Vec<PathBuf>,
    pub module_utils: Vec<PathBuf>,
    /// Ansible's own Python package.
    ansible: Option<PathBuf>,
}

pub(crate) struct FoundRole {
    pub name: String,
    pub collection: Option<String>,
    pub path: PathBuf,
}

pub(crate) enum FoundModule {
    /// In a `library` folder, and so sent with each task.
    Library(PathBuf),
    /// In a collection that the keyword `collections` lists, under this full name.
    Listed(String),
    /// It is left to the host, which probably has it.
    Plausible,
    /// It is left to the host, though it seems not to exist there, for this reason.
    Doubtful(Mistake),
}

fn ansible_playbook() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .find_map(|folder| folder.join("ansible-playbook").canonicalize().ok())
}

/// The variable `ansible_playbook_python`: the Python beside Ansible's programs, or else the system's.
pub(crate) fn python() -> String {
    let beside = ansible_playbook().map(|program| program.with_file_name("python3"));
    beside
        .filter(|python| python.exists())
        .map_or("/usr/bin/python3".into(), |it| it.display().to_string())
}

/// The folder of Python packages that belongs with the `ansible-playbook` on `PATH`.
fn site_packages() -> Option<PathBuf> {
    let program = ansible_playbook()?;
    let pythons =
        entries_named(&program.parent()?.with_file_name("lib"), |it| it.starts_with("python3"));
    let mut folders =
        pythons.iter().flat_map(|it| [it.join("site-packages"), it.join("dist-packages")]);
    folders.find(|folder| folder.join("ansible/modules").is_dir())
}

/// `ns.collection.rest` as the collection and the rest.
fn split_collection(name: &str) -> Option<(&str, &str)> {
    let (at, _) = name.match_indices('.').nth(1).filter(|_| !name.contains('/'))?;
    Some((&name[..at], &name[at + 1..]))
}

/// The path with each `..` resolved by name, if a folder that it passes through does not exist.
fn without_parents(path: &Path) -> PathBuf {
    let step = |mut so_far: PathBuf, part| {
        if part != Component::ParentDir || so_far.exists() || !so_far.pop() {
            so_far.push(part);
        }
        so_far
    };
    path.components().fold(PathBuf::new(), step)
}

/// A YAML file whose extension may be left out.
pub(crate) fn with_any_extension(path: &Path) -> impl Iterator<Item = PathBuf> {
    let extended = |extension| PathBuf::from(format!("{}{extension}", path.display()));
    [".yml", ".yaml", ".json", ""].map(extended).into_iter().filter(|path| path.exists())
}

impl Installed {
    pub fn new(config: &Config) -> Self {
        let shared = |what| format!("~/.ansible/{what}:/usr/share/ansible/{what}");
        let (roles, site) = (shared("roles") + ":/etc/ansible/roles", site_packages());
        let mut collections =
            config.paths("ANSIBLE_COLLECTIONS_PATH", "collections_path", &shared("collections"));
        collections.extend(site.clone());
        Self {
            roles: config.paths("ANSIBLE_ROLES_PATH", "roles_path", &roles),
            collections,
            library: config.paths("ANSIBLE_LIBRARY", "library", &shared("plugins/modules")),
            module_utils: config.paths(
                "ANSIBLE_MODULE_UTILS",
                "module_utils",
                &shared("plugins/module_utils"),
            ),
            ansible: site.map(|site| site.join("ansible")),
        }
    }

    /// Has collections beside a playbook come first.
    pub fn add_playbook_folder(&mut self, folder: &Path) {
        self.collections.insert(0, folder.join("collections"));
    }

    fn collection(&self, name: &str) -> Option<PathBuf> {
        let under = |root: &PathBuf| {
            let tree =
                if root.ends_with("ansible_collections") { "" } else { "ansible_collections" };
            root.join(tree).join(name.replace('.', "/"))
        };
        self.collections.iter().map(under).find(|folder| folder.is_dir())
    }

    /// A playbook that is named `ns.collection.name`.
    pub fn playbook(&self, name: &str) -> Option<PathBuf> {
        let (collection, name) = split_collection(name)?;
        let folder = self.collection(collection)?.join("playbooks");
        let mut spellings = [name.into(), name.replace('.', "/")].into_iter();
        spellings.find_map(|name| with_any_extension(&folder.join(name)).find(|it| it.is_file()))
    }

    /// `listed` are the collections to try first, and `beside` is the folder of a role that depends on it.
    pub fn role(
        &self,
        name: &str,
        listed: &[String],
        playbook: &Path,
        beside: Option<&Path>,
    ) -> Result<FoundRole, Mistake> {
        let listed = listed.iter().map(|collection| (collection.as_str(), name));
        for (collection, name) in split_collection(name).into_iter().chain(listed) {
            let path =
                self.collection(collection).map(|it| it.join("roles").join(name.replace('.', "/")));
            if let Some(path) = path.filter(|path| path.is_dir() && !name.contains('/')) {
                return Ok(FoundRole {
                    name: name.into(),
                    collection: Some(collection.into()),
                    path,
                });
            }
        }
        let mut folders = vec![playbook.join("roles")];
        folders.extend(self.roles.iter().cloned().chain(beside.map(Into::into)));
        folders.extend([playbook.into(), PathBuf::new()]);
        let mut paths =
            folders.iter().map(|folder| without_parents(&folder.join(source::expand_home(name))));
        if let Some(path) = paths.find(|path| path.is_dir() && !name.is_empty()) {
            let path = path.canonicalize().unwrap_or(path);
            let name =
                if name.starts_with('/') { name.rsplit('/').next().unwrap_or(name) } else { name };
            return Ok(FoundRole { name: name.into(), collection: None, path });
        }
        let searched = &folders[..folders.len() - 2];
        let known = Vec::from_iter(searched.iter().flat_map(|folder| entries(folder)));
        let searched = Vec::from_iter(searched.iter().map(|folder| folder.display().to_string()));
        Err(Mistake::new(format!("there is no role `{name}` in {}", searched.join(", ")))
            .fix("install it with ansible-galaxy, or set `roles_path` in ansible.cfg")
            .suggest(name, known.iter().filter_map(|path| path.file_name()?.to_str())))
    }

    /// `folders` are those of the playbooks and roles, which may have a `library`.
    pub fn module(&self, name: &str, listed: &[String], folders: &[PathBuf]) -> FoundModule {
        let file_in = |collection, name: &str| {
            let file = format!("plugins/modules/{}.py", name.replace('.', "/"));
            Some(self.collection(collection)?.join(file)).filter(|file| file.exists())
        };
        let (collection, short) = split_collection(name).unwrap_or(("ansible.legacy", name));
        if let Some(collection) =
            listed.iter().find(|it| name == short && file_in(it, name).is_some())
        {
            return FoundModule::Listed(format!("{collection}.{name}"));
        }
        let is_named = |file: &str| {
            file.split('.').next() == Some(short)
                && !file.ends_with(".yml")
                && !file.ends_with(".md")
        };
        let first_in =
            |folder: PathBuf| entries_named(&folder, is_named).into_iter().find(|it| it.is_file());
        if collection == "ansible.legacy" {
            if folders.iter().any(|folder| first_in(folder.join("action_plugins")).is_some()) {
                let problem = format!("`{name}` has an action plugin, which hostq does not run");
                return FoundModule::Doubtful(
                    Mistake::new(problem)
                        .fix("run Ansible itself over hostq, as docs/ansible.md shows"),
                );
            }
            let libraries = folders.iter().rev().map(|folder| folder.join("library"));
            if let Some(file) = libraries.chain(self.library.iter().cloned()).find_map(first_in) {
                return FoundModule::Library(file);
            }
        }
        let places = match collection {
            "ansible.legacy" | "ansible.builtin" => self
                .ansible
                .as_ref()
                .map(|it| (it.join("modules"), it.join("config/ansible_builtin_runtime.yml"))),
            _ => self
                .collection(collection)
                .map(|it| (it.join("plugins/modules"), it.join("meta/runtime.yml"))),
        };
        let Some((modules, redirects)) = places.filter(|_| listed.is_empty() || name != short)
        else {
            return FoundModule::Plausible;
        };
        let is_redirected = || {
            let key = format!("{short}:");
            std::fs::read_to_string(redirects)
                .is_ok_and(|it| it.lines().any(|line| line.trim() == key))
        };
        if name.starts_with("ansible.legacy.")
            || short.contains('.')
            || first_in(modules.clone()).is_some()
            || is_redirected()
        {
            return FoundModule::Plausible;
        }
        let known = entries(&modules);
        FoundModule::Doubtful(
            Mistake::new(format!("the Ansible on this machine has no module `{name}`"))
                .fix(format!("if the hosts have one, write `ansible.legacy.{short}`"))
                .suggest(short, known.iter().filter_map(|path| path.file_stem()?.to_str())),
        )
    }
}
