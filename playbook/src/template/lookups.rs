//! Lookups, which run on the submitter. `with_NAME` loops over the lookup `NAME`.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use hostq_shared::text;
use minijinja::value::{Object, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::call::{Answer, FilterCall};
use super::collections::{self, MOST_ITEMS, flatten};
use super::value::{self, invalid, is_map, materialize, one_or_many};
use super::{Scope, render::Unrendered, rewrite::BUILTIN, scope::scope_of};
use crate::node::Node;
use crate::source::{self, Inputs, LARGEST_INPUT};
use crate::{Mistake, words};

const NAMES: &str = "dict, env, file, fileglob, first_found, flattened, indexed_items, items, \
    lines, list, nested, cartesian, pipe, sequence, subelements, template, together, vars";

pub(crate) fn check(name: &str) -> Result<(), Mistake> {
    if NAMES.split(", ").any(|known| known == name.strip_prefix(BUILTIN).unwrap_or(name)) {
        return Ok(());
    }
    let mistake = Mistake::new(format!("the lookup `{name}` is unknown or not supported"));
    Err(mistake.fix(format!("hostq has {NAMES}")).suggest(name, NAMES.split(", ")))
}

pub(super) fn register(env: &mut Environment<'static>) {
    for (function, wants_list) in [("lookup", false), ("query", true), ("q", true)] {
        env.add_function(function, move |state: &State, name: &str, rest: Rest<ValueOrKwargs>| {
            let parameters = "* wantlist errors default rstrip lstrip skip";
            let call = FilterCall::bind(state, function, parameters, rest.into_values())?;
            let wants_list = call.flag("wantlist", wants_list);
            let options = Options {
                default: call.given("default").cloned(),
                trim_start: call.flag("lstrip", false),
                keep_end: !call.flag("rstrip", true),
                skip: call.flag("skip", false),
            };
            let terms = call.rest.iter().map(materialize).collect::<Result<_, _>>()?;
            match run(&scope_of(state)?, name, terms, &options) {
                Err(_) if call.text("errors", "strict") != "strict" => {
                    Ok(if wants_list { Vec::<Value>::new().into() } else { Value::from(()) })
                }
                Ok(found) if !wants_list => Ok(joined(found)),
                found => found.map(Value::from),
            }
        });
    }
    env.add_function("now", |state: &State, rest: Rest<ValueOrKwargs>| {
        super::numbers::now(&FilterCall::bind(state, "now", "utc fmt", rest.into_values())?)
    });
    env.add_function("undef", |state: &State, rest: Rest<ValueOrKwargs>| -> Answer {
        let call = FilterCall::bind(state, "undef", "hint", rest.into_values())?;
        Err(Error::new(ErrorKind::UndefinedError, call.text("hint", "a value must be given")))
    });
}

fn joined(found: Vec<Value>) -> Value {
    match (found.as_slice(), found.iter().map(Value::as_str).collect::<Option<Vec<_>>>()) {
        ([only], _) => only.clone(),
        ([_, ..], Some(texts)) => texts.join(",").into(),
        _ => found.into(),
    }
}

impl Scope {
    /// The items of `with_NAME: terms`.
    pub fn look_up(&self, name: &str, terms: &Node) -> Result<Vec<Value>, Unrendered> {
        let rendered = one_or_many(&self.render(terms)?);
        let found = self.evaluation(name, &terms.at, |scope| {
            materialize(&run(scope, name, rendered, &Options::default())?.into())
        });
        Ok(one_or_many(&found?))
    }
}

#[derive(Default)]
struct Options {
    default: Option<Value>,
    trim_start: bool,
    keep_end: bool,
    skip: bool,
}

fn run(
    scope: &Arc<Scope>,
    name: &str,
    terms: Vec<Value>,
    options: &Options,
) -> Result<Vec<Value>, Error> {
    let lists = || terms.iter().map(one_or_many).collect::<Vec<_>>();
    Ok(match name.strip_prefix(BUILTIN).unwrap_or(name) {
        "list" => terms,
        "items" => flatten(terms, 1, false),
        "flattened" => flatten(terms, 128, true),
        "indexed_items" => {
            let items = flatten(terms, 1, false).into_iter().enumerate();
            items.map(|(index, item)| vec![index.into(), item].into()).collect()
        }
        "together" => collections::zip(&lists(), Some(Value::from(()))),
        "nested" | "cartesian" => {
            let rows = collections::product(&lists())?;
            rows.iter().map(|row| flatten(one_or_many(row), 1, false).into()).collect()
        }
        "subelements" => {
            let [parents, path, flags @ ..] = terms.as_slice() else {
                return Err(invalid("subelements takes a list and the name of a field"));
            };
            let skip = flags.first().and_then(|flags| flags.get_attr("skip_missing").ok());
            collections::subelements(parents, &path.to_string(), skip.is_some_and(|s| s.is_true()))?
        }
        "first_found" => first_found(scope, terms, options.skip)?,
        name => {
            let found = terms.iter().map(|term| each(scope, name, term, options));
            found.collect::<Result<Vec<_>, _>>()?.concat()
        }
    })
}

/// The lookups that take their terms one at a time.
fn each(
    scope: &Arc<Scope>,
    name: &str,
    term: &Value,
    options: &Options,
) -> Result<Vec<Value>, Error> {
    let (origin, word) = (&scope.origin, term.to_string());
    let read = |subfolder, as_text: fn(&Inputs, &Path) -> _| {
        let path = source::find(&word, subfolder, &origin.search_path());
        let source = path.and_then(|path| as_text(&origin.replay.inputs, &path));
        source
            .inspect(|source: &Arc<crate::place::Source>| origin.note_read(source))
            .map_err(|m| invalid(m.brief()))
    };
    let output = || {
        let run = || shell(&word, origin.playbook_folder());
        if origin.is_confidential() {
            origin.replay.verify(&origin.host, &word, run)
        } else {
            origin.replay.memoize(&origin.host, &word, run)
        }
    };
    Ok(vec![match name {
        "dict" => return collections::entries(term, "key", "value"),
        "sequence" => return sequence(&word),
        "fileglob" => return fileglob(scope, &word),
        "lines" => {
            let text = text::decode(output().map_err(invalid)?.as_bytes()).map_err(invalid)?;
            return Ok(text.lines().map(Value::from).collect());
        }
        "pipe" => output().map_err(invalid)?.trim_end().into(),
        "env" => {
            let found = std::env::var(&word).ok();
            let name = format!("the environment variable {word}");
            origin.replay.inputs.remember(name, found.as_deref().unwrap_or_default().as_bytes());
            found.map(Value::from).or_else(|| options.default.clone()).unwrap_or("".into())
        }
        "file" => {
            let file = read("files", Inputs::exact_text)?;
            let text = if options.keep_end { &file.text } else { file.text.trim_end() };
            Value::from(if options.trim_start { text.trim_start() } else { text })
        }
        "template" => scope.native(&read("templates", Inputs::text)?.text)?,
        "vars" => {
            let missing =
                || Error::new(ErrorKind::UndefinedError, format!("`{word}` is undefined"));
            let found = scope.get_value(term).or_else(|| options.default.clone());
            value::defined(&found.ok_or_else(missing)?)?.clone()
        }
        _ => return Err(invalid(check(name).err().map(|m| m.brief()).unwrap_or_default())),
    }])
}

fn shell(command: &str, folder: &Path) -> Result<String, String> {
    let failed = |why: &dyn std::fmt::Display| {
        format!("`{}` failed on the submitter: {why}", command.trim())
    };
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .current_dir(folder)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|cause| failed(&cause))?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(LARGEST_INPUT + 1).read_to_end(&mut output).map_err(|cause| failed(&cause))?;
    }
    if output.len() as u64 > LARGEST_INPUT {
        let _ = child.kill().and_then(|()| child.wait());
        return Err(failed(&"it printed more than 16 MiB"));
    }
    match child.wait().map_err(|cause| failed(&cause))? {
        status if status.success() => {
            source::decode_exactly(&output).map_err(|cause| failed(&cause))
        }
        status => Err(failed(&status)),
    }
}

fn first_found(scope: &Scope, terms: Vec<Value>, mut skip: bool) -> Result<Vec<Value>, Error> {
    let mut names = Vec::new();
    for term in flatten(terms, 128, true) {
        if !is_map(&term) {
            names.push(term.to_string());
            continue;
        }
        let listed =
            |key| term.get_attr(key).ok().filter(|v| !v.is_undefined()).map(|v| one_or_many(&v));
        skip |= term.get_attr("skip")?.is_true();
        for folder in listed("paths").unwrap_or_else(|| vec![".".into()]) {
            names.extend(listed("files").iter().flatten().map(|file| format!("{folder}/{file}")));
        }
    }
    let folders = scope.origin.search_path();
    let find = |name: &String| {
        ["files", "vars", "tasks"].iter().find_map(|sub| source::find(name, sub, &folders).ok())
    };
    match names.iter().find_map(find) {
        Some(path) => {
            Ok(vec![std::path::absolute(path).map_err(invalid)?.display().to_string().into()])
        }
        None if skip => Ok(Vec::new()),
        None => Err(invalid(format!("none of these files exists: {}", names.join(", ")))),
    }
}

fn fileglob(scope: &Scope, pattern: &str) -> Result<Vec<Value>, Error> {
    let (folder, names) = pattern.rsplit_once('/').unwrap_or((".", pattern));
    let glob = globset::Glob::new(names).map_err(invalid)?.compile_matcher();
    let origin = &scope.origin;
    let listing = origin.replay.memoize(&origin.host, pattern, || {
        let folders = ["files", ""]
            .into_iter()
            .filter_map(|sub| source::find(folder, sub, &origin.search_path()).ok());
        let mut listings = folders.map(|folder| {
            let matches = |name: &str| {
                glob.is_match(name) && (names.starts_with('.') || !name.starts_with('.'))
            };
            source::entries_named(&folder, matches)
                .into_iter()
                .filter(|path| path.is_file())
                .flat_map(std::path::absolute)
                .map(|path| format!("{}\0", path.display()))
                .collect::<String>()
        });
        Ok(listings.find(|listing| !listing.is_empty()).unwrap_or_default())
    });
    Ok(listing.map_err(invalid)?.split_terminator('\0').map(Value::from).collect())
}

/// `start=1 end=9 stride=2 format=vm%02d`, `count=3`, or the short form `1-9/2:vm%02d`.
fn sequence(term: &str) -> Result<Vec<Value>, Error> {
    let words::Pairs { mut named, rest } =
        words::pairs(term, words::is_identifier).map_err(invalid)?;
    if !rest.trim().is_empty() {
        let (range, format) = rest.trim().split_once(':').unwrap_or((rest.trim(), "%d"));
        let (range, stride) = range.split_once('/').unwrap_or((range, "1"));
        let (start, end) = range.split_once('-').unwrap_or(("1", range));
        let parts = [("start", start), ("end", end), ("stride", stride), ("format", format)];
        named.extend(parts.map(|(key, value)| (key.into(), value.into())));
    }
    let (mut start, mut end, mut count, mut stride, mut format) = (1, None, None, 1, "%d");
    for (key, text) in &named {
        let whole = || {
            text.parse::<i64>()
                .map(i128::from)
                .map_err(|_| invalid(format!("{key}={text} is not a whole number")))
        };
        match key.as_str() {
            "start" => start = whole()?,
            "end" => end = Some(whole()?),
            "count" => count = Some(whole()?),
            "stride" => stride = whole()?,
            "format" => format = text,
            _ => return Err(invalid(format!("a sequence has no `{key}`"))),
        }
    }
    let count = match (end, count) {
        (None, Some(count)) => count,
        (Some(end), None) if stride != 0 && (end - start).signum() != -stride.signum() => {
            (end - start) / stride + 1
        }
        (Some(_), None) => {
            return Err(invalid("this sequence never reaches its end; check the stride"));
        }
        _ => return Err(invalid("a sequence takes either `end` or `count`")),
    };
    if count > MOST_ITEMS as i128 {
        return Err(invalid(format!("the sequence has more than {MOST_ITEMS} items")));
    }
    (0..count)
        .map(|step| super::strings::percent(format, &(start + step * stride).into()))
        .collect()
}
