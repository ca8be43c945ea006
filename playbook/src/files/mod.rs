//! The actions that move files: what each sends, and what it makes of the host's answer.

mod parameters;
mod sent;
mod source;
mod synchronize;

use std::path::{Component, Path, PathBuf};

use hostq_producer::{Placement, Source};
use serde_json::{Value as Json, json};

pub(crate) use self::{parameters::of as parameters, sent::Sent, source::decrypted};
use crate::Mistake;
use crate::action::Action;
use crate::payload::{Args, Program};
use crate::template::{Scope, value::to_json};

/// What only the host's Ansible can set.
const LEFT_TO_ANSIBLE: [&str; 6] = ["attributes", "attr", "selevel", "serole", "setype", "seuser"];

/// What a file action does on one host.
pub(crate) enum Transfer {
    Send(Box<Sending>),
    Fetch(Program, Fetching),
}

pub(crate) struct Sending {
    pub source: Source,
    pub to: Placement,
    pub sent: Sent,
    pub then: Option<Afterwards>,
}

/// A module of the host's Ansible that runs once the file is there.
#[derive(Clone)]
pub(crate) enum Afterwards {
    /// `file`, with these arguments.
    Attributes(Json),
    /// `unarchive`, with these arguments. The archive is then removed.
    Unpack(Json),
}

#[derive(Clone)]
pub(crate) struct Fetching {
    pub src: String,
    pub dest: PathBuf,
    pub fail_on_missing: bool,
}

/// Whether the action takes its source from the host, and so is a module like any other.
pub(crate) fn is_remote(action: &Action, args: &Args) -> bool {
    match action {
        Action::Copy => args.get("content").is_none() && args.flag("remote_src", false),
        Action::Unarchive => args.flag("remote_src", !args.flag("copy", true)),
        Action::Assemble => args.flag("remote_src", true),
        _ => false,
    }
}

/// `scope` renders a template's content. `checks` and `diffs` are the task's check mode and diff mode.
pub(crate) fn transfer(
    action: &Action,
    args: &Args,
    scope: &Scope,
    host: &str,
    (checks, diffs): (bool, bool),
) -> Result<Transfer, Mistake> {
    let dest = args
        .text("dest")
        .filter(|dest| !dest.is_empty())
        .ok_or_else(|| "dest is required".to_owned())?;
    let only = |wanted: &dyn Fn(&str) -> bool| {
        let kept = args.0.iter().filter(|(name, value)| wanted(name) && !value.is_none());
        kept.map(|(name, value)| (name.clone(), to_json(value))).collect::<Json>()
    };
    let mut to = Placement::at(dest);
    let (source, sent) = match action {
        Action::Fetch => return fetch(args, scope, host),
        Action::Synchronize => synchronize::source(args, scope, &mut to)?,
        _ => source::read(action, args, scope)?,
    };
    if *action == Action::Unarchive {
        let mut unpack = only(&|name| !["decrypt", "copy"].contains(&name));
        unpack["remote_src"] = true.into();
        to.temporary = true;
        return Ok(Transfer::Send(
            Sending { source, to, sent, then: Some(Afterwards::Unpack(unpack)) }.into(),
        ));
    } else if *action != Action::Synchronize {
        // YAML reads 0644 as a number.
        let mode = |name| {
            args.get(name).map(|mode| match mode.as_i64().filter(|_| mode.is_integer()) {
                Some(bits) => format!("{bits:04o}"),
                None => mode.to_string(),
            })
        };
        (to.mode, to.directory_mode) = (mode("mode"), mode("directory_mode"));
        if to.mode.as_deref() == Some(Placement::PRESERVE) {
            to.mode = sent.mode().or(to.mode);
        }
        (to.owner, to.group, to.validate) =
            (args.text("owner"), args.text("group"), args.text("validate"));
        (to.force, to.follow, to.backup) =
            (args.flag("force", true), args.flag("follow", false), args.flag("backup", false));
    }
    (to.check, to.diff) = (checks, diffs);
    let attributes = Some(only(&|name| LEFT_TO_ANSIBLE.contains(&name)))
        .filter(|it| *it != json!({}) && !checks);
    Ok(Transfer::Send(
        Sending { source, to, sent, then: attributes.map(Afterwards::Attributes) }.into(),
    ))
}

fn fetch(args: &Args, scope: &Scope, host: &str) -> Result<Transfer, Mistake> {
    let src = args.text("src").ok_or_else(|| "src and dest are required".to_owned())?;
    let written = args.text("dest").unwrap_or_default();
    let (mut dest, name) = (
        scope.origin.playbook_folder().join(crate::source::expand_home(&written)),
        Path::new(&src),
    );
    if !args.flag("flat", false) {
        // The name may be one that a host has given, as from `find`.
        if [name, Path::new(host)]
            .iter()
            .any(|path| path.components().any(|part| part == Component::ParentDir))
        {
            return Err(Mistake::new(format!(
                "Detected directory traversal: {src} would leave {written}"
            )));
        }
        dest = dest.join(host.trim_start_matches('/')).join(name.strip_prefix("/").unwrap_or(name));
    } else if written.ends_with('/') {
        dest.push(name.file_name().ok_or_else(|| format!("{src} does not name a file"))?);
    }
    if dest.is_dir() {
        return Err(Mistake::new(
            "dest is an existing directory, use a trailing slash if you want to fetch src into that directory",
        ));
    }
    let fail_on_missing = args.flag("fail_on_missing", true);
    Ok(Transfer::Fetch(Program::Fetch(src.clone()), Fetching { src, dest, fail_on_missing }))
}
