//! Repeating a submit, retrying a job, and finding jobs again.

use hostq_tests::Fleet;
use serde_json::json;

use crate::shorthand::*;

#[test]
fn repeating_a_submit_runs_nothing_twice_before_during_or_after_the_task() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.stop_worker("web1");
    let id = fleet.run(["id"]).success().line();
    let words = format!("web* --id {id}");
    for _ in 0..2 {
        assert_eq!(detach(&fleet, &words, GATED), id);
    }
    fleet.start_workers(&["web1", "web2"]);
    await_log(&fleet, 1);
    detach(&fleet, &words, GATED);
    fleet.write("go", "");
    for _ in 0..2 {
        let job = shell(&fleet, &words, GATED).arg("--json").run().success().json();
        assert_eq!(column(&job, "host"), json!(["web1"]));
    }
    shell(&fleet, &words, "echo other >>log").run().exits(2).says("different work");
    shell(&fleet, &format!("web2 --id {id}"), GATED).run().exits(2).says("different work");
    assert_eq!(log(&fleet), ["web1"]);
}

#[test]
fn repeating_a_confirmed_submit_adds_nothing_to_a_pool() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--pool", "p"]).start();
    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    fleet.write("items", "a\nb\n");
    for options in ["pool:p", "pool:p --each items"] {
        let words = format!("{options} --id {}", fleet.run(["id"]).line());
        assert_eq!(detach(&fleet, &words, "true"), detach(&fleet, &words, "true"));
    }
    let queue = fleet.amqp().queue(&format!("{}.pool.p", fleet.namespace())).unwrap();
    assert_eq!(queue.messages, 3);
}

#[test]
fn retry_makes_a_linked_job_of_just_the_pairs_that_did_not_succeed() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.write("items", "a\nb\n");
    let text = "[ -e mended ] || case $HOSTQ_HOST$HOSTQ_ITEM in web1b | web2a) exit 1; esac";
    let first = shell(&fleet, "all --json --each items --name nightly", text).run().exits(1).json();
    fleet.write("mended", "");
    let second = fleet.run(["retry", "--json", first["job"].as_str().unwrap()]).success().json();
    assert_eq!([&second["retry_of"], &second["name"]], [&first["job"], &first["name"]]);
    assert_eq!(column(&second, "host"), json!(["web1", "web2"]));
    assert_eq!(column(&second, "item"), json!(["b", "a"]));
    assert_eq!(status(&fleet, first["job"].as_str().unwrap()), first);
}

#[test]
fn jobs_are_found_by_state_host_name_tag_and_time() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    shell(&fleet, "web1 --name old --tag team=a", "true").run().success();
    let new = shell(&fleet, "all --json --name new --tag team=b", "[ $HOSTQ_HOST = web1 ]").run();
    let then = new.exits(1).json()["submitted_at"].as_str().unwrap().to_owned();
    for (filter, names) in [
        ("--state failed", &["new"][..]),
        ("--state succeeded", &["old"]),
        ("--host web2", &["new"]),
        ("--host web1 --state failed", &[]),
        ("--name old", &["old"]),
        ("--tag team=b", &["new"]),
        ("--since 1h", &["new", "old"]),
        (&format!("--since {then}"), &["new"]),
        ("--until 1h", &[]),
        ("--limit 1", &["new"]),
    ] {
        let jobs = fleet.hostq(["jobs", "--json"]).args(filter.split(' ')).run().success();
        let found: Vec<_> = jobs.json_lines().iter().map(|job| job["name"].clone()).collect();
        assert_eq!(found, names, "{filter}");
    }
}
