//! `hostq fetch`, and what a host cannot make it do.

use std::{
    fs,
    os::unix::fs::symlink,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hostq_producer::Fetched;
use hostq_shared::{DownloadExt, JobExt, files::Packed, wire::Bytes};
use hostq_tests::{Fleet, Relay, shared_broker};

use super::*;
use crate::library::{client, soon};

fn fetch(fleet: &Fleet, target: &str, source: &str) -> Call {
    fleet.hostq(["fetch", target, &at(fleet, source), "out"])
}

#[test]
fn each_hosts_file_or_folder_comes_into_its_own_folder() {
    let fleet = Fleet::new();
    // A fetch is not cut as other output is.
    fleet.worker("web1").config("worker.output_cap = '1MiB'").start();
    fleet.start_workers(&["web2", "web3"]);
    let large = noise(LARGE);
    fleet.write("web1/data", &large);
    set_mode(fleet.write("web2/data/sub/key", "hunter2"), 0o4600);
    fleet.write("localhost/data", "");
    symlink("sub/key", fleet.path("web2/data/inside")).unwrap();
    symlink("/etc/passwd", fleet.path("web2/data/outside")).unwrap();
    let run = || {
        let call =
            fetch(&fleet, "all,localhost", "$HOSTQ_HOST/data").args(["--secret-env", "TOKEN"]);
        call.env("TOKEN", "hunter2").run().exits(1).says("left out the link").stdout
    };
    let first = run();
    assert!(
        first.contains("web1 saved in out/web1") && first.contains("it does not exist"),
        "{first}"
    );
    assert_holds(&fleet, "out/web1/data", &large);
    assert_holds(&fleet, "out/localhost/data", b"");
    assert_eq!(fleet.read("out/web2/data/inside"), "hunter2");
    assert_eq!(mode_of(fleet.path("out/web2/data/sub/key")), 0o600);
    assert_eq!(names_in(fleet.path("out/web2/data")), ["inside", "sub"]);
    assert_eq!(names_in(fleet.path("out")), ["localhost", "web1", "web2"]);
    assert_eq!(run().matches(" unchanged in ").count(), 3);

    fleet.run(["fetch", "web1", "/proc/version", "out"]).success();
    assert_holds(&fleet, "out/web1/version", &fs::read("/proc/version").unwrap());
    let failed = fleet.run(["fetch", "web1", "/dev/zero", "out", "--json"]).exits(1).json();
    fleet.run(["retry", failed["job"].as_str().unwrap()]).exits(2).says("fetch again");
}

#[test]
fn a_name_that_a_host_sends_cannot_leave_its_folder_and_damage_changes_nothing() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("f", "good");
    let job = fleet.run(["id"]).line();
    let again = || fetch(&fleet, "web1", "f").args(["--id", &job]).run();
    again().success();
    fs::create_dir(fleet.path("elsewhere")).unwrap();
    symlink("../../elsewhere", fleet.path("out/web1/mine")).unwrap();

    let name = |name: &str| Bytes(name.into());
    let file = |path: &str| Packed::File { path: name(path), mode: 0o644 };
    let link = |path, target: &str| Packed::Link { path: name(path), target: name(target) };
    for (sent, why) in [
        (vec![file("../../elsewhere/f")], "could leave"),
        (vec![file(&at(&fleet, "elsewhere/f"))], "could leave"),
        (vec![file("mine/f")], "could leave"),
        (vec![Packed::Folder { path: name("mine") }, file("mine/f")], "it is a link"),
        (vec![link("l", &at(&fleet, "elsewhere")), file("l/f")], "could leave"),
        (vec![link("l", "mine"), file("l/f")], "could leave"),
        (vec![file("f"), Packed::Block(0), Packed::Digest("0".into())], "damaged"),
        (vec![file("f"), Packed::Block(u32::MAX)], "no longer has"),
    ] {
        let end = [Packed::Digest(hostq_shared::digest(b"")), Packed::End];
        let lines = [Packed::Begin { v: 1 }].into_iter().chain(sent).chain(end);
        let lines: String =
            lines.map(|line| serde_json::to_string(&line).unwrap() + "\n").collect();
        fleet.write(&format!("web1.state/output/{job}.0.1/stdout.0"), lines);
        again().exits(1).says(why);
        assert!(names_in(fleet.path("elsewhere")).is_empty());
        assert_eq!(fleet.read("out/web1/f"), "good");
    }
    assert_eq!(names_in(fleet.path("out/web1")), ["f", "l", "mine"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_library_downloads_to_an_exact_path_and_tells_its_failures_apart() {
    let fleet = Fleet::with_workers(&["web1"]);
    let client = client(&fleet).await;
    for confidential in [false, true] {
        fleet.write("f", confidential.to_string());
        for (source, expected) in [
            ("f", Fetched::Changed),
            ("f", Fetched::Unchanged),
            ("missing", Fetched::Missing),
            ("home", Fetched::IsFolder),
        ] {
            let job = Job::fetch_file("web1", at(&fleet, source));
            let job = soon(client.run(if confidential { job.confidential() } else { job })).await;
            assert_eq!(soon(client.download_file(&job, 0, fleet.path("a/b"))).await, expected);
        }
        assert_eq!(fleet.read("a/b"), confidential.to_string());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_download_goes_on_after_a_cut() {
    let (fleet, relay) = (Fleet::with_workers(&["web1"]), Relay::to(shared_broker().port()));
    fleet.set_url(&shared_broker().url_at(relay.port()));
    let (client, content) = (client(&fleet).await, noise(3 * LARGE));
    fleet.write("large", &content);
    let job = soon(client.run(Job::fetch("web1", at(&fleet, "large")))).await;
    let (received, out) = (AtomicU64::new(0), fleet.path("out"));
    let cutting = async {
        while received.load(Ordering::Relaxed) == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        relay.cut();
        relay.heal();
    };
    let (fetched, ()) =
        tokio::join!(soon(client.download_counting(&job, 0, &out, &received)), cutting);
    assert_eq!(fetched, Fetched::Changed);
    assert_holds(&fleet, "out/web1/large", &content);
    assert!(received.into_inner() < content.len() as u64 + 10_000);
}
