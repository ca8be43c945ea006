//! What `hostq copy` does when nothing goes wrong, and what it refuses.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, os::unix::fs::symlink};

use hostq_tests::Fleet;
use serde_json::json;

use super::*;
use crate::shorthand::{column, wait};

#[test]
fn a_small_file_arrives_once_and_a_new_mode_alone_is_a_change() {
    let fleet = Fleet::with_workers(&["web1"]);
    set_mode(fleet.write("tool", "one\n"), 0o770);
    let result = |options: &[&str]| {
        first_task(copy(&fleet, "web1", "tool", "bin/new/").args(options), 0)["result"].take()
    };
    let first = result(&[]);
    assert_eq!(first["dest"], at(&fleet, "bin/new/tool"));
    assert_eq!([&first["changed"], &first["mode"]], [&json!(true), &json!("0750")]);
    assert_eq!(result(&[])["changed"], false);
    assert_eq!(result(&["--mode", "g=,u-x"])["changed"], true);
    assert_eq!(result(&["--mode", "600"])["changed"], false);
    fleet.write("tool", "two\n");
    assert_eq!(result(&[])["mode"], "0600");
    assert_eq!(fleet.read("bin/new/tool"), "two\n");
    assert_eq!(names_in(fleet.path("bin/new")), ["tool"]);
    assert!(fleet.amqp().queue(&format!("{}.files", fleet.namespace())).is_none());
}

#[test]
fn a_large_file_crosses_the_broker_once_and_reaches_a_host_that_was_offline() {
    let (fleet, content) = (Fleet::with_workers(&["web1", "web2", "web3"]), noise(LARGE));
    fleet.write("large", &content);
    fleet.stop_worker("web3");
    let published = listen(&fleet, "tasks", "#");
    let dest = at(&fleet, "$HOSTQ_HOST/");
    let mut submitter = fleet.hostq(["copy", "all,localhost", "large", &dest, "-d"]).spawn();
    let job = submitter.wait().success().line();
    let bytes = published().len();
    assert!((LARGE..LARGE + 20_000).contains(&bytes), "{bytes}");
    fs::remove_file(fleet.path("large")).unwrap();
    fleet.start_worker("web3");
    wait(&fleet, &job).success();
    for host in ["web1", "web2", "web3", "localhost"] {
        assert_holds(&fleet, &format!("{host}/large"), &content);
    }
}

#[test]
fn files_of_every_size_around_a_boundary_arrive_and_only_the_changed_ones_count() {
    let (fleet, chunk) = (Fleet::with_workers(&["web1"]), hostq_shared::files::CHUNK_BYTES);
    let sizes = [0, chunk, 1, chunk - 1, 20 * chunk, chunk + 1, 0];
    let mut contents = sizes.map(noise);
    let changes = |contents: &[Vec<u8>]| {
        for (name, content) in contents.iter().enumerate() {
            fleet.write(&format!("tree/{name}"), content);
        }
        let task = first_task(copy(&fleet, "web1", "tree/", "there"), 0);
        for (name, content) in contents.iter().enumerate() {
            assert_holds(&fleet, &format!("there/{name}"), content);
        }
        task["result"]["changes"].clone()
    };
    assert_eq!(changes(&contents), 1 + sizes.len());
    (contents[2][0], contents[5][7]) = (!contents[2][0], !contents[5][7]);
    assert_eq!(changes(&contents), 2);
    assert_eq!(changes(&contents), 0);
}

#[test]
fn a_folder_goes_under_the_destination_with_its_links_empty_folders_and_odd_names() {
    let fleet = Fleet::with_workers(&["web1"]);
    let odd = OsStr::from_bytes(b"caf\xe9 $HOME\n");
    fleet.write("site/css/main.css", "a");
    fs::write(fleet.path("site").join(odd), "b").unwrap();
    fs::create_dir(fleet.path("site/empty")).unwrap();
    symlink("nowhere", fleet.path("site/link")).unwrap();
    nix::unistd::mkfifo(&fleet.path("site/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    copy(&fleet, "web1", "site", "www").run().success().says("left out");
    assert_eq!(fleet.read("www/site/css/main.css"), "a");
    assert_eq!(fs::read(fleet.path("www/site").join(odd)).unwrap(), b"b");
    assert_eq!(fs::read_link(fleet.path("www/site/link")).unwrap().as_os_str(), "nowhere");
    assert!(fleet.path("www/site/empty").is_dir());
    assert_eq!(first_task(copy(&fleet, "web1", "site", "www"), 0)["result"]["changed"], false);
    copy(&fleet, "web1", ".", "flat").cwd(fleet.path("site/css")).run().success();
    assert_eq!(names_in(fleet.path("flat")), ["main.css"]);
}

#[test]
fn a_copy_can_be_a_rollout_and_a_server_can_hold_one_but_neither_retry_nor_show_it() {
    let (fleet, content) = (Fleet::with_workers(&["web1", "web2"]), noise(LARGE));
    fleet.write("large", &content);
    let check = format!("test -s {}", at(&fleet, "$HOSTQ_HOST"));
    let rollout =
        copy(&fleet, "all", "large", "$HOSTQ_HOST").args(["--serial", "1", "--until", &check]);
    let rollout = rollout.run().success().json();
    assert_eq!(column(&rollout, "state"), json!(["succeeded", "succeeded"]));

    let server = fleet.serve("store.db", ["--key", "key"]);
    let after = ["--after", rollout["job"].as_str().unwrap()];
    copy(&fleet, "web1", "large", "held").args(after).run().success();
    assert_holds(&fleet, "held", &content);
    let failed = copy(&fleet, "web1", "large", "missing/large").run().exits(1).json();
    let job = failed["job"].as_str().unwrap();
    let page = format!("/jobs/{job}/0");
    hostq_tests::eventually("the server has it", || server.get(&page).status == 200);
    server.post(&format!("/api/jobs/{job}/retry"), "{}").says("does not have its source");
    server.get(&format!("{page}/stdout")).is(403);
}

#[test]
fn mistakes_are_refused_before_anything_is_sent() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("a", "a");
    fleet.write("large", noise(LARGE));
    let published = listen(&fleet, "tasks", "#");
    for (line, why) in [
        ("web1 missing /b", "No such file"),
        ("web1 /dev/zero /b", "neither a file nor a folder"),
        ("web1 a ", "the destination is empty"),
        ("web1 a /b --mode 999", "like 640"),
        ("web1 a /b --mode rwx", "like 640"),
        ("web1 a /b --owner :", "names nobody"),
    ] {
        fleet.hostq(["copy"]).args(line.split(' ')).run().exits(2).says(why);
    }
    copy(&fleet, "wbe1", "large", "b").run().exits(4);
    let small_broker = fleet.write("small.toml", "history_bytes = '1MiB'");
    copy(&fleet, "web1", "large", "b")
        .arg("--config")
        .arg(small_broker)
        .run()
        .exits(2)
        .says("room");
    copy(&fleet, "web1", "large", "b").arg("--dry-run").run().success();
    assert!(!String::from_utf8_lossy(&published()).contains("hq"));
    assert_eq!(fleet.run(["jobs", "--json"]).stdout, "");
}
