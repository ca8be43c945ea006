//! The published schema and test vectors. The vectors are format 1 as it was first written: add to
//! them, but never change one.

use std::{collections::BTreeSet, env, fs, path::PathBuf};

use hostq_shared::{
    Key, Seal, Signing,
    fold::JobFold,
    wire::{Message, StoredMessage, Versioned, Work},
};
use serde::Deserialize;
use serde_json::Value;

use crate::story::job;

#[derive(Deserialize)]
pub struct Vector {
    exchange: String,
    pub routing_key: String,
    pub body: String,
    #[serde(default)]
    headers: Value,
}

impl Vector {
    fn seal(&self) -> Option<Seal> {
        let header = |name| Some(self.headers.get(name)?.as_str()?.to_owned());
        Some(Seal { key: header("x-hostq-key")?, signature: header("x-hostq-signature")? })
    }
}

fn published(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../docs/protocol", name].iter().collect()
}

fn file() -> Value {
    serde_json::from_slice(&fs::read(published("vectors.json")).unwrap()).unwrap()
}

pub fn vectors() -> Vec<Vector> {
    serde_json::from_value(file()["messages"].take()).unwrap()
}

fn schema() -> Value {
    schemars::schema_for!(Versioned<'_>).into()
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let (path, fresh) = (published("message.schema.json"), format!("{:#}\n", schema()));
    if env::var_os("HOSTQ_WRITE_SCHEMA").is_some() {
        fs::write(&path, &fresh).unwrap();
    }
    let is_fresh = fs::read_to_string(path).unwrap() == fresh;
    assert!(is_fresh, "it is stale; run: HOSTQ_WRITE_SCHEMA=1 scripts/test published_schema");
}

#[test]
fn every_kind_of_message_has_a_vector_and_a_place_in_the_manual() {
    let kind = |value: &Value| value.as_str().unwrap().to_owned();
    let in_schema = |variant: &Value| kind(&variant["properties"]["kind"]["const"]);
    let in_vector = |v: &Vector| kind(&serde_json::from_str::<Value>(&v.body).unwrap()["kind"]);
    let kinds: BTreeSet<_> = schema()["oneOf"].as_array().unwrap().iter().map(in_schema).collect();
    assert_eq!(vectors().iter().map(in_vector).collect::<BTreeSet<_>>(), kinds);
    let manual = fs::read_to_string(published("../protocol.md")).unwrap();
    for kind in kinds {
        assert!(manual.contains(&format!("| `{kind}` |")), "{kind}");
    }
}

#[test]
fn every_vector_is_read_written_and_signed_byte_for_byte() {
    let seed = hex::decode(file()["private_key_seed"].as_str().unwrap()).unwrap();
    let key = Key::from_seed(&seed.try_into().unwrap());
    for vector in vectors() {
        let message = Message::decode(vector.body.as_bytes()).unwrap();
        assert_eq!(message.encode(), vector.body);
        if let Message::Order(order) = &message {
            assert_eq!(order.target.to_string(), vector.routing_key);
            order.work.parse::<Work>().unwrap();
        }
        if let Some(seal) = vector.seal() {
            assert_eq!(seal.verify(vector.body.as_bytes()), Some(key.public()));
            assert_eq!(key.seal(vector.body.as_bytes()), seal);
        }
    }
}

#[test]
fn the_vectors_history_folds_to_the_published_rows() {
    let mut fold = JobFold::new(job());
    for vector in vectors().iter().filter(|vector| vector.exchange == "hostq.results") {
        let (key, body) = (vector.routing_key.clone(), vector.body.clone());
        fold.read(&StoredMessage { key, body, seal: vector.seal() }.into());
    }
    let rows = file()["folded"].as_array().unwrap().clone();
    assert_eq!((fold.size(), fold.notes().len()), (rows.len(), 1));
    for (task, row) in (0..).zip(rows) {
        let found = serde_json::to_value(fold.status(task)).unwrap();
        for (field, value) in row.as_object().unwrap() {
            assert_eq!(&found[field], value, "{field} of task {task}");
        }
    }
}
