//! Large messages, in numbered parts.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Message, is_default};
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

/// The bodies that carry `message`: its own, or its parts' if it is large.
pub fn split(job: JobId, message: &Message) -> Vec<String> {
    let body = message.encode();
    if body.len() <= limits::PART {
        return vec![body];
    }
    let mut slices = Vec::new();
    let mut rest = body.as_str();
    while !rest.is_empty() {
        let (slice, after) = rest.split_at(rest.floor_char_boundary(limits::PART));
        slices.push(slice);
        rest = after;
    }
    let (digest, count) = (digest(body.as_bytes()), slices.len() as u32);
    let part = |(index, text): (u32, &str)| {
        let tasks = match message {
            Message::Order(order) if index + 1 == count => {
                Some(order.tasks.iter().map(|assignment| assignment.task).collect())
            }
            _ => None,
        };
        let part = Part { job, digest: digest.clone(), index, count, text: text.into(), tasks };
        Message::from(part).encode()
    };
    (0..).zip(slices).map(part).collect()
}

/// Puts parts together, whatever their order.
#[derive(Debug, Default)]
pub struct Assembler {
    open: HashMap<(PublicKey, String), BTreeMap<u32, String>>,
}

impl Assembler {
    /// Takes a part that `signer` signed, and gives the whole body once it is there.
    pub fn add(&mut self, signer: PublicKey, part: Part) -> Option<String> {
        if part.index >= part.count || part.count > limits::RECORD_PARTS {
            return None;
        }
        let key = (signer, part.digest);
        let slices = self.open.entry(key.clone()).or_default();
        slices.insert(part.index, part.text);
        if slices.len() < part.count as usize {
            return None;
        }
        let body: String = self.open.remove(&key)?.into_values().collect();
        (digest(body.as_bytes()) == key.1).then_some(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Key, Signing,
        wire::{Json, Note},
    };

    #[test]
    fn parts_stay_under_a_mebibyte_and_come_together_in_any_order() {
        let job = JobId::generate();
        let value = Json::of(&"é\"".repeat(300_000));
        let message = Message::from(Note { job, key: "k".into(), value });
        let (signer, stranger) =
            (Key::from_seed(&[1; 32]).public(), Key::from_seed(&[2; 32]).public());
        let (mut assembler, mut wholes) = (Assembler::default(), Vec::new());
        for body in split(job, &message).into_iter().rev() {
            assert!(body.len() <= 1 << 20);
            let Ok(Message::Part(part)) = Message::decode(body.as_bytes()) else {
                panic!("{body}")
            };
            wholes.extend(assembler.add(stranger, Part { text: "x".into(), ..(*part).clone() }));
            wholes.extend(assembler.add(signer, *part));
        }
        assert_eq!(wholes, [message.encode()]);
    }
}
