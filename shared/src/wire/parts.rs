//! Large messages, in numbered parts.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::{JobId, PublicKey, digest, limits};

/// Signed. A slice of a larger message's body. The whole counts as signed by the parts' signer.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// The job.
    pub job: JobId,
    /// The SHA-256 of the whole body, in hex.
    pub digest: String,
    /// This part's number, from 0.
    pub index: u32,
    /// The number of parts.
    pub count: u32,
    /// The slice.
    pub text: String,
    /// On an order's last part: its tasks, for a worker that must reject them without the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tasks: Option<super::TaskSet>,
}

impl std::fmt::Debug for Part {
    // The slice can hold secrets.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Part({} of {} for {})", self.index, self.count, self.job)
    }
}

impl Part {
    /// Whether its numbers fit a message that may have at most `max_parts` parts.
    pub fn is_possible(&self, max_parts: u32) -> bool {
        self.index < self.count && self.count <= max_parts
    }

    /// Whether `joined`, the slices in index order, is the body that this part's digest promises.
    pub fn is_whole(&self, joined: &str) -> bool {
        digest(joined.as_bytes()) == self.digest
    }
}

/// Where the parts of records and notes wait. One message's parts have one signer and digest.
pub trait PartStore {
    /// Why reading or writing failed.
    type Error;

    /// Keeps a part, and counts the kept parts of its message. It may answer 0 for a repeat.
    fn put(&mut self, signer: PublicKey, part: &Part) -> Result<usize, Self::Error>;
    /// Removes the parts of `part`'s message, and returns their slices joined in index order.
    fn take(&mut self, signer: PublicKey, part: &Part) -> Result<String, Self::Error>;

    /// Takes parts in any order, and gives the whole body with the last of them.
    fn join(&mut self, signer: PublicKey, part: &Part) -> Result<Option<String>, Self::Error> {
        if !part.is_possible(limits::RECORD_PARTS) || self.put(signer, part)? < part.count as usize
        {
            return Ok(None);
        }
        Ok(Some(self.take(signer, part)?).filter(|body| part.is_whole(body)))
    }
}

/// Parts that wait in memory.
#[derive(Debug, Default)]
pub struct Assembler(HashMap<(PublicKey, String), BTreeMap<u32, String>>);

impl PartStore for Assembler {
    type Error = Infallible;

    fn put(&mut self, signer: PublicKey, part: &Part) -> Result<usize, Infallible> {
        let slices = self.0.entry((signer, part.digest.clone())).or_default();
        slices.insert(part.index, part.text.clone());
        Ok(slices.len())
    }

    fn take(&mut self, signer: PublicKey, part: &Part) -> Result<String, Infallible> {
        let slices = self.0.remove(&(signer, part.digest.clone()));
        Ok(slices.unwrap_or_default().into_values().collect())
    }
}
