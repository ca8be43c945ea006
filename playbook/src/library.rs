//! Modules from a `library` folder, which travel with each task.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::Mistake;
use crate::payload::{Payload, Program};
use crate::source::{Inputs, entries};

/// The worker's launcher of Ansible modules knows this name.
const MODULE: &str = "hostq.fleet.library";
const DEEPEST_FOLDERS: usize = 8;

pub(crate) fn payload(module: &Path, args: Value, inputs: &Inputs) -> Result<Payload, Mistake> {
    let (source, mut utils) = (inputs.bytes(module)?, BTreeMap::new());
    let beside = inputs.plugin_folders().into_iter().map(|folder| folder.join("module_utils"));
    for folder in inputs.installed.module_utils.iter().cloned().chain(beside) {
        for file in python_files(&folder, DEEPEST_FOLDERS) {
            let name = file.strip_prefix(&folder).unwrap_or(&file).display().to_string();
            utils.insert(name, BASE64_STANDARD.encode(inputs.bytes(&file)?));
        }
    }
    let name = module.file_stem().unwrap_or_default().to_string_lossy();
    let request = json!({"name": name, "source": BASE64_STANDARD.encode(source), "utils": utils, "args": args});
    Ok(Payload::new(Program::Module(MODULE.into(), request)))
}

fn python_files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let files = |entry: PathBuf| match entry.is_dir() {
        true if depth > 0 => python_files(&entry, depth - 1),
        _ => Vec::from_iter(entry.extension().is_some_and(|it| it == "py").then_some(entry)),
    };
    entries(folder).into_iter().flat_map(files).collect()
}
