//! Whatever arrives, a decoder gives a value or an error; and a value survives being written.

use fastrand::Rng;
use hostq_shared::{
    JobId, Key, Seal, Signing,
    fold::JobFold,
    limits, text,
    topology::{NO_JOB, Route, Topic},
    trust::Trust,
    wire::{self, Assembler, Json, Message, Note, Part, PartStore},
};
use serde_json::{Value, json};

use crate::{story::job, vectors::vectors};

/// One random slip in `bytes`, or several, or noise in their place.
fn mutated(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    const SCRAPS: [&str; 14] =
        ["\"", "\\", "{", "[", ",", ".", "-", "é", "\0", "\n", " ", "9999999999", "\\ud800", "="];
    if rng.u8(..16) == 0 {
        return (0..rng.usize(..80)).map(|_| rng.u8(..)).collect();
    }
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..3) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..4));
        let scrap = match rng.u8(..8) {
            0 => vec![rng.u8(..)],
            1 => bytes[rng.usize(..=start)..end].to_vec(),
            2 | 3 => Vec::new(),
            _ => SCRAPS[rng.usize(..SCRAPS.len())].into(),
        };
        bytes.splice(start..end, scrap);
    }
    bytes
}

fn mutated_text(text: &str, rng: &mut Rng) -> String {
    String::from_utf8_lossy(&mutated(text.as_bytes(), rng)).into()
}

/// Puts an extreme value somewhere in `value`, which stays JSON and so gets past the parser.
fn stretch(value: &mut Value, rng: &mut Rng) {
    let inner: Vec<&mut Value> = match value {
        Value::Array(values) => values.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(inner) = rng.choice(inner).filter(|_| rng.u8(..6) > 0) {
        return stretch(inner, rng);
    }
    let extremes = match value {
        Value::Number(_) => json!([0, -1, u32::MAX, u64::MAX, 1.5]),
        Value::String(_) => json!(["", "9999-12-30T00:00:00Z", "-009999-01-03T00:00:00Z", "é\0"]),
        _ => json!([null, [], {}, [[0, u32::MAX]], [u32::MAX]]),
    };
    *value = rng.choice(extremes.as_array().unwrap()).unwrap().clone();
}

#[test]
fn a_damaged_message_is_refused_or_survives_a_round_trip_and_the_fold() {
    let (vectors, mut decoded) = (vectors(), 0);
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let mut fold = JobFold::new(job());
        for vector in &vectors {
            let mut value: Value = serde_json::from_str(&vector.body).unwrap();
            stretch(&mut value, rng);
            let stretched = value.to_string().into_bytes();
            for body in
                [stretched, mutated(vector.body.as_bytes(), rng), vector.body.clone().into()]
            {
                let Ok(message) = Message::decode_delivery(&body) else { continue };
                let again = Message::decode(message.encode().as_bytes());
                assert_eq!(again.as_ref().ok(), Some(&message), "seed {seed}: {again:?}");
                decoded += usize::from(body != vector.body.as_bytes());
                if let Some(topic) = Topic::parse(&vector.routing_key) {
                    fold.apply_signed(&topic, message, Some(Key::from_seed(&[1; 32]).public()));
                }
            }
        }
        fold.task_numbers().for_each(|task| drop(serde_json::to_string(&fold.status(task))));
    }
    assert!(decoded > 1000, "only {decoded} damaged messages got past the parser");
}

#[test]
fn unknown_fields_and_events_are_passed_over_but_not_an_unknown_version() {
    let body = |version: u32| {
        let event = |state| json!({"task": 0, "attempt": 1, "state": state, "at": wire::now()});
        let events = [event("paused"), event("running")];
        json!({"v": version, "kind": "events", "job": job(), "later": 1, "events": events})
    };
    let decode = |version| Message::decode(body(version).to_string().as_bytes());
    assert!(matches!(decode(1), Ok(Message::Events(events)) if events.events.len() == 1));
    assert!(matches!(decode(2), Err(wire::DecodeError::Version(2))));
}

#[test]
fn a_message_that_requires_an_unknown_feature_is_refused_by_that_name() {
    let decode = |version: u32, requires: Value| {
        let body = json!({"v": version, "kind": "submitted", "requires": requires});
        Message::decode(body.to_string().as_bytes())
    };
    assert!(decode(1, json!([])).is_ok());
    let error = decode(1, json!(["waves", "approvals"])).unwrap_err();
    assert!(matches!(&error, wire::DecodeError::Feature(name) if name == "waves"), "{error}");
    assert!(matches!(decode(1, json!("waves")), Err(wire::DecodeError::Malformed(_))));
    assert!(matches!(decode(2, json!("waves")), Err(wire::DecodeError::Version(2))));
}

#[test]
fn parts_stay_under_a_mebibyte_and_a_strangers_parts_spoil_nothing() {
    let value = Json::of(&"é\"".repeat(300_000));
    let message = Message::from(Note { job: job(), key: "k".into(), value });
    let [signer, stranger] = [1, 2].map(|seed| Key::from_seed(&[seed; 32]).public());
    let (mut assembler, mut wholes) = (Assembler::default(), Vec::new());
    for body in wire::split(job(), &message).into_iter().rev() {
        assert!(body.len() <= 1 << 20);
        let Ok(Message::Part(part)) = Message::decode(body.as_bytes()) else { panic!("{body}") };
        let forged = Part { text: "x".into(), ..(*part).clone() };
        wholes.extend(assembler.join(stranger, &forged).unwrap());
        wholes.extend(assembler.join(signer, &part).unwrap());
    }
    assert_eq!(wholes, [message.encode()]);
}

#[test]
fn a_damaged_key_or_id_is_refused_or_survives_a_round_trip() {
    let job = job().to_string();
    let keys = [&job, &format!("{job}.web1.example"), &format!("{NO_JOB}.web1")];
    let routes = ["host.web1", "pool.a.b", &format!("local.{job}")];
    for key in keys {
        assert_eq!(&Topic::parse(key).unwrap().to_string(), key);
    }
    for route in routes {
        assert_eq!(route.parse::<Route>().unwrap().to_string(), route);
    }
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        if let Some(topic) = Topic::parse(&mutated_text(rng.choice(keys).unwrap(), rng)) {
            assert_eq!(Topic::parse(&topic.to_string()), Some(topic), "seed {seed}");
        }
        if let Ok(route) = mutated_text(rng.choice(routes).unwrap(), rng).parse::<Route>() {
            assert_eq!(route.to_string().parse(), Ok(route), "seed {seed}");
        }
        match mutated_text(&job, rng).parse::<JobId>() {
            Ok(id) => assert_eq!(id.to_string().parse::<JobId>().unwrap().time(), id.time()),
            Err(error) => assert_eq!(text::printable(&error.to_string()), error.to_string()),
        }
    }
}

#[test]
fn a_damaged_trust_line_is_reported_with_its_number_and_spares_the_others() {
    let (first, second) = (Key::from_seed(&[1; 32]), Key::from_seed(&[2; 32]));
    let line = format!("modules=\"ping,a\",users=\"www\" {} web", second.trust_line());
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..2000 {
        let damaged = mutated(line.as_bytes(), &mut Rng::with_seed(seed));
        std::fs::write(&file, [first.trust_line().as_bytes(), b"\n", &damaged].concat()).unwrap();
        let (trust, fault) = Trust::read_good_lines(file.path());
        assert!(fault.is_none_or(|fault| fault.to_string().contains(": line ")), "seed {seed}");
        if text::decode(&[b"ssh\n", damaged.as_slice()].concat()).is_ok() {
            assert!(trust.grant(&first.public()).is_some(), "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_seal_never_names_another_key_nor_covers_another_body() {
    let key = Key::from_seed(&[1; 32]);
    let seal = key.seal(b"the body");
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let body = mutated(b"the body", rng);
        assert_eq!(seal.verify(&body).is_some(), body == b"the body", "seed {seed}");
        let signature = mutated_text(&seal.signature, rng);
        let damaged = Seal { signature, ..seal.clone() };
        assert_eq!(damaged.verify(b"the body").is_some(), damaged == seal, "seed {seed}");
        let damaged = Seal { key: mutated_text(&seal.key, rng), ..seal.clone() };
        assert!(damaged.verify(b"the body").is_none_or(|named| named == key.public()));
    }
}

#[test]
fn parts_give_the_very_body_or_nothing() {
    let signer = Key::from_seed(&[1; 32]).public();
    let value = Json::of(&"é\"".repeat(limits::PART / 2));
    let message = Message::from(Note { job: job(), key: "k".into(), value });
    let part = |body: String| match Message::decode(body.as_bytes()) {
        Ok(Message::Part(part)) => *part,
        other => panic!("{other:?}"),
    };
    let parts: Vec<Part> = wire::split(job(), &message).into_iter().map(part).collect();
    let whole = message.encode();
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut arriving = [&parts[..], &parts[..rng.usize(..parts.len())]].concat();
        rng.shuffle(&mut arriving);
        let is_damaged = rng.bool();
        match (is_damaged, rng.u8(..3), &mut arriving[0]) {
            (false, ..) => {}
            (_, 0, part) => part.index = rng.choice([0, 1, 3, u32::MAX]).unwrap(),
            (_, 1, part) => part.count = rng.choice([0, 1, 4, u32::MAX]).unwrap(),
            (_, _, part) => part.text.push('x'),
        }
        let mut assembler = Assembler::default();
        let add = |part| assembler.join(signer, &part).unwrap();
        let bodies: Vec<_> = arriving.into_iter().filter_map(add).collect();
        assert!(bodies.iter().all(|body| *body == whole), "seed {seed}");
        assert!(is_damaged || !bodies.is_empty(), "seed {seed}");
    }
}
