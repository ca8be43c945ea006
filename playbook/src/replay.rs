//! What a play learned from anything but a job, kept so that a resumed play takes the same path.
//!
//! New notes are saved to the history before the next job is submitted, so no job depends on
//! anything that a resumed play could not find.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use hostq_shared::digest;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::secret_digests::SecretDigests;
use crate::source::{Inputs, lock};

pub(crate) type Notes = BTreeMap<String, Json>;

#[derive(Default)]
pub(crate) struct ReplayLog {
    pub inputs: Inputs,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    play: String,
    recorded: Notes,
    unsaved: Notes,
    secrets: SecretDigests,
    /// How often each host has asked each question.
    call_counts: HashMap<String, u64>,
    changed: Option<String>,
}

impl ReplayLog {
    pub fn new(inputs: Inputs) -> Self {
        Self { inputs, state: Mutex::default() }
    }

    /// `secret` keys the digests of values that may be secret.
    pub fn begin(&self, play: String, secret: String, recorded: Notes) {
        let secrets = SecretDigests::new(play.clone(), secret, &recorded);
        *lock(&self.state) = State { play, recorded, secrets, ..State::default() };
    }

    /// What an earlier run noted under `key`, if it has the type `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(lock(&self.state).recorded.get(key)?).ok()
    }

    pub fn note(&self, key: String, value: Json) {
        lock(&self.state).unsaved.insert(key, value);
    }

    pub fn take_unsaved(&self) -> Notes {
        let mut state = lock(&self.state);
        let mut notes = std::mem::take(&mut state.unsaved);
        notes.extend(state.secrets.take_unsaved());
        notes
    }

    /// A digest that is salted with the play's ID. Any reader can test guesses against it.
    fn plain_digest(&self, content: &str) -> String {
        digest(format!("{} {content}", lock(&self.state).play).as_bytes())
    }

    fn next_key(&self, host: &str, question: &str) -> String {
        let key = format!("{host} {}", &self.plain_digest(question)[..16]);
        let mut state = lock(&self.state);
        let count = state.call_counts.entry(key.clone()).or_default();
        *count += 1;
        format!("{key} {count}")
    }

    /// Calls `ask` and notes its answer. A resumed play gets the noted answer instead.
    pub fn memoize(
        &self,
        host: &str,
        question: &str,
        ask: impl FnOnce() -> Result<String, String>,
    ) -> Result<String, String> {
        let key = self.next_key(host, question);
        self.get(&key).unwrap_or_else(|| {
            let answer = ask();
            self.note(key, serde_json::json!(answer));
            answer
        })
    }

    /// As [`Self::memoize`], for a secret: only a digest is kept, so the answer must be the same.
    pub fn verify(
        &self,
        host: &str,
        question: &str,
        ask: impl FnOnce() -> Result<String, String>,
    ) -> Result<String, String> {
        const NAME: &str = "the output of a lookup under no_log";
        let answer = ask();
        let content = serde_json::json!(answer).to_string();
        // Format 1 made the key from a digest of the question, which can hold a secret too.
        let (old_key, key) = (self.next_key(host, question), self.next_key(host, NAME));
        self.compare_secret(if self.has_digest(&old_key) { old_key } else { key }, &content, NAME);
        answer
    }

    /// Notes a digest of `content`, or checks it against the one that an earlier run noted.
    pub fn compare(&self, key: String, content: &str, name: &str) {
        let digest = Json::from(self.plain_digest(content));
        match self.get::<Json>(&key) {
            None => self.note(key, digest),
            Some(earlier) if earlier == digest => {}
            Some(_) => drop(lock(&self.state).changed.get_or_insert_with(|| name.into())),
        }
    }

    /// As [`Self::compare`], with digests against which a reader cannot quickly test guesses.
    pub fn compare_secret(&self, key: String, content: &str, name: &str) {
        // A play that began in format 1 has a plain digest.
        if self.get::<Json>(&key).is_some() {
            return self.compare(key, content, name);
        }
        let mut state = lock(&self.state);
        let changed = state.secrets.compare(key, content, name);
        state.changed = state.changed.take().or(changed);
    }

    /// Whether an earlier run noted a digest of either kind under `key`.
    pub fn has_digest(&self, key: &str) -> bool {
        let state = lock(&self.state);
        state.recorded.contains_key(key) || state.secrets.is_recorded(key)
    }

    /// The first input that differs from the earlier run's.
    pub fn changed(&self) -> Option<String> {
        lock(&self.state).changed.clone()
    }

    /// A seed that differs at each call, and is the same at that call in a resumed play.
    pub fn seed(&self, host: &str) -> u64 {
        seed_from(&self.next_key(host, "a seed"))
    }
}

pub(crate) fn seed_from(text: &str) -> u64 {
    u64::from_str_radix(&digest(text.as_bytes())[..16], 16).unwrap_or_default()
}
