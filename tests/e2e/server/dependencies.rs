//! Jobs that the server holds: for other jobs, for a time, or under a unique key.

use std::{collections::HashSet, thread};

use hostq_producer::{Job, JobId, State, Timestamp};
use hostq_tests::{Fleet, eventually};
use hostq_worker::Context;

use serde_json::json;

use super::{driven_fleet, on_both_databases, start_trusting_workers, with_key, with_own_key};
use crate::{
    handlers::{POOL, serving, worker},
    library::soon,
    shorthand::*,
};

#[test]
fn each_condition_releases_or_skips_and_a_skip_reaches_those_that_wait_behind_it() {
    on_both_databases(|db| {
        let fleet = Fleet::new();
        start_trusting_workers(&fleet, &["web1", "web2"]);
        let _server = with_own_key(&fleet, db);
        let parent = detach(&fleet, "all", &format!("{GATED}; [ $me = web1 ]"));
        let child = |waits: String| detach(&fleet, &format!("web1 {waits}"), "true");
        let of_task = child(format!("--after {parent}/0"));
        let on_success = child(format!("--after {parent}"));
        let rest = [
            (child(format!("--after-failure {parent}")), "succeeded"),
            (child(format!("--after-failure {parent}/0")), "skipped"),
            (child(format!("--after {of_task} --after-any {parent}")), "succeeded"),
            (child(format!("--after {of_task} --after {on_success}")), "skipped"),
            (child(format!("--after-failure {on_success}")), "skipped"),
            (child(format!("--after-any {on_success}")), "succeeded"),
        ];
        let held = status(&fleet, &on_success)["tasks"][0].take();
        assert_eq!(
            (&held["state"], &held["reason"]),
            (&json!("held"), &json!(format!("it waits for {parent} to succeed")))
        );

        fleet.write("go.web1", "");
        wait(&fleet, &of_task).success();
        await_states(&fleet, &rest[2].0, &["held"]);
        fleet.write("go", "");
        assert_has(
            &wait(&fleet, &on_success).exits(1).json()["tasks"][0]["reason"],
            "did not succeed",
        );
        for (job, state) in rest {
            assert_eq!(column(&wait(&fleet, &job).json(), "state"), json!([state]));
        }
        shell(&fleet, &format!("pool:p --after {of_task}"), "true").run().success();
        for unknown in [JobId::generate().to_string(), format!("{parent}/2")] {
            shell(&fleet, &format!("web1 -d --after {unknown}"), "true").run().exits(4);
        }
        fleet.run(["retry", "--state", "skipped", "--yes"]).success().says("nothing to retry");
        assert_eq!(fleet.run(["jobs", "--json"]).json_lines().len(), 10);
    });
}

#[tokio::test]
async fn a_handler_reads_the_results_of_what_it_waited_for() {
    let fleet = Fleet::new();
    let _server = with_key(&fleet, "store.db");
    let sum = async |context: Context, own: u32| {
        let parents = context.parents().iter().map(|parent| parent.result_as::<u32>());
        Ok(own + parents.sum::<Result<u32, _>>()?)
    };
    serving(&fleet, worker(&fleet).handler("sum", sum), async |client| {
        let first = soon(client.submit(Job::module(POOL, "sum", 1))).await;
        let fan =
            soon(client.submit(Job::module(POOL, "sum", ()).each_args([10, 20]).after(first)))
                .await;
        let join =
            soon(client.run(Job::module(POOL, "sum", 100).after(fan).after_any(first))).await;
        assert_eq!(join.tasks[0].result_as::<u32>().unwrap(), 100 + 11 + 21 + 1);
        let never = soon(client.run(Job::module(POOL, "sum", 0).after_failure(first))).await;
        assert_eq!(never.tasks[0].state, State::Skipped);
    })
    .await;
}

#[test]
fn a_job_starts_at_its_time_and_one_far_off_is_never_pruned_and_can_be_cancelled() {
    let fleet = Fleet::new();
    start_trusting_workers(&fleet, &["web1"]);
    let server = fleet.serve("store.db", ["--key", "server", "--trust", "key.pub", "--keep", "2s"]);
    let far_off = ["--start-after 400d", "--start-at 2100-01-01T00:00Z"]
        .map(|option| detach(&fleet, &format!("web1 {option}"), "true"));
    await_reason(&fleet, &far_off[1], "until 2100-01-01T00:00:00Z");

    let time = Timestamp::now() + std::time::Duration::from_secs(3);
    let done =
        shell(&fleet, &format!("web1 --json --start-at {time}"), "true").run().success().json();
    assert!(
        done["tasks"][0]["started_at"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            .as_millisecond()
            >= time.as_millisecond()
    );
    let is_stored = |job: &str| server.get(&format!("/jobs/{job}")).status == 200;
    eventually("the one that ran is pruned", || !is_stored(done["job"].as_str().unwrap()));
    for job in far_off {
        assert!(is_stored(&job));
        fleet.run(["cancel", &job]).success();
        assert_eq!(column(&wait(&fleet, &job).json(), "state"), json!(["cancelled"]));
    }
}

#[test]
fn submits_that_race_for_a_unique_key_get_one_job_until_it_has_ended() {
    let (fleet, _server) = driven_fleet(&["web1"]);
    let submit = || detach(&fleet, "pool:p --unique report", GATED);
    let ids: HashSet<String> = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(submit)).map(|racer| racer.join().unwrap()).into()
    });
    let [first] = &Vec::from_iter(ids)[..] else { panic!("more than one job") };
    shell(&fleet, "web1 -d --unique report", "true")
        .run()
        .success()
        .says("nothing new was submitted");
    assert_ne!(&detach(&fleet, "web1 --unique other", "true"), first);
    fleet.write("go", "");
    wait(&fleet, first).success();
    let second = submit();
    wait(&fleet, &second).success();
    assert!(second != *first && log(&fleet).len() == 2);
}
