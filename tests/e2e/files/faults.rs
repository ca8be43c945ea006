//! A copy through cuts, restarts, a full disk, damage and a stream that has forgotten it.

use std::{
    fs,
    sync::{Arc, Once},
};

use hostq_shared::{JobExt, Key, Signing};
use hostq_tests::{
    Fleet, Relay, eventually,
    lapin::{
        BasicProperties,
        types::{AMQPValue, FieldTable},
    },
    shared_broker,
};
use serde_json::json;

use super::*;
use crate::{
    library::{client, soon},
    scene::{Mounts, assert_ends, outcome},
    shorthand::{await_log, status},
};

/// More than a worker holds for its process, so that the rest must come from the broker.
const VERY_LARGE: usize = 12_000_000;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_copy_goes_on_after_a_cut_of_the_submitter_a_cut_of_the_host_and_a_killed_worker() {
    let (fleet, broker) = (Fleet::new(), shared_broker());
    let (of_host, of_submitter) = (Relay::to(broker.port()), Arc::new(Relay::to(broker.port())));
    fleet.worker("web1").url(&broker.url_at(of_host.port())).start();
    let contents = [LARGE, VERY_LARGE, VERY_LARGE].map(noise);
    for (name, content) in contents.iter().enumerate() {
        fleet.write(&format!("tree/{name}"), content);
    }
    // Each file waits to be let in, which holds the copy at a known place.
    let mut to = Placement::at(at(&fleet, "there"));
    let gate = "echo >>log; until [ -e go.$(grep -c ^ log) ]; do sleep 0.05; done";
    fleet.write("gate", gate);
    to.validate = Some("sh gate %s".into());
    let (once, relay) = (Once::new(), of_submitter.clone());
    let job = copy_job(&fleet, "tree/", to).cwd(at(&fleet, "")).on_upload(move |_, _| {
        once.call_once(|| {
            relay.cut();
            relay.heal();
        });
    });
    fleet.set_url(&broker.url_at(of_submitter.port()));
    let job = soon(client(&fleet).await.submit(job)).await.to_string();
    assert!(of_submitter.accepted() > 2);

    await_log(&fleet, 1);
    of_host.cut();
    fleet.write("go.1", "");
    eventually("the first file is in place", || fleet.path("there/0").exists());
    of_host.heal();
    await_log(&fleet, 2);
    eventually("it shows progress", || {
        status(&fleet, &job)["tasks"][0]["progress"]["total"] == LARGE + 2 * VERY_LARGE
    });
    fleet.kill_worker("web1");
    fleet.write("go.2", "");
    fleet.write("go.3", "");
    eventually("the second file is in place", || fleet.path("there/1").exists());
    fleet.start_worker("web1");
    let task = outcome(&fleet, &job);
    assert!(task["state"] == "succeeded" && task["attempts"] == 1, "{task}");
    for (name, content) in contents.iter().enumerate() {
        assert_holds(&fleet, &format!("there/{name}"), content);
    }
}

#[test]
fn copies_at_the_same_time_do_not_mix() {
    let (fleet, contents) = (Fleet::with_workers(&["web1"]), [VERY_LARGE; 2].map(noise));
    let mut copies = [0, 1].map(|name| {
        fleet.write(&name.to_string(), &contents[name]);
        copy(&fleet, "web1", &name.to_string(), "there/").spawn()
    });
    for (name, copy) in copies.iter_mut().enumerate() {
        copy.wait().success();
        assert_holds(&fleet, &format!("there/{name}"), &contents[name]);
    }
}

#[test]
fn chunks_that_aged_out_fail_only_a_host_that_needs_them_and_a_retry_reads_the_source_again() {
    let (fleet, content) = (Fleet::with_workers(&["has", "lacks"]), noise(LARGE));
    let (amqp, stream) = (fleet.amqp(), format!("{}.files", fleet.namespace()));
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("stream".into()));
    arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(8_000_000));
    arguments.insert("x-stream-max-segment-size-bytes".into(), AMQPValue::LongLongInt(500_000));
    amqp.declare_queue_with(&stream, arguments);
    for name in ["large", "has/large"] {
        fleet.write(name, &content);
    }
    fleet.write("lacks/large", "old");
    fleet.write("filler", noise(2 * VERY_LARGE));
    let push_out =
        || drop(copy(&fleet, "lacks", "filler", "missing/filler").arg("-d").run().success());
    let make_anew = || {
        amqp.delete_queue(&stream);
        amqp.declare_queue(&stream, "stream");
        amqp.bind(&stream, &format!("{}.tasks", fleet.namespace()), "files");
    };
    let mut job = String::new();
    for lose in [&push_out as &dyn Fn(), &make_anew, &|| amqp.delete_queue(&stream)] {
        ["has", "lacks"].iter().for_each(|host| drop(fleet.stop_worker(host)));
        job =
            fleet.run(["copy", "all", "large", &at(&fleet, "$HOSTQ_HOST"), "-d"]).success().line();
        lose();
        fleet.start_workers(&["has", "lacks"]);
        let tasks = fleet.run(["wait", "--json", &job]).exits(1).json()["tasks"].take();
        assert_eq!(tasks[0]["result"]["changed"], false, "{tasks}");
        assert_ends(&tasks[1], "failed", "aged out");
        assert_eq!(fleet.read("lacks/large"), "old");
    }
    let newer = noise(LARGE);
    fleet.write("large", &newer);
    fleet.hostq(["retry", &job]).cwd(fleet.home()).run().success();
    assert_holds(&fleet, "lacks/large", &newer);
}

#[test]
fn a_resume_reads_the_source_again() {
    let (fleet, content) = (Fleet::with_workers(&["web1", "web2"]), noise(LARGE));
    fleet.write("large", &content);
    fleet.stop_worker("web1");
    let rollout =
        fleet.hostq(["copy", "all", "large", &at(&fleet, "$HOSTQ_HOST"), "--serial", "1"]);
    let (mut driver, job) = crate::shorthand::attend(rollout);
    crate::shorthand::await_states(&fleet, &job, &["queued", "held"]);
    driver.signal(hostq_tests::Signal::SIGINT);
    driver.wait().exits(3);
    fleet.start_worker("web1");
    fs::rename(fleet.path("large"), fleet.path("aside")).unwrap();
    fleet.run(["resume", &job]).exits(2).says("cannot read");
    fs::rename(fleet.path("aside"), fleet.path("large")).unwrap();
    fleet.run(["resume", &job]).success();
    assert_holds(&fleet, "web2", &content);
}

#[test]
fn an_upload_that_is_interrupted_submits_nothing() {
    let fleet = Fleet::with_workers(&["web1"]);
    // It takes no room, and is far too long to be sent before the signal.
    fs::File::create(fleet.path("endless")).unwrap().set_len(4 << 30).unwrap();
    let (amqp, stream) = (fleet.amqp(), format!("{}.files", fleet.namespace()));
    let mut submitter = copy(&fleet, "web1", "endless", "there").spawn();
    eventually("the upload has begun", || amqp.queue(&stream).is_some());
    submitter.signal(hostq_tests::Signal::SIGINT);
    submitter.wait().exits(3).says("nothing was submitted");
    assert_eq!(fleet.run(["jobs", "--json"]).stdout, "");
}

#[test]
fn a_full_disk_leaves_the_destination_as_it_was() {
    let fleet = Fleet::new();
    let mounts =
        Mounts::new(&fleet, "mkdir small; mount -t tmpfs -o size=1m no small; echo old >small/f");
    fleet.worker("web1").binary(&mounts.hostq).start();
    let small = mounts.reach(&fleet.path("small"));
    for size in [LARGE, VERY_LARGE] {
        fleet.write("f", noise(size));
        assert_ends(&first_task(copy(&fleet, "web1", "f", "small"), 1), "failed", "No space left");
        assert_eq!(names_in(&small), ["f"]);
        assert_eq!(fs::read(small.join("f")).unwrap(), b"old\n");
    }
}

#[test]
fn a_wrong_digest_or_an_unsound_name_leaves_the_destination_as_it_was() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("etc/f", "old");
    let key = Key::read(fleet.key()).unwrap();
    // In base64: `f`, `../f` and `new`.
    for (path, why) in [("Zg==", "its digest is wrong"), ("Li4vZg==", "unsound")] {
        let file = json!({"size": 3, "digest": hostq_shared::digest(b"New")});
        let contents = json!({"v": 1, "data": {"inline": "bmV3"},
            "items": [{"path": path, "mode": 0o644, "kind": {"file": file}}]});
        let job = hostq_shared::JobId::generate().to_string();
        let order = json!({"v": 1, "kind": "order", "namespace": fleet.namespace(), "job": job,
            "target": "host.web1", "deadline": "2999-01-01T00:00:00Z", "tasks": [{"task": 0}],
            "work": {"action": {"copy": {"to": {"dest": at(&fleet, "etc")}}}},
            "secrets": {"=contents": contents.to_string()}});
        let (body, mut headers) = (order.to_string(), FieldTable::default());
        let seal = key.seal(body.as_bytes());
        for (name, value) in [("x-hostq-key", seal.key), ("x-hostq-signature", seal.signature)] {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
        let tasks = format!("{}.tasks", fleet.namespace());
        let properties = BasicProperties::default().with_headers(headers);
        assert!(fleet.amqp().publish_with(&tasks, "host.web1", body.as_bytes(), properties));
        eventually("it has failed", || fleet.run(["status", &job]).code == 1);
        assert_ends(&outcome(&fleet, &job), "failed", why);
        assert_eq!(
            (names_in(fleet.path("etc")), fleet.read("etc/f")),
            (vec!["f".into()], "old".into())
        );
    }
}
