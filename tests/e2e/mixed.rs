//! Release 1 and the present sources on one broker. `scripts/test-mixed` runs these.

use std::{env, path::PathBuf, sync::LazyLock};

use hostq_tests::{Background, Call, Fleet, Signal, eventually, hostq_binary, shared_broker};
use serde_json::{Value, json};

use self::Release::{New, Old};
use crate::{
    aiming::assert_in_waves,
    batches::{await_takers, queue, strand},
    features::{LARGE, ping},
    permissions::url,
    scene::{Held, assert_ends},
    shorthand::{GATED, attend, await_states, column, log, shell},
};

static RELEASE_1: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("HOSTQ_RELEASE_1").expect("run this through scripts/test-mixed").into()
});

#[derive(Clone, Copy, Debug)]
enum Release {
    Old,
    New,
}

impl Release {
    fn binary(self) -> PathBuf {
        match self {
            Old => RELEASE_1.clone(),
            New => hostq_binary().into(),
        }
    }

    /// A command. `words` has its arguments, with spaces between.
    fn hostq(self, fleet: &Fleet, words: &str) -> Call {
        fleet.command(self.binary()).args(words.split(' '))
    }

    /// Submits shell text that runs in the fleet's folder, and gives the job's ID.
    fn submit(self, fleet: &Fleet, words: &str, text: &str) -> String {
        let call = self.hostq(fleet, &format!("run -d {words} --cwd")).arg(fleet.dir());
        call.args(["--shell", text]).run().success().line()
    }

    /// Starts a host of the pool `p`, with one slot.
    fn join(self, fleet: &Fleet, name: &str) {
        let worker = fleet.worker(name).binary(self.binary());
        worker.args(["--pool", "p", "--concurrency", "1"]).start();
    }

    fn ephemeral(self, fleet: &Fleet, url: &str) -> Background {
        let call = self.hostq(fleet, "worker --ephemeral --pool p --trust key.pub");
        let worker = call.env("HOSTQ_URL", url).env("TMPDIR", fleet.dir()).spawn();
        eventually("it is connected", || worker.stderr().contains("is connected"));
        worker
    }
}

/// The hosts `old` and `new`.
fn mixed_fleet() -> Fleet {
    let fleet = Fleet::new();
    Old.join(&fleet, "old");
    New.join(&fleet, "new");
    fleet
}

/// What both releases must say alike of a task.
fn facts(task: &Value) -> Value {
    let fields =
        ["job", "task", "host", "state", "exit_code", "attempts", "stdout", "stderr", "result"];
    fields.iter().map(|field| task[field].clone()).collect()
}

/// Waits for a job with each release, checks that they agree, and gives the job.
#[track_caller]
fn read_by_both(fleet: &Fleet, job: &str) -> Value {
    let [old, new] =
        [Old, New].map(|reader| reader.hostq(fleet, &format!("wait --json {job}")).run());
    let tasks = |job: Value| job["tasks"].as_array().unwrap().iter().map(facts).collect::<Vec<_>>();
    assert_eq!((old.code, tasks(old.json())), (new.code, tasks(new.json())));
    new.json()
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn old_and_new_share_jobs_pools_cancels_and_logs() {
    let fleet = mixed_fleet();
    fleet.write("items", "a\nb\n");
    for submitter in [Old, New] {
        let job = submitter.submit(&fleet, "old,new", "echo $HOSTQ_HOST");
        assert_eq!(column(&read_by_both(&fleet, &job), "stdout"), json!(["old\n", "new\n"]));

        // Neither first attempt ends before both workers hold one, so each release sends a retry.
        let fails_once = "test -e $HOSTQ_JOB.$HOSTQ_ITEM && exit
            touch $HOSTQ_JOB.$HOSTQ_ITEM $HOSTQ_JOB.$HOSTQ_HOST
            until [ -e $HOSTQ_JOB.old ] && [ -e $HOSTQ_JOB.new ]; do sleep 0.1; done; exit 1";
        let job = submitter.submit(&fleet, "pool:p --each items --retries 1", fails_once);
        let ended = read_by_both(&fleet, &job);
        assert_eq!(column(&ended, "state"), json!(["succeeded", "succeeded"]));
        assert_eq!(column(&ended, "attempts"), json!([2, 2]));
    }
    for (submitter, other) in [(Old, New), (New, Old)] {
        for target in ["old,new", "pool:p --each items"] {
            let job = submitter.submit(&fleet, target, "echo from $HOSTQ_HOST; sleep 600");
            await_states(&fleet, &job, &["running", "running"]);
            eventually("the other release reads both logs", || {
                ["old", "new"].iter().all(|host| {
                    let logs = other.hostq(&fleet, &format!("logs {job} --host {host}")).run();
                    logs.stdout.contains(&format!("from {host}"))
                })
            });
            other.hostq(&fleet, &format!("cancel {job}")).run().success();
            let ended = read_by_both(&fleet, &job);
            assert_eq!(column(&ended, "state"), json!(["cancelled", "cancelled"]));
        }
    }
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn old_and_new_collectors_agree_and_the_new_one_carries_on_the_old_store() {
    let fleet = mixed_fleet();
    let collect = |collector: Release, db: &str| {
        let lines = collector.hostq(&fleet, &format!("collect --jsonl --db {db}")).run().success();
        let mut tasks: Vec<_> = lines.json_lines().iter().map(facts).collect();
        tasks.sort_by_key(Value::to_string);
        tasks
    };
    let run_jobs = || {
        let jobs = [(Old, "all"), (New, "all"), (Old, "pool:p"), (New, "pool:p")].map(
            |(submitter, target)| {
                submitter.submit(&fleet, target, "echo é; test $HOSTQ_HOST = old")
            },
        );
        jobs.map(|job| (read_by_both(&fleet, &job), job))
    };
    let jobs = run_jobs();
    let first = collect(Old, "old.db");
    assert_eq!((first.len(), &first), (6, &collect(New, "new.db")));

    // Without the history, a reader has only the collector to go by.
    let answers_alone = |collector: Release, db: &str| {
        let _collector = collector.hostq(&fleet, &format!("collect --follow --db {db}")).spawn();
        for (expected, job) in &jobs {
            eventually("the collector answers", || fleet.run(["status", job]).code <= 1);
            assert_eq!(read_by_both(&fleet, job)["tasks"], expected["tasks"]);
        }
    };
    fleet.command("sh").args(["-c", "mkdir kept && cp old.db* kept"]).run().success();
    run_jobs();
    let second = collect(New, "old.db");
    assert_eq!((second.len(), &second), (6, &collect(New, "new.db")));

    for host in ["old", "new"] {
        fleet.stop_worker(host);
    }
    fleet.amqp().delete_queue(&format!("{}.history", fleet.namespace()));
    answers_alone(Old, "kept/old.db");
    answers_alone(New, "old.db");
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn a_new_worker_takes_over_an_old_workers_running_task() {
    let fleet = Fleet::new();
    Old.join(&fleet, "web1");
    let held = Held::start(&fleet, "web1", &[]);
    let waiting = Old.submit(&fleet, "web1", "echo waited");
    held.await_output();
    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    New.join(&fleet, "web1");
    held.let_go();
    held.assert_is_true(&read_by_both(&fleet, &held.job)["tasks"][0]);
    assert_eq!(column(&read_by_both(&fleet, &waiting), "stdout"), json!(["waited\n"]));
    assert!(ping(&fleet, "web1", LARGE).run().success().stdout.contains(LARGE));
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn a_new_ephemeral_worker_needs_no_new_broker_user_and_is_no_host_to_release_1() {
    let fleet = Fleet::new();
    let users = "permissions --passwords secrets --ephemeral p --submitter alice";
    let file = fleet.write("users.json", Old.hostq(&fleet, users).run().success().stdout);
    shared_broker().ctl(&["import_definitions", file.to_str().unwrap()]).unwrap();
    let (admin, old_user) = (fleet.url(), url(&fleet, "ephemeral-p"));
    fleet.set_url(&url(&fleet, "submitter-alice"));

    let worker = New.ephemeral(&fleet, &old_user);
    for submitter in [Old, New] {
        submitter.hostq(&fleet, "run pool:p -- true").run().success();
    }
    assert!(ping(&fleet, "pool:p", LARGE).run().success().stdout.contains(LARGE));
    let log = worker.stderr();
    assert!(log.contains("unannounced") && log.matches("is connected").count() == 1, "{log}");
    assert!(!log.contains("REFUSED"), "{log}");
    let doctor = New.hostq(&fleet, "doctor").env("HOSTQ_URL", old_user).run();
    assert!(doctor.stdout.contains("import it again"), "{doctor}");

    fleet.set_url(&admin);
    Old.join(&fleet, "old");
    let hosts = || Old.hostq(&fleet, "hosts --json").run().success().json_lines();
    let before = hosts();
    let announced = New.ephemeral(&fleet, &admin);
    assert!(!announced.stderr().contains("unannounced"));
    assert_eq!((before.len(), &before), (1, &hosts()));
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn new_work_for_an_old_worker_is_refused_or_rejected_and_never_rounded() {
    let fleet = mixed_fleet();
    for target in ["all", "pool:p"] {
        let refused = ping(&fleet, target, LARGE).run().exits(2);
        refused.says("exact_numbers is missing on old;").says("nothing was submitted");
    }
    assert_eq!(fleet.run(["jobs", "--json"]).stdout, "");
    let ordinary = format!(r#"[18446744073709551615,0.1,"{LARGE}"]"#);
    assert!(ping(&fleet, "old", &ordinary).run().success().stdout.contains(&ordinary));

    // Release 1's ephemeral workers are on no roster, so only they can refuse.
    for host in ["old", "new"] {
        fleet.stop_worker(host);
        fleet.await_offline(host);
    }
    fleet.run(["hosts", "forget", "old"]).success();
    let _unannounced = Old.ephemeral(&fleet, &fleet.url());
    let job = ping(&fleet, "pool:p", LARGE).arg("-d").run().success().line();
    assert_ends(&read_by_both(&fleet, &job)["tasks"][0], "rejected", "exact_numbers");
    for collector in [Old, New] {
        let lines = collector.hostq(&fleet, &format!("collect --jsonl --db {collector:?}.db"));
        assert!(lines.run().success().stdout.contains("rejected"));
    }
    Old.hostq(&fleet, "jobs").run().success();
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn an_old_worker_runs_waves_and_release_1_will_not_resume_or_retry_them() {
    let fleet = Fleet::new();
    fleet.worker("old").binary(Old.binary()).start();
    fleet.write("items", "a\nb\nc\n");
    let text = format!("{GATED}; [ $me != c ]");
    let (mut driver, job) = attend(shell(&fleet, "old --each items --serial 1,100%", &text));
    await_states(&fleet, &job, &["running", "held", "held"]);
    driver.signal(Signal::SIGKILL);
    driver.wait();
    fleet.write("go", "");
    Old.hostq(&fleet, &format!("resume {job}")).run().exits(2).says("needs a later hostq");
    assert_eq!(log(&fleet), ["a"]);

    fleet.run(["resume", &job]).exits(1);
    let ended = read_by_both(&fleet, &job);
    assert_eq!(column(&ended, "state"), json!(["succeeded", "succeeded", "failed"]));
    assert_in_waves(&ended, &[1, 2]);
    Old.hostq(&fleet, &format!("retry {job}")).run().exits(2).says("needs a later hostq");
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn drain_wait_needs_no_new_broker_user_and_claims_nothing_of_an_old_worker() {
    let fleet = Fleet::new();
    let users = "permissions --passwords secrets --host old --host new --submitter alice";
    let file = fleet.write("users.json", Old.hostq(&fleet, users).run().success().stdout);
    shared_broker().ctl(&["import_definitions", file.to_str().unwrap()]).unwrap();
    fleet.set_url(&url(&fleet, "submitter-alice"));
    for (release, name) in [(Old, "old"), (New, "new")] {
        fleet
            .worker(name)
            .binary(release.binary())
            .url(&url(&fleet, &format!("host-{name}")))
            .start();
    }
    New.hostq(&fleet, "hosts drain new --wait").run().success();
    New.hostq(&fleet, "hosts drain all --wait")
        .run()
        .exits(1)
        .says("old cannot say whether it is idle");
    eventually("it has obeyed", || fleet.run(["hosts", "old", "--json"]).json()["drained"] == true);

    for words in ["all --even-if-drained", "all --even-if-drained --dry-run"] {
        shell(&fleet, words, "true").run().exits(2).says("even_if_drained is missing on old;");
    }
    shell(&fleet, "new --even-if-drained", "true").run().success();
    fleet.stop_worker("new");
    assert_eq!(fleet.run(["hosts", "new", "--json"]).json()["drained_by"]["comment"], "hostq");
    assert_eq!(Old.hostq(&fleet, "hosts --json").run().success().json_lines().len(), 2);
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn release_1_takes_a_journal_back_and_leaves_no_wrong_name_on_a_drain() {
    let fleet = Fleet::new();
    let host = || fleet.run(["hosts", "--json"]).json();
    let switch_to = |release: Release| {
        fleet.stop_worker("web1");
        fleet.await_offline("web1");
        release.join(&fleet, "web1");
    };
    New.join(&fleet, "web1");
    Old.hostq(&fleet, "hosts drain web1").run().success();
    eventually("the key is named", || host()["drained_by"]["fingerprint"].is_string());

    switch_to(Old);
    Old.hostq(&fleet, "hosts enable web1").run().success();
    Old.hostq(&fleet, "run web1 -- true").run().success();
    Old.hostq(&fleet, "hosts drain web1").run().success();
    eventually("it is drained", || host()["drained"] == true);
    switch_to(New);
    assert_eq!(json!([host()["drained"], host()["drained_by"]]), json!([true, null]));
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn an_old_worker_gets_its_share_of_a_large_job_and_loses_no_stranded_batch() {
    let fleet = Fleet::new();
    let stranded = strand(&fleet, 10);
    Old.join(&fleet, "old");
    eventually("doctor names them", || fleet.run(["doctor"]).stdout.contains("stranded"));
    New.join(&fleet, "new");
    assert_eq!(column(&read_by_both(&fleet, &stranded), "host"), json!(vec!["new"; 10]));

    await_takers(&fleet, 1);
    eventually("both take orders", || queue(&fleet, "pool").consumers == 2);
    let meet = "touch $HOSTQ_HOST; until [ -e old ] && [ -e new ]; do sleep 0.1; done";
    let job = New.submit(&fleet, "pool:p --each items", meet);
    assert_eq!(column(&read_by_both(&fleet, &job), "state"), json!(vec!["succeeded"; 10]));
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn broker_users_of_release_1_send_and_take_single_orders() {
    let fleet = Fleet::new();
    let users = "permissions --passwords secrets --ephemeral p --submitter alice";
    let file = fleet.write("users.json", Old.hostq(&fleet, users).run().success().stdout);
    shared_broker().ctl(&["import_definitions", file.to_str().unwrap()]).unwrap();
    fleet.write("items", "x\n".repeat(20));
    let as_alice =
        |words| New.hostq(&fleet, words).env("HOSTQ_URL", url(&fleet, "submitter-alice"));

    let _takes_batches = New.ephemeral(&fleet, &fleet.url());
    await_takers(&fleet, 1);
    as_alice("run pool:p --each items -m ping").run().success();
    assert!(as_alice("doctor").run().stdout.contains("not use batches"));

    let limited = New.ephemeral(&fleet, &url(&fleet, "ephemeral-p"));
    New.hostq(&fleet, "run pool:p --each items -m ping").run().success();
    let log = limited.stderr();
    assert!(
        log.contains("may not take batches") && log.matches("is connected").count() == 1,
        "{log}"
    );
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn an_old_reader_sees_a_task_that_reports_as_running_and_an_old_worker_adopts_it() {
    use crate::progress::{await_done, report};
    let fleet = Fleet::with_workers(&["web1"]);
    let job = New.submit(&fleet, "web1", &format!("{}; {GATED}", report("1 2")));
    await_done(&fleet, &job, 1);
    let seen = &Old.hostq(&fleet, &format!("status --json {job}")).run().json()["tasks"][0];
    assert!(seen["state"] == "running" && seen["attempts"] == 1 && seen["reason"].is_null());
    fleet.kill_worker("web1");
    Old.join(&fleet, "web1");
    fleet.write("go", "");
    assert_eq!(column(&read_by_both(&fleet, &job), "state"), json!(["succeeded"]));
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn a_pause_or_a_rate_that_an_old_worker_will_not_obey_is_no_success() {
    let fleet = Fleet::new();
    let _workers = [New.ephemeral(&fleet, &fleet.url()), Old.ephemeral(&fleet, &fleet.url())];
    eventually("both take orders", || queue(&fleet, "pool").consumers == 2);
    New.hostq(&fleet, "pools limit p 5/s")
        .run()
        .exits(1)
        .says("1 worker of the pool will not obey");
    Old.join(&fleet, "old");
    New.hostq(&fleet, "pools pause p").run().exits(1).says("old will not obey the pause");
    assert_eq!(crate::pool_controls::pool(&fleet)["disobeying"], 2);
    New.hostq(&fleet, "pools resume p").run().success();
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn old_workers_run_each_tasks_own_arguments_and_release_1_will_not_retry_them() {
    let fleet = mixed_fleet();
    fleet.write(
        "args",
        (0..10).map(|data| format!("{}\n", json!({"data": data}))).collect::<String>(),
    );
    for target in ["old", "new", "pool:p"] {
        let words = format!("run {target} -m ping --each-args args --json");
        let done = New.hostq(&fleet, &words).run().success().json();
        assert_eq!(column(&done, "result"), json!(Vec::from_iter(0..10)), "{target}");
    }
    fleet.write("args", "{\"bad\": 1}\n");
    let failed = New.hostq(&fleet, "run new -m ping --each-args args --json").run().exits(1).json();
    Old.hostq(&fleet, &format!("retry {}", failed["job"].as_str().unwrap())).run().exits(2);
}

#[test]
#[ignore = "needs release 1: scripts/test-mixed"]
fn an_old_worker_gets_no_copy_or_rejects_it_and_release_1_reads_the_job() {
    let fleet = mixed_fleet();
    let dest = format!("{}/copied", fleet.dir().display());
    fleet.run(["copy", "all", "key.pub", &dest]).exits(2).says("files is missing on old;");
    let job = fleet.run(["copy", "new", "key.pub", &dest, "-d"]).success().line();
    assert_eq!(read_by_both(&fleet, &job)["tasks"][0]["result"]["changed"], true);

    for host in ["old", "new"] {
        fleet.stop_worker(host);
        fleet.await_offline(host);
    }
    fleet.run(["hosts", "forget", "old"]).success();
    let _unannounced = Old.ephemeral(&fleet, &fleet.url());
    let job = fleet.run(["copy", "pool:p", "key.pub", &dest, "-d"]).success().line();
    assert_ends(&read_by_both(&fleet, &job)["tasks"][0], "rejected", "copy");
    Old.hostq(&fleet, "jobs").run().success();
    Old.hostq(&fleet, &format!("retry {job}")).run().exits(2);
}
