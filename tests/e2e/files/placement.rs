//! The library's options for a copy, which mean what those of Ansible's `copy` do.

use std::{fs, os::unix::fs::symlink};

use hostq_producer::{Client, JobId, JobStatus, LogPiece, OutputStream};
use hostq_shared::{JobExt, OpenLedger, derive_id};
use hostq_tests::Fleet;
use serde_json::json;

use super::*;
use crate::{
    library::{client, soon},
    secrets::copy_history,
    shorthand::assert_has,
};

fn to(fleet: &Fleet, dest: &str, set: impl FnOnce(&mut Placement)) -> Placement {
    let mut to = Placement::at(at(fleet, dest));
    set(&mut to);
    to
}

fn text(content: &str, to: Placement) -> Job {
    Job::copy("web1", Source::bytes(content.as_bytes()), to)
}

async fn result(client: &Client, job: Job) -> Value {
    soon(client.run(job)).await.tasks.remove(0).result.unwrap()
}

async fn whole_result(client: &Client, job: &JobStatus) -> Value {
    assert!(job.tasks[0].truncated);
    let (mut logs, mut all) = (client.logs(job, 0, OutputStream::Stdout).unwrap(), Vec::new());
    while let Some(LogPiece::Bytes(bytes)) = soon(logs.next()).await {
        all.extend(bytes);
    }
    serde_json::from_slice(&all).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn paths_links_and_force_are_as_in_ansible() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    let place = async |content, dest, set: fn(&mut Placement)| {
        result(&client, text(content, to(&fleet, dest, set))).await
    };
    assert_has(&place("a", "no/such", |_| {}).await["msg"], "/no does not exist");
    assert_eq!(place("a", "home", |_| {}).await["msg"], "can not use content with a dir as dest");
    assert_has(
        &place("a", "f", |to| to.mode = Some("u+q".into())).await["msg"],
        "octal or symbolic",
    );
    assert_has(
        &place("a", "f", |to| to.owner = Some("no-one".into())).await["msg"],
        "look up user",
    );
    assert!(!fleet.path("f").exists());

    let astray = soon(client.run(text("a", Placement::at("f")).cwd(at(&fleet, "no")))).await;
    assert!(astray.tasks[0].reason.as_ref().unwrap().contains("does not exist"));

    let named = Source::named_bytes("n.conf", &b"a"[..]);
    let under = to(&fleet, "x/y/", |to| to.directory_mode = Some("0750".into()));
    assert_eq!(result(&client, Job::copy("web1", named, under)).await["mode"], "0644");
    assert_eq!([mode_of(fleet.path("x")), mode_of(fleet.path("x/y"))], [0o750; 2]);
    let at_home = text("a", Placement::at("~/${NAME}")).env("NAME", "f");
    result(&client, at_home.env("HOME", at(&fleet, "home"))).await;
    assert_eq!(fleet.read("home/f"), "a");

    symlink("home/f", fleet.path("link")).unwrap();
    assert_eq!(place("b", "link", |to| to.force = false).await["changed"], false);
    assert_has(&place("b", "link", |to| to.follow = true).await["dest"], "home/f");
    assert_eq!(place("c", "link", |_| {}).await["state"], "file");
    assert_eq!([fleet.read("home/f"), fleet.read("link")], ["b", "c"]);

    let kept = result(&client, text("d", to(&fleet, "unused", |to| to.temporary = true))).await;
    let folder = kept["folder"].as_str().unwrap();
    assert_eq!(fs::read(kept["dest"].as_str().unwrap()).unwrap(), b"d");
    assert_eq!(mode_of(folder), 0o700);
    fs::remove_dir_all(folder).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn only_a_valid_file_takes_its_place_and_the_old_one_is_backed_up() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    set_mode(fleet.write("my etc/app.sh", "old"), 0o750);
    let checked = to(&fleet, "my etc/app.sh", |to| {
        (to.backup, to.validate) = (true, Some("%s 'a b'".into()))
    });
    let refused =
        result(&client, text("#!/bin/sh\necho ${0##*.} $1; exit 3", checked.clone())).await;
    assert_eq!(
        refused,
        json!({"changed": false, "failed": true, "msg": "failed to validate", "exit_status": 3,
            "stdout": "sh a b\n", "stderr": ""})
    );
    assert_eq!(names_in(fleet.path("my etc")), ["app.sh"]);
    let accepted = result(&client, text("#!/bin/sh\n", checked)).await;
    let backup = accepted["backup_file"].as_str().unwrap();
    assert!(backup.contains("/app.sh.") && backup.contains('@') && backup.ends_with('~'));
    assert_eq!((fs::read_to_string(backup).unwrap(), mode_of(backup)), ("old".into(), 0o750));
    assert_eq!(fleet.read("my etc/app.sh"), "#!/bin/sh\n");

    let slow = to(&fleet, "slow/f", |to| to.validate = Some("tail -f %s".into()));
    fleet.write("slow/f", "old");
    let job = soon(client.run(text("new", slow).timeout(std::time::Duration::from_secs(1)))).await;
    assert_eq!(job.tasks[0].state.as_str(), "timed_out");
    assert_eq!(
        (names_in(fleet.path("slow")), fleet.read("slow/f")),
        (vec!["f".into()], "old".into())
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_check_changes_nothing_and_the_old_text_of_a_diff_stays_out_of_the_history() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (client, history) = (client(&fleet).await, copy_history(&fleet));
    let checking = |dest| text("new", to(&fleet, dest, |to| (to.check, to.diff) = (true, true)));
    for (old, field, expected) in [
        (b"hunter2".to_vec(), "before", json!("hunter2")),
        (b"a\0b".to_vec(), "dst_binary", json!(1)),
        (vec![b'x'; 104_449], "dst_larger", json!(104_448)),
    ] {
        fleet.write("f", &old);
        for job in [checking("f"), checking("f").confidential()] {
            let whole = whole_result(&client, &soon(client.run(job)).await).await;
            assert_eq!([&whole["changed"], &whole["diff"][0][field]], [&json!(true), &expected]);
        }
        assert_holds(&fleet, "f", &old);
    }
    assert!(!String::from_utf8_lossy(&history()).contains("hunter2"));
    fleet.write("f", "new");
    assert!(!soon(client.run(checking("f"))).await.tasks[0].truncated);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_mirror_deletes_what_the_source_lacks_but_nothing_excluded_or_behind_a_link() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    for name in
        ["src/a", "src/d/b", "src/own.log", "dest/a/x", "dest/old/x", "dest/logs/1.log", "other/x"]
    {
        fleet.write(name, name);
    }
    set_mode(fleet.path("src/d/b"), 0o604);
    symlink("a", fleet.path("src/followed")).unwrap();
    symlink("..", fleet.path("src/d/loop")).unwrap();
    symlink("../other", fleet.path("dest/d")).unwrap();
    let mirror = async |check| {
        let source = Source::path(at(&fleet, "src/")).follow_links(true).exclude(["*.log"]);
        let to = to(&fleet, "dest", |to| {
            (to.delete, to.check, to.mode) = (true, check, Some("preserve".into()));
        });
        result(&client, Job::copy("web1", source, to)).await["changed"].take()
    };
    assert_eq!(mirror(true).await, true);
    assert_eq!(names_in(fleet.path("dest")), ["a", "d", "logs", "old"]);
    assert_eq!(mirror(false).await, true);
    assert_eq!(names_in(fleet.path("dest")), ["a", "d", "followed", "logs"]);
    assert_eq!(names_in(fleet.path("other")), ["x"]);
    assert_eq!(
        (fleet.read("dest/followed"), mode_of(fleet.path("dest/d/b"))),
        ("src/a".into(), 0o604)
    );
    assert!(fleet.path("dest/d/loop").is_symlink() && !fleet.path("dest/followed").is_symlink());
    assert_eq!([mirror(true).await, mirror(false).await], [false; 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_resumed_play_finds_its_copy_even_if_the_source_has_moved() {
    let (fleet, content) = (Fleet::with_workers(&["web1"]), noise(LARGE));
    let play = JobId::generate();
    for (source, resume) in [("here/large", false), ("gone/large", true)] {
        fleet.write("here/large", &content);
        let client = client(&fleet).await;
        let ledger = soon(client.ledger(play, resume)).await;
        soon(ledger.flush()).await;
        let job = copy_job(&fleet, source, Placement::at(at(&fleet, "there"))).step_of(play);
        let watch = soon(ledger.start(derive_id(play, "step"), job, false)).await;
        assert_eq!(soon(watch.finish()).await.tasks[0].result.as_ref().unwrap()["changed"], true);
        client.close().await;
    }
    assert_holds(&fleet, "there", &content);
}
