//! `group_vars/` and `host_vars/`.

use std::collections::HashSet;
use std::path::Path;

use super::{Inventory, is_localhost};
use crate::Mistake;
use crate::load::variables;
use crate::source::{self, Inputs};

const EXTENSIONS: [&str; 3] = [".yml", ".yaml", ".json"];

impl Inventory {
    /// Keeps the errors of unreadable files for [`Inventory::check_variables`] to report.
    pub fn read_variables_beside(&mut self, folder: &Path, is_playbooks: bool, inputs: &Inputs) {
        for kind in ["group_vars", "host_vars"] {
            for entry in source::entries(&folder.join(kind)) {
                let name = entry.file_name().unwrap_or_default().to_string_lossy();
                let name = EXTENSIONS.iter().find_map(|e| name.strip_suffix(e)).unwrap_or(&name);
                let vars = match kind {
                    "group_vars" => {
                        &mut self.groups.entry(name.into()).or_default().file_vars
                            [usize::from(is_playbooks)]
                    }
                    _ => self.file_vars.entry(name.into()).or_default(),
                };
                for file in variables::files_at(&entry) {
                    match variables::from_file(&file, inputs) {
                        Ok(read) => vars.extend(read),
                        Err(mistake) => self.unreadable.push((name.into(), mistake)),
                    }
                }
            }
        }
    }

    /// Fails on an unreadable file that a host may need, and only warns of one for another
    /// inventory. `is_open` says that the roster or a task may still add hosts and groups.
    pub fn check_variables(&mut self, is_open: bool, inputs: &Inputs) -> Result<(), Mistake> {
        // A folder beside both the inventory and the playbook has been read twice.
        let mut warned = HashSet::new();
        for (name, mistake) in std::mem::take(&mut self.unreadable) {
            let is_known =
                self.has_group(&name) || self.hosts.contains_key(&name) || is_localhost(&name);
            let is_prose = [".md", ".rst", ".txt"].iter().any(|ending| name.ends_with(ending));
            if is_known || (is_open && !is_prose) {
                return Err(mistake);
            } else if !is_prose && warned.insert(name) {
                inputs.warn(mistake);
            }
        }
        Ok(())
    }
}
