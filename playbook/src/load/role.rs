//! Reads a role: its variables, its dependencies, its tasks and its handlers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::Value;

use super::keywords::{self, ON_BLOCKS};
use super::{Loader, lint, variables};
use crate::Mistake;
use crate::action::Action;
use crate::installed::{FoundRole, with_any_extension};
use crate::model::{Block, Call, Keywords, Step, Steps, Task};
use crate::node::{Kind, Node};
use crate::payload::Args;
use crate::place::Place;
use crate::role::{Exports, Role, role_of};
use crate::template::{Var, Vars, finals, merged};

/// A role's files, before it is known which roles lead to it.
struct Definition {
    found: FoundRole,
    at: Place,
    keywords: Keywords,
    params: Vars,
    defaults: Vars,
    vars: Vars,
    meta: Node,
    dependencies: Vec<Definition>,
    /// The arguments of an `include_role` or `import_role`.
    args: Args,
    identity: String,
    may_repeat: bool,
}

impl Definition {
    fn name(&self) -> String {
        let FoundRole { name, collection, .. } = &self.found;
        collection.as_ref().map_or(name.clone(), |collection| format!("{collection}.{name}"))
    }

    fn collections(&self) -> Vec<String> {
        let listed = self.meta.get("collections").into_iter().flat_map(Node::one_or_many);
        self.found.collection.iter().cloned().chain(listed.map(Node::name)).collect()
    }

    /// Every role that it depends on, in the order in which they run.
    fn all_dependencies(&self) -> Vec<&Self> {
        let with_own = |role| Self::all_dependencies(role).into_iter().chain([role]);
        self.dependencies.iter().flat_map(with_own).collect()
    }
}

/// `main`, or the file that an argument such as `tasks_from` names, in one of a role's folders.
fn file_in(role: &Path, folder: &str, args: &Args) -> Result<Option<PathBuf>, Mistake> {
    let (name, base) = (args.text(&format!("{folder}_from")), role.join(folder));
    let may_be_folder = matches!(folder, "vars" | "defaults");
    let path = base.join(name.as_deref().unwrap_or("main"));
    let found = with_any_extension(&path).find(|path| may_be_folder || path.is_file());
    match name {
        Some(name) if found.is_none() && base.is_dir() => {
            Err(Mistake::new(format!("there is no {name} in {}", base.display())))
        }
        Some(name) if name.starts_with('/') || name.split('/').any(|part| part == "..") => {
            Err(Mistake::new(format!("{name} is not inside {}", base.display())))
        }
        _ => Ok(found),
    }
}

impl Loader {
    /// The step for an entry of a play's `roles`.
    pub(super) fn listed_role(&mut self, entry: &Node) -> Result<Step, Mistake> {
        let definition =
            self.define(entry, Args::default(), &self.collections(), &mut Vec::new())?;
        self.use_role(definition, true)
    }

    /// The step for an `import_role` or `include_role` whose arguments have been rendered.
    pub(super) fn called_role(&mut self, task: &Task, args: Args) -> Result<Step, Mistake> {
        let name = args.text("name").or(args.text("role")).unwrap_or_default();
        let is_public = args.flag("public", task.call.action == Action::ImportRole);
        let (entry, may_repeat) =
            (Node::fixed(name, &task.at), args.flag("allow_duplicates", true));
        let mut definition = self.define(&entry, args, &self.collections(), &mut Vec::new())?;
        let files = Vec::from_iter(definition.args.0.iter().filter(|arg| arg.0.ends_with("_from")));
        let identity =
            format!("{:?}", (&definition.found.path, files, as_text(&task.keywords.vars)));
        (definition.identity, definition.may_repeat) = (identity, may_repeat);
        self.use_role(definition, is_public)
    }

    /// `chain` has the roles whose dependency this is.
    fn define(
        &mut self,
        entry: &Node,
        args: Args,
        collections: &[String],
        chain: &mut Vec<PathBuf>,
    ) -> Result<Definition, Mistake> {
        let (name, keywords, params) = self.read_entry(entry)?;
        let name_text = self.render_now(name)?.to_string();
        let beside = chain.last().and_then(|role| role.parent());
        let found =
            self.replay.inputs.installed.role(&name_text, collections, &self.folder, beside);
        let found = found.map_err(|mistake| mistake.at(&name.at))?;
        if chain.contains(&found.path) {
            return Err(lint::cycle(&found.path).at(&name.at).fix("remove this dependency"));
        }
        self.count_file(chain.len()).map_err(|mistake| mistake.at(&name.at))?;
        self.replay.inputs.add_plugin_folder(&found.path, false);
        let read_variables = |folder| {
            let files = file_in(&found.path, folder, &args).map_err(|m| m.at(&name.at))?;
            let files = files.into_iter().flat_map(|path| variables::files_at(&path));
            let each = files.map(|file| variables::from_lenient_file(&file, &self.replay.inputs));
            Ok::<_, Mistake>(merged(&each.collect::<Result<Vec<_>, _>>()?))
        };
        let (defaults, vars) = (read_variables("defaults")?, read_variables("vars")?);
        let meta = self.meta_file(&found.path, "main")?.unwrap_or(Node::fixed((), &name.at));
        meta.map("a role's meta/main.yml")?;
        let may_repeat = meta.get("allow_duplicates").is_some_and(|flag| flag.literal().is_true());
        let [when, tags] =
            [&keywords.when, &keywords.tags].map(|it| Vec::from_iter(it.iter().map(Node::name)));
        let identity =
            (&found.name, &found.path, when, tags, as_text(&params), as_text(&keywords.vars));
        let identity = format!("{identity:?}");
        let (at, dependencies) = (name.at.clone(), Vec::new());
        let mut role = Definition {
            found,
            at,
            keywords,
            params,
            defaults,
            vars,
            meta,
            dependencies,
            args,
            identity,
            may_repeat,
        };
        chain.push(role.found.path.clone());
        let listed =
            role.meta.get("dependencies").map_or(Ok(&[][..]), |it| it.list("`dependencies`"))?;
        for entry in listed {
            let dependency = self.define(entry, Args::default(), &role.collections(), chain)?;
            role.dependencies.push(dependency);
        }
        chain.pop();
        Ok(role)
    }

    /// The name, keywords and parameters of a role in `roles` or `dependencies`.
    fn read_entry<'a>(&self, entry: &'a Node) -> Result<(&'a Node, Keywords, Vars), Mistake> {
        let Kind::Map(entries) = &entry.kind else {
            return Ok((entry, Keywords::default(), Vars::new()));
        };
        let name = ["role", "name", "src"].iter().find_map(|key| entry.get(key));
        let name =
            name.ok_or_else(|| entry.at.mistake("this names no role").fix("add `role: NAME`"))?;
        let is_name = |key: &str| key == "role" || key == "name";
        let (settings, params): (Vec<_>, Vec<_>) = entries
            .iter()
            .filter(|(key, _)| !is_name(&key.name()))
            .cloned()
            .partition(|(key, _)| keywords::is_role_keyword(&key.name()));
        let [settings, params] = [settings, params]
            .map(|part| Node { kind: Kind::Map(part.into()), at: entry.at.clone() });
        let inputs = &self.replay.inputs;
        let keywords = keywords::read(&settings, "a role", ON_BLOCKS, &["when"], inputs)?;
        Ok((
            name,
            Arc::into_inner(keywords).unwrap_or_default(),
            variables::from_map(&params, inputs)?,
        ))
    }

    fn meta_file(&mut self, role: &Path, name: &str) -> Result<Option<Node>, Mistake> {
        let file = with_any_extension(&role.join("meta").join(name)).find(|file| file.is_file());
        file.map(|file| self.open(&file, |_, root| Ok(root.clone()))).transpose()
    }

    fn use_role(&mut self, role: Definition, is_public: bool) -> Result<Step, Mistake> {
        let dependencies = role.all_dependencies();
        let exported = |part: fn(&Definition) -> &Vars| {
            merged(dependencies.iter().copied().chain([&role]).filter(|_| is_public).map(part))
                .into()
        };
        self.exports.extend(&Exports {
            defaults: exported(|role| &role.defaults),
            vars: exported(|role| &role.vars),
            names: vec![role.name()],
            dependency_names: dependencies.iter().map(|role| role.name()).collect(),
        });
        self.uncacheable += 1;
        // A handler that includes a role has tasks in it, not handlers.
        let was_in_handlers = std::mem::take(&mut self.in_handlers);
        let step = self.role_steps(role);
        self.in_handlers = was_in_handlers;
        step
    }

    fn role_steps(&mut self, mut definition: Definition) -> Result<Step, Mistake> {
        let role = Arc::new(role_in(&definition, role_of(&self.levels).map(|parent| &**parent)));
        let keywords = std::mem::take(&mut definition.keywords);
        let keywords =
            Arc::new(Keywords { vars: Arc::default(), role: Some(role.clone()), ..keywords });
        let body = self.within(keywords.clone(), |loader| {
            let dependencies = std::mem::take(&mut definition.dependencies).into_iter();
            let mut body =
                dependencies.map(|it| loader.role_steps(it)).collect::<Result<Vec<_>, _>>()?;
            let Definition { found, args, at, .. } = &definition;
            let mut own = Vec::from_iter(loader.validation(&definition)?);
            if let Some(file) = file_in(&found.path, "tasks", args).map_err(|m| m.at(at))? {
                own.extend_from_slice(&loader.task_file(&file).map_err(|m| m.at(at))?);
            }
            if let Some(file) = file_in(&found.path, "handlers", args).map_err(|m| m.at(at))? {
                loader.add_handlers(|loader| loader.task_file(&file))?;
            }
            body.push(Step::Role(role, own.into()));
            Ok::<_, Mistake>(body)
        })?;
        Ok(Step::Block(Block::of(keywords, Steps::from(body))))
    }

    /// The task that checks a role's arguments, if it has a spec for them.
    fn validation(&mut self, role: &Definition) -> Result<Option<Step>, Mistake> {
        let (file, entry) =
            (self.meta_file(&role.found.path, "argument_specs")?, role.args.text("tasks_from"));
        let (specs, entry) =
            (file.as_ref().unwrap_or(&role.meta), entry.as_deref().unwrap_or("main"));
        let spec = specs.get("argument_specs").and_then(|specs| specs.get(entry));
        let Some(spec) =
            spec.filter(|it| it.literal().is_true() && role.args.flag("rolespec_validate", true))
        else {
            return Ok(None);
        };
        let at = &spec.at;
        let options = spec.get("options").map_or(Value::from(()), Node::literal);
        let context = Value::from_pairs([
            ("type", "role"),
            ("name", &role.found.name),
            ("argument_spec_name", entry),
            ("path", &role.found.path.to_string_lossy()),
        ]);
        let args = BTreeMap::from([
            ("validate_args_context".into(), Node::fixed(context, at)),
            ("argument_spec".into(), Node::fixed(options, at)),
            ("provided_arguments".into(), variables::as_map(role.params.clone(), at)),
        ]);
        let call =
            Call { args, ..Call::of(Action::ValidateArgumentSpec, "validate_argument_spec") };
        let about = spec.get("short_description").map(|text| format!(" - {}", text.name()));
        let name =
            format!("Validating arguments against arg spec '{entry}'{}", about.unwrap_or_default());
        let (name, keywords) = (Some(Node::fixed(name, at)), Keywords::always(at).into());
        Ok(Some(Step::Task(Task { name, keywords, ..Task::new(call, at.clone()) }.into())))
    }
}

fn as_text(vars: &Vars) -> Vec<(&String, String)> {
    let text = |var: &Var| {
        if let Var::Written(node) = var { format!("{:?}", node.literal()) } else { String::new() }
    };
    vars.iter().map(|(name, var)| (name, text(var))).collect()
}

/// Ranks a role's variables as Ansible does.
fn role_in(role: &Definition, parent: Option<&Role>) -> Role {
    let none = Role::default();
    let (Role { inherited: [defaults, vars], .. }, dependencies) =
        (parent.unwrap_or(&none), role.all_dependencies());
    let (own_vars, path) = (&*role.keywords.vars, role.found.path.as_path());
    let ancestors = parent.map_or(&[][..], |parent| &parent.folders);
    let parents = Vec::from_iter(
        parent.into_iter().flat_map(|it| [&it.name].into_iter().chain(&it.parents)).cloned(),
    );
    let mut magic = finals([
        ("role_name", role.found.name.as_str().into()),
        ("ansible_role_name", role.name().into()),
        ("role_path", path.display().to_string().into()),
        ("ansible_collection_name", role.found.collection.clone().into()),
    ]);
    if parent.is_some() && !role.args.0.is_empty() {
        let paths = ancestors.iter().map(|path| path.display().to_string()).collect();
        magic.extend(finals([
            ("ansible_parent_role_names", parents.clone().into()),
            ("ansible_parent_role_paths", paths),
        ]));
    }
    Role {
        name: role.name(),
        short_name: role.found.name.clone(),
        folders: [&[path.into()], ancestors].concat(),
        parents,
        collections: role.collections(),
        identity: role.identity.clone(),
        may_repeat: role.may_repeat,
        defaults: merged(
            dependencies.iter().map(|it| &it.defaults).chain([defaults, &role.defaults]),
        )
        .into(),
        vars: merged(
            [vars]
                .into_iter()
                .chain(dependencies.iter().map(|it| &it.vars))
                .chain([&role.vars, own_vars]),
        )
        .into(),
        params: merged([&*parent.unwrap_or(&none).params, &role.params, &magic]).into(),
        inherited: [merged([defaults, &role.defaults]), merged([vars, own_vars, &role.vars])],
    }
}
