//! Digests of values that may be secret, by which a resumed play knows that they are the same.
//!
//! Every reader of the history sees these, and must not be able to test guesses quickly. So each
//! value has a digest that is keyed with a secret of the submitter's. A colleague lacks that secret,
//! and checks one slow digest of all the values that were saved together.

use std::collections::{BTreeMap, HashMap};

use argon2::{Algorithm, Argon2, Params, Version};
use hostq_shared::{digest, text::shortened};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NOTE_PREFIX: &str = "secret digests ";
/// 19 MiB and two passes, as for stored passwords. Changing them changes the notes' format.
const COST: Params = match Params::new(19 * 1024, 2, 1, None) {
    Ok(cost) => cost,
    Err(_) => panic!("Argon2 refuses these parameters"),
};

/// The digests of values that were saved together.
#[derive(Serialize, Deserialize)]
struct Group {
    /// Identifies the secret that made the keyed digests.
    by: String,
    keyed: BTreeMap<String, String>,
    argon2id: String,
}

#[derive(Default)]
pub(crate) struct SecretDigests {
    play: String,
    secret: String,
    /// Each group that an earlier run saved, with the members that this run has read so far.
    groups: Vec<(Group, BTreeMap<String, Seen>)>,
    group_of: HashMap<String, usize>,
    unsaved: BTreeMap<String, String>,
    /// A cache, because a loop often looks up the same password for every item.
    slow_digests: HashMap<String, String>,
}

struct Seen {
    name: String,
    digest: String,
}

impl SecretDigests {
    pub fn new(play: String, secret: String, recorded: &BTreeMap<String, Value>) -> Self {
        let notes = recorded.iter().filter(|(key, _)| key.starts_with(NOTE_PREFIX));
        let mut digests = Self { play, secret, ..Self::default() };
        for group in notes.filter_map(|(_, note)| Group::deserialize(note).ok()) {
            digests
                .group_of
                .extend(group.keyed.keys().map(|key| (key.clone(), digests.groups.len())));
            digests.groups.push((group, BTreeMap::new()));
        }
        digests
    }

    pub fn is_recorded(&self, key: &str) -> bool {
        self.group_of.contains_key(key)
    }

    /// Keeps a new value for saving, or checks one that an earlier run saved. Gives the name of
    /// what has changed.
    pub fn compare(&mut self, key: String, content: &str, name: &str) -> Option<String> {
        let digest = digest(content.as_bytes());
        let Some(&index) = self.group_of.get(&key) else {
            self.unsaved.insert(key, digest);
            return None;
        };
        let group = &self.groups[index].0;
        if group.by == self.keyed("") {
            return (group.keyed[&key] != self.keyed(&digest)).then(|| name.into());
        }
        let (group, seen) = &mut self.groups[index];
        seen.insert(key, Seen { name: name.into(), digest });
        if seen.len() < group.keyed.len() {
            return None;
        }
        let (earlier, seen) = (group.argon2id.clone(), std::mem::take(seen));
        let names: Vec<&str> = seen.values().map(|seen| seen.name.as_str()).collect();
        (self.slow(seen.values().map(|seen| seen.digest.as_str()).collect()) != earlier).then(
            || match names[..] {
                [only] => only.into(),
                _ => format!("one of {}", shortened(&names.join(", "), 500)),
            },
        )
    }

    /// The note that saves the new values, if there are any.
    pub fn take_unsaved(&mut self) -> Option<(String, Value)> {
        let values = std::mem::take(&mut self.unsaved);
        let key = format!("{NOTE_PREFIX}{}", values.keys().next()?);
        let group = Group {
            by: self.keyed(""),
            argon2id: self.slow(values.values().map(String::as_str).collect()),
            keyed: values.into_iter().map(|(key, digest)| (key, self.keyed(&digest))).collect(),
        };
        Some((key, json!(group)))
    }

    fn keyed(&self, content: &str) -> String {
        digest(format!("{} {content}", self.secret).as_bytes())
    }

    fn slow(&mut self, content: String) -> String {
        let compute = |content: &String| {
            let mut hash = [0; 32];
            Argon2::new(Algorithm::Argon2id, Version::V0x13, COST)
                .hash_password_into(content.as_bytes(), self.play.as_bytes(), &mut hash)
                .expect("a play's ID is long enough for a salt");
            hex::encode(hash)
        };
        self.slow_digests.entry(content).or_insert_with_key(compute).clone()
    }
}
