//! Picks the reader for each `-i` argument.

use std::path::Path;

use super::{Inventory, ini, script, yaml};
use crate::place::{Place, Source};
use crate::source::{self, Inputs};
use crate::{Mistake, template::Vars};

impl Inventory {
    /// Reads one `-i` argument: a file, a folder of files, or names with a comma.
    pub fn read(&mut self, argument: &str, inputs: &Inputs) -> Result<(), Mistake> {
        let path = Path::new(argument);
        if argument.contains(',') && !path.exists() {
            inputs.remember_public(format!("-i {argument}"), b"");
            let at = Place::line_of(&Source::inline("-i", argument), 1);
            let mut names = argument.split(',').map(str::trim).filter(|name| !name.is_empty());
            return names.try_for_each(|name| self.add_hosts("all", name, &Vars::new(), &at));
        }
        let is_folder = path.is_dir();
        let files = if is_folder { source::entries(path) } else { vec![path.into()] };
        for file in files.iter().filter(|file| !file.is_dir()) {
            let extension = file.extension().and_then(|e| e.to_str()).unwrap_or_default();
            if !is_folder
                || !["bak", "cfg", "md", "orig", "retry", "rst", "txt"].contains(&extension)
            {
                self.read_file(file, extension, inputs)?;
            }
        }
        let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
        self.read_variables_beside(folder, false, inputs);
        Ok(())
    }

    fn read_file(&mut self, path: &Path, extension: &str, inputs: &Inputs) -> Result<(), Mistake> {
        if source::is_program(path) {
            return script::read(self, path, inputs);
        }
        let source = inputs.text(path)?;
        if source.text.starts_with("#!") {
            let mistake = Place::line_of(&source, 1).mistake("this script is not executable");
            return Err(mistake.fix("run chmod +x on it"));
        }
        let mut lines =
            source.text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        let first =
            lines.find(|line| !line.is_empty() && !line.starts_with(';')).unwrap_or_default();
        let looks_like_yaml = first == "---" || first.starts_with('{') || first.ends_with(':');
        if looks_like_yaml || ["yml", "yaml", "json"].contains(&extension) {
            yaml::read(self, &crate::yaml::parse(&source, inputs)?, inputs)
        } else {
            ini::read(self, &source, inputs)
        }
    }
}
