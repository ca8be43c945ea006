//! The filters, tests and lookups that are asked of the submitter's Ansible.

use std::path::Path;

use crate::Mistake;
use crate::source::Inputs;

#[derive(Default)]
pub(crate) struct Ansible;

impl Ansible {
    /// Names a playbook's folder, which may hold plugins and collections.
    pub fn add_playbook_folder(&self, _folder: &Path) {}

    /// Names a role's folder, which may hold plugins.
    pub fn add_role_folder(&self, _folder: &Path) {}

    /// Finds what is wrong with the names that checks have met since the last call.
    pub fn verify(&self, _inputs: &Inputs) -> Vec<Mistake> {
        Vec::new()
    }
}
