//! Who may copy and fetch, and who gets to see the files.

use std::{fs, os::unix::fs::MetadataExt};

use hostq_tests::{Fleet, eventually, shared_broker, unique_name};
use serde_json::json;

use super::*;
use crate::{
    permissions::{fleet_with, url},
    scene::assert_ends,
    secrets::copy_history,
};

#[test]
fn no_content_or_digest_is_in_the_history_the_stream_a_log_or_the_journal() {
    let (fleet, secret) = (Fleet::new(), unique_name());
    fleet.worker("web1").env("RUST_LOG", "hostq_worker=trace").start();
    let (history, chunks) = (copy_history(&fleet), listen(&fleet, "tasks", "files"));
    let mut hidden = vec![secret.clone(), "=contents".into()];
    for content in [secret.clone(), secret.repeat(100_000)] {
        fleet.write("f", &content);
        copy(&fleet, "web1", "f", "there").run().success();
        let encoded = json!(hostq_shared::wire::Bytes(secret[..9].into()));
        hidden.extend([hostq_shared::digest(content.as_bytes()), encoded.as_str().unwrap().into()]);
    }
    let shows = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        hidden.iter().any(|hidden| text.contains(hidden))
    };
    let has_forgotten = || {
        let files = fs::read_dir(fleet.state_dir("web1")).unwrap().flatten();
        let mut journal =
            files.filter(|file| file.file_name().to_string_lossy().contains("journal"));
        !journal.any(|file| shows(&fs::read(file.path()).unwrap()))
    };
    eventually("the journal has forgotten them", has_forgotten);
    assert!(names_in(fleet.state_dir("web1").join("output")).is_empty());
    fleet.run(["fetch", "web1", &at(&fleet, "there"), "out"]).success();
    let chunks = chunks();
    assert!(chunks.len() > 1_000_000 && !shows(&chunks));
    assert!(!shows(&history()) && !shows(fleet.worker_log("web1").as_bytes()));

    fleet.write("f", &secret);
    copy(&fleet, "web1", "f", "there").run().success();
    fleet.stop_worker("web1");
    assert!(has_forgotten(), "a worker that stops straight after a copy keeps its content");
}

#[test]
fn a_limited_key_reaches_only_what_its_user_may() {
    let fleet = Fleet::new();
    let [web, deploy] = ["web", "deploy"].map(|key| fleet.keygen(key).with_extension("pub"));
    let [web, deploy] = [web, deploy].map(|file| fs::read_to_string(file).unwrap());
    let lines = format!(
        "modules=\"ping,copy,fetch\" {web}users=\"nobody\" {deploy}{}",
        fleet.read("key.pub")
    );
    fleet.worker("web1").trust(fleet.write("trusted", lines)).start();
    fleet.write("large", noise(LARGE));
    let copy = |dest: &str| fleet.hostq(["copy", "web1", "large", dest, "--json"]);
    let fetch = |source: &str| fleet.hostq(["fetch", "web1", source, "out", "--json"]);
    let private = at(&fleet, "key");
    for (key, why) in [("web", "may not copy or fetch"), ("deploy", "may not run as the user")] {
        for call in [copy(&private), fetch(&private)] {
            assert_ends(&first_task(call.env("HOSTQ_KEY", key), 1), "rejected", why);
        }
    }
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    let as_nobody = |call: Call| call.env("HOSTQ_KEY", "deploy").args(["--user", "nobody"]);
    assert_ends(&first_task(as_nobody(copy(&private)), 1), "failed", "not writable");
    assert_ends(&first_task(as_nobody(fetch(&private)), 1), "failed", "Permission denied");

    let open = hostq_tests::Folder::new("hostq-test-").unwrap();
    set_mode(open.path(), 0o777);
    let file = format!("{}/large", open.path().display());
    assert_ends(
        &first_task(as_nobody(copy(&file)).args(["--owner", "root"]), 1),
        "failed",
        "chown",
    );
    assert!(names_in(open.path()).is_empty());
    assert_eq!(first_task(as_nobody(copy(&file)), 0)["result"]["owner"], "nobody");
    as_nobody(fetch(&file)).run().success();
    // Root's copy leaves the file its owner, until another is named.
    fleet.write("large", "new");
    assert_eq!(first_task(copy(&file), 0)["result"]["owner"], "nobody");
    assert_eq!(first_task(copy(&file).args(["--owner", "root:7"]), 0)["result"]["changed"], true);
    assert_eq!(fs::metadata(&file).map(|file| (file.uid(), file.gid())).unwrap(), (0, 7));
}

#[test]
fn a_host_that_lacks_the_feature_gets_no_copy_or_fetch() {
    let fleet = Fleet::with_workers(&["web1"]);
    let old = json!({"v": 1, "kind": "announcement", "at": hostq_shared::wire::now(),
        "version": "0.1.0", "journal": uuid::Uuid::new_v4()});
    let hosts = format!("{}.hosts", fleet.namespace());
    assert!(fleet.amqp().publish(&hosts, "host.old", old.to_string().as_bytes()));
    for verb in ["copy", "fetch"] {
        fleet.run([verb, "all", "key.pub", "b"]).exits(2).says("files is missing on old;");
    }
}

#[test]
fn limited_broker_users_copy_and_those_from_before_the_stream_copy_small_files() {
    let fleet = fleet_with("--host new:p --host old --submitter new --submitter old");
    let mut definitions: Value = serde_json::from_str(&fleet.read("definitions.json")).unwrap();
    for kind in ["permissions", "topic_permissions"] {
        let of_old = |grant: &&mut Value| grant["user"].as_str().unwrap().ends_with("-old");
        for grant in definitions[kind].as_array_mut().unwrap().iter_mut().filter(of_old) {
            *grant = serde_json::from_str(&grant.to_string().replace("files", "none")).unwrap();
        }
    }
    let file = fleet.write("definitions.json", definitions.to_string());
    shared_broker().ctl(&["import_definitions", file.to_str().unwrap()]).unwrap();
    fleet.set_url(&url(&fleet, "submitter-new"));
    fleet.worker("new").url(&url(&fleet, "host-new")).args(["--pool", "p"]).start();
    fleet.worker("old").url(&url(&fleet, "host-old")).start();
    fleet.write("small", "a");
    fleet.write("large", noise(LARGE));

    copy(&fleet, "new,localhost", "large", "$HOSTQ_HOST").run().success();
    copy(&fleet, "pool:p", "large", "pooled").run().success();
    assert_ends(&first_task(copy(&fleet, "old", "large", "b"), 1), "failed", "hostq permissions");
    let by = |user, call: Call| call.env("HOSTQ_URL", url(&fleet, user)).run();
    by("submitter-old", copy(&fleet, "new", "large", "b")).exits(5).says("hostq permissions");
    by("submitter-old", copy(&fleet, "old", "small", "b")).success();
    by("submitter-old", fleet.hostq(["fetch", "old", &at(&fleet, "large"), "out"])).success();
    for user in ["host-new", "host-old", "submitter-new", "submitter-old"] {
        let said = by(user, fleet.hostq(["doctor"])).stdout;
        assert_eq!(said.contains("stream of files"), user.ends_with("old"), "{said}");
    }
}
