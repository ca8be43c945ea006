//! Finds or makes the content of `copy`, `template`, `assemble` and `unarchive`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hostq_producer::Source;

use super::Sent;
use crate::action::Action;
use crate::node::Node;
use crate::payload::Args;
use crate::place::{self, Place};
use crate::source::{self, entries_named};
use crate::template::value::{is_list, is_map};
use crate::template::{Scope, compile_regex, finals};
use crate::{Mistake, vault, words};

/// Stops the search in a cycle of symbolic links.
const DEEPEST_FOLDERS: usize = 16;
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) fn find(args: &Args, subfolder: &str, scope: &Scope) -> Result<PathBuf, Mistake> {
    let name = args.text("src").filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| "src (or content) is required".to_owned())?;
    source::find(&name, subfolder, &scope.origin.search_path())
}

pub(super) fn read(action: &Action, args: &Args, scope: &Scope) -> Result<(Source, Sent), Mistake> {
    let in_memory = |path: Option<PathBuf>, bytes: Vec<u8>| {
        let (name, bytes) = (
            path.as_deref().and_then(Path::file_name).unwrap_or_default(),
            Arc::<[u8]>::from(bytes),
        );
        (
            Source::named_bytes(name.to_string_lossy(), bytes.clone()),
            Sent { path, bytes: Some(bytes) },
        )
    };
    let (source, sent) = match (action, args.get("content")) {
        (_, Some(_)) if args.text("src").is_some_and(|src| !src.is_empty()) => {
            return Err(Mistake::new("src and content are mutually exclusive"));
        }
        (_, Some(content)) if is_list(content) || is_map(content) => {
            let at = Place::line_of(&place::Source::inline("content", ""), 1);
            let scope = scope.with(finals([("content", content.clone())]).into());
            in_memory(
                None,
                scope.render(&Node::new_text("{{ content | to_json }}", &at))?.to_string().into(),
            )
        }
        (_, Some(content)) => in_memory(
            None,
            content.as_bytes().map_or_else(|| content.to_string().into(), Vec::from),
        ),
        (Action::Template, None) => {
            let path = find(args, "templates", scope)?;
            let text = scope.render_file(&path, &args.0)?;
            in_memory(Some(path), encoded(text, args.text("output_encoding"))?)
        }
        (Action::Assemble, None) => {
            in_memory(None, assembled(&find(args, "files", scope)?, args, scope)?)
        }
        (_, None) => {
            let (path, decrypts) = (find(args, "files", scope)?, args.flag("decrypt", true));
            match first_vault_at(&path, DEEPEST_FOLDERS).filter(|_| decrypts) {
                Some(vault) if vault == path => {
                    in_memory(Some(path.clone()), plain_bytes(&path, true, scope)?)
                }
                Some(vault) => {
                    let problem =
                        format!("{} is a vault, inside a folder that is copied", vault.display());
                    return Err(Mistake::new(problem)
                        .fix("copy it in a task of its own, or set `decrypt: false`"));
                }
                None => {
                    let source = Source::path(path.to_string_lossy())
                        .follow_links(args.flag("local_follow", true));
                    (source, Sent { path: Some(path), bytes: None })
                }
            }
        }
    };
    match args.text("checksum").filter(|wanted| !wanted.is_empty()) {
        Some(wanted) if sent.checksums().is_none_or(|[sha1, _]| sha1 != wanted) => {
            Err(Mistake::new("Copied file does not match the expected checksum. Transfer failed."))
        }
        _ => Ok((source, sent)),
    }
}

fn first_vault_at(path: &Path, depth: usize) -> Option<PathBuf> {
    match path.is_dir() {
        true => entries_named(path, |_| depth > 0)
            .iter()
            .find_map(|entry| first_vault_at(entry, depth - 1)),
        false => {
            let is_vault =
                |mark| source::starts_with(path, &[mark, vault::HEADER.as_bytes()].concat());
            (path.is_file() && (is_vault(b"") || is_vault(BOM))).then(|| path.into())
        }
    }
}

fn plain_bytes(path: &Path, decrypts: bool, scope: &Scope) -> Result<Vec<u8>, Mistake> {
    let bytes = source::read_bounded(path)?;
    if decrypts { decrypted(path, bytes, scope) } else { Ok(bytes) }
}

/// What the file at `path` holds if its `bytes` are a vault, and otherwise those bytes.
pub(crate) fn decrypted(path: &Path, bytes: Vec<u8>, scope: &Scope) -> Result<Vec<u8>, Mistake> {
    let text = bytes.strip_prefix(BOM).unwrap_or(&bytes);
    if !text.starts_with(vault::HEADER.as_bytes()) {
        return Ok(bytes);
    }
    scope.origin.note_vault();
    let opened = scope.origin.replay.inputs.vault.decrypt(text);
    opened.map_err(|mistake| {
        Mistake::new(format!("cannot read {}: {}", path.display(), mistake.brief()))
    })
}

fn encoded(text: String, encoding: Option<String>) -> Result<Vec<u8>, Mistake> {
    let name = encoding.unwrap_or_default().to_lowercase().replace('_', "-");
    let unfit = || Mistake::new(format!("the template's text cannot be written in {name}"));
    // The library's names are a browser's, for which both of these mean windows-1252.
    let limited = |last: char| {
        text.chars()
            .map(|c| (c <= last).then_some(c as u8))
            .collect::<Option<_>>()
            .ok_or_else(unfit)
    };
    match name.as_str() {
        "" | "utf-8" | "utf8" => Ok(text.into()),
        "ascii" | "us-ascii" => limited('\x7f'),
        "latin-1" | "latin1" | "iso-8859-1" => limited('\u{ff}'),
        _ => {
            let found = encoding_rs::Encoding::for_label(name.as_bytes())
                .filter(|it| it.output_encoding() == *it);
            let found =
                found.ok_or_else(|| format!("the output_encoding {name} is not supported"))?;
            let (bytes, _, is_lossy) = found.encode(&text);
            if is_lossy { Err(unfit()) } else { Ok(bytes.into()) }
        }
    }
}

fn assembled(folder: &Path, args: &Args, scope: &Scope) -> Result<Vec<u8>, Mistake> {
    if !folder.is_dir() {
        return Err(Mistake::new(format!("Source ({}) is not a directory", folder.display())));
    }
    let (pattern, hides) = (
        compile_regex(&args.text("regexp").unwrap_or_default())?,
        args.flag("ignore_hidden", false),
    );
    let is_wanted =
        |name: &str| !(hides && name.starts_with('.')) && pattern.is_match(name).unwrap_or(false);
    let delimiter =
        args.text("delimiter").filter(|it| !it.is_empty()).map(|it| words::unescape(&it) + "\n");
    let (mut whole, mut between) = (Vec::new(), String::new());
    for fragment in entries_named(folder, is_wanted).iter().filter(|path| path.is_file()) {
        let bytes = plain_bytes(fragment, args.flag("decrypt", true), scope)?;
        whole.extend([between.as_bytes(), &bytes].concat());
        between = if bytes.ends_with(b"\n") { "" } else { "\n" }.to_owned()
            + delimiter.as_deref().unwrap_or_default();
    }
    Ok(whole)
}
