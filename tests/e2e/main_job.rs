//! The main job: fire a command at many hosts, leave, and come back for the results.

use hostq_tests::{Fleet, Relay, Signal, eventually, shared_broker};
use serde_json::{Value, json};

/// One field of every task.
pub fn column(job: &Value, field: &str) -> Value {
    job["tasks"].as_array().unwrap().iter().map(|task| task[field].clone()).collect()
}

/// Shell text that notes its start in the file `started`, and ends when the file `go` exists.
pub fn gate(fleet: &Fleet) -> String {
    let folder = fleet.dir().display();
    format!("echo >>'{folder}/started'; until [ -e '{folder}/go' ]; do sleep 0.05; done")
}

pub fn await_starts(fleet: &Fleet, count: usize) {
    eventually("the tasks have started", || fleet.read("started").len() >= count);
}

/// The first job ID in some text.
pub fn id_in(text: &str) -> String {
    let is_id = |word: &&str| word.len() == 36 && word.matches('-').count() == 4;
    let mut words = text.split(|c: char| !c.is_ascii_hexdigit() && c != '-');
    words.find(is_id).unwrap_or_else(|| panic!("no job ID in {text:?}")).into()
}

fn with_one_offline(online: &[&str], offline: &str) -> Fleet {
    let fleet = Fleet::with_workers(&[online, &[offline]].concat());
    fleet.stop_worker(offline);
    fleet.await_offline(offline);
    fleet
}

#[test]
fn one_id_gives_every_hosts_answer_to_a_reader_with_no_key_and_no_state() {
    let fleet = with_one_offline(&["web1", "web2"], "web3");
    let job =
        fleet.run(["run", "web*", "-d", "--shell", "echo out; echo err >&2"]).success().line();
    let read = |args: &[&str]| fleet.hostq(args).arg(&job).env_remove("HOSTQ_KEY").run();

    let two_done = json!(["succeeded", "succeeded", "queued"]);
    eventually("two are done", || column(&read(&["status", "--json"]).json(), "state") == two_done);
    let so_far = read(&["wait", "--for", "3s"]).exits(3).says(&format!("hostq wait {job}"));
    assert!(so_far.stdout.contains("web2 succeeded\nweb2 | out\nweb2 ! err\n"), "{so_far}");
    assert!(so_far.stdout.contains("web3 queued: the host is offline\n"), "{so_far}");
    assert!(so_far.stdout.ends_with("is not finished: 2 succeeded, 1 queued\n"), "{so_far}");

    fleet.start_worker("web3");
    let done = read(&["wait", "--json"]).success().json();
    assert_eq!(column(&done, "host"), json!(["web1", "web2", "web3"]));
    assert_eq!(column(&done, "stdout"), json!(["out\n", "out\n", "out\n"]));
    assert_eq!(column(&done, "stderr"), json!(["err\n", "err\n", "err\n"]));
    for _ in 0..2 {
        assert_eq!(read(&["status", "--json"]).success().json(), done);
    }
    assert_eq!(std::fs::read_dir(fleet.home()).unwrap().count(), 0);
}

#[test]
fn a_failure_has_its_reason_and_exits_1() {
    let fleet = Fleet::with_workers(&["web1"]);
    let job = fleet.run(["run", "all", "--json", "--shell", "exit 3"]).exits(1).json();
    let task = &job["tasks"][0];
    let expected = json!({"task": 0, "host": "web1", "item": null, "state": "failed",
        "reason": "exit code 3", "exit_code": 3, "signal": null, "stdout": "", "stderr": "",
        "truncated": false, "result": null, "attempts": 1});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(task.get(field), Some(value), "{field}");
    }
    assert!(task["started_at"].as_str().unwrap() <= task["finished_at"].as_str().unwrap());
    assert_eq!(job["finished"], true);
}

#[test]
fn a_task_signed_by_an_untrusted_key_is_rejected_and_nothing_runs() {
    let fleet = Fleet::with_workers(&["web1"]);
    let call = fleet.hostq(["run", "all", "--json", "--", "touch"]).arg(fleet.path("ran"));
    let job = call.env("HOSTQ_KEY", fleet.keygen("stranger")).run().exits(1).json();
    assert_eq!(column(&job, "state"), json!(["rejected"]));
    assert!(!fleet.path("ran").exists());
}

#[test]
fn a_mistyped_host_submits_nothing_and_gets_the_nearest_name() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let refusal = fleet.run(["run", "web1,wbe2", "-d", "--", "true"]).exits(4);
    assert_eq!(refusal.says(r#"(did you mean "web2"?); nothing was submitted"#).stdout, "");
    assert_eq!(fleet.run(["jobs", "--json"]).success().stdout, "");
}

#[test]
fn arguments_variables_and_input_arrive_exactly_as_typed() {
    let fleet = Fleet::with_workers(&["web1"]);
    let typed = ["16:10", "0755", "true", "$HOME; id", "{{ x }}", "", "--json", "--", "é\n"];
    let expected: String = typed.iter().map(|word| format!("<{word}>")).collect();
    let stdout =
        |call: hostq_tests::Call| call.run().success().json()["tasks"][0]["stdout"].clone();
    let run = |args: &[&str]| fleet.hostq(["run", "all", "--json"]).args(args);

    assert_eq!(stdout(run(&["--", "printf", "<%s>"]).args(typed)), expected);
    fleet.write("script", "#!/bin/sh\nprintf '<%s>' \"$@\"");
    assert_eq!(stdout(run(&["--script", "script", "--"]).args(typed)), expected);
    let call =
        run(&["--env", "A=b=$c", "--cwd", "/", "--stdin", "-", "--shell", "echo $A $PWD; cat"]);
    assert_eq!(stdout(call.stdin("in\r\n")), "b=$c /\nin\r\n");
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let traced = stdout(run(&["--shell", "echo $TRACEPARENT"]).env("TRACEPARENT", parent));
    assert!(traced.as_str().unwrap().starts_with(&parent[..36]), "{traced}");
}

#[test]
fn item_files_are_read_in_order_however_they_were_saved() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("windows", "\u{feff}a b\r\n\r\n  \r\n0755");
    fleet.write(
        "wide",
        "\u{feff}é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let call = fleet
        .hostq(["run", "all", "--json", "--each", "windows", "--each", "-", "--each", "wide"])
        .args(["--shell", r#"printf %s "$HOSTQ_ITEM""#]);
    let job = call.stdin("$(id) \n").run().success().says("keeps the white space").json();
    assert_eq!(column(&job, "item"), json!(["a b", "0755", "$(id) ", "é"]));
    assert_eq!(column(&job, "stdout"), column(&job, "item"));
}

#[test]
fn bash_text_that_the_shell_rejects_gets_a_hint() {
    let fleet = Fleet::with_workers(&["web1"]);
    let run = |shell| {
        fleet.run(["run", "all", "--executable", shell, "--shell", "sleep $[ RANDOM % 1 ]"])
    };
    run("dash").exits(1).says("--executable /bin/bash");
    assert!(!run("bash").success().stderr.contains("hint"));
}

#[test]
fn run_leaves_when_only_offline_hosts_are_left_and_their_tasks_stay_queued() {
    let fleet = with_one_offline(&["web1"], "web2");
    let left = fleet.run(["run", "all", "--json", "--", "true"]).exits(3);
    let job = left.says("only offline hosts are left (web2)").says("hostq wait").json();
    assert_eq!(column(&job, "state"), json!(["succeeded", "queued"]));
    assert_eq!(job["tasks"][1]["online"], false);

    fleet.start_worker("web2");
    fleet.run(["wait", job["job"].as_str().unwrap()]).success();
}

#[test]
fn ctrl_c_detaches_and_prints_the_command_that_comes_back() {
    for (options, verb) in [(&[][..], "wait"), (&["--serial", "1"], "resume")] {
        let fleet = Fleet::with_workers(&["web1", "web2"]);
        let mut run = fleet.hostq(["run", "all", "--shell", &gate(&fleet)]).args(options).spawn();
        await_starts(&fleet, 1);
        eventually("the job is named", || run.stderr().contains("2 tasks"));
        run.signal(Signal::SIGINT);
        let job = id_in(&run.stderr());
        run.wait().exits(3).says(&format!("`hostq {verb} {job}`"));

        fleet.write("go", "");
        fleet.run([verb, &job]).success();
        assert_eq!(fleet.read("started").len(), 2);
    }
}

#[test]
fn plain_lines_come_out_as_results_arrive() {
    let fleet = Fleet::with_workers(&["web1"]);
    let text = format!(r#"[ "$HOSTQ_ITEM" = quick ] || {{ {}; }}"#, gate(&fleet));
    let call = fleet.hostq(["run", "all", "--each", "-", "--shell", &text]);
    let mut run = call.stdin("quick\nslow\n").spawn();
    eventually("the first result is out", || run.stdout() == "web1 [quick] succeeded\n");
    fleet.write("go", "");
    assert_eq!(run.wait().success().stdout.lines().count(), 3);
}

#[test]
fn wait_rides_out_a_cut_link_and_its_limit_holds_on_a_silent_one() {
    let fleet = Fleet::with_workers(&["web1"]);
    let job = fleet.run(["run", "all", "-d", "--shell", &gate(&fleet)]).success().line();
    let relay = Relay::to(shared_broker().port());
    let wait =
        || fleet.hostq(["wait", &job]).env("HOSTQ_URL", shared_broker().url_at(relay.port()));
    let quick = fleet.run(["run", "all", "-d", "--", "true"]).success().line();
    let mut waiting = fleet
        .hostq(["wait", &quick, &job])
        .env("HOSTQ_URL", shared_broker().url_at(relay.port()))
        .spawn();
    eventually("it is past the first job", || waiting.stdout().contains(&quick));

    relay.cut();
    eventually("it has noticed", || waiting.stderr().contains("retrying"));
    fleet.write("go", "");
    relay.heal();
    waiting.wait().success();

    relay.silence();
    wait().args(["--for", "1s"]).run().exits(5).says("within the time given with --for");
}

#[test]
fn each_job_gets_its_own_answer_and_the_highest_code_wins() {
    let fleet = Fleet::with_workers(&["web1"]);
    let job = id_in(&fleet.run(["run", "all", "--", "true"]).success().stdout);
    let unknown = fleet.run(["id"]).line();
    let pasted = [job.to_uppercase(), job.replace('-', ""), format!("\"{job}\"\r")];
    for verb in ["status", "wait"] {
        let lines = fleet.hostq([verb, "--json"]).args(&pasted).run().success().json_lines();
        assert_eq!(lines.iter().map(|line| &line["job"]).collect::<Vec<_>>(), [&job, &job, &job]);

        let answers = fleet.run([verb, "--json", "item.ansible_job_id", &unknown, &job]).exits(4);
        let lines = answers.json_lines();
        assert!(lines[0]["error"].as_str().unwrap().contains("lacks its {{ }}"), "{answers}");
        assert!(lines[1]["error"].as_str().unwrap().contains("no job"), "{answers}");
        assert_eq!((&lines[1]["job"], &lines[2]["finished"]), (&json!(unknown), &json!(true)));
    }
}

#[test]
fn jobs_are_found_by_state_host_name_tag_and_time() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    fleet.run(["run", "all", "--name", "good", "--tag", "ticket=7", "--", "true"]).success();
    let found = |filter: &[&str]| {
        let jobs = fleet.hostq(["jobs", "--json"]).args(filter).run().success().json_lines();
        jobs.iter().map(|job| job["name"].clone()).collect::<Value>()
    };
    let bad = fleet.run(["run", "web2", "--json", "--name", "bad", "--", "false"]).exits(1).json();
    let then = bad["submitted_at"].as_str().unwrap();
    for (filter, names) in [
        (&["--since", "1h"][..], json!(["bad", "good"])),
        (&["--until", "2020-01-01"], json!([])),
        (&["--until", "1h"], json!([])),
        (&["--state", "failed"], json!(["bad"])),
        (&["--state", "succeeded"], json!(["good"])),
        (&["--since", then], json!(["bad"])),
        (&["--host", "web1", "--state", "failed"], json!([])),
        (&["--host", "WEB1"], json!(["good"])),
        (&["--name", "bad"], json!(["bad"])),
        (&["--tag", "ticket=7"], json!(["good"])),
        (&["--limit", "1"], json!(["bad"])),
    ] {
        assert_eq!(found(filter), names, "{filter:?}");
    }

    // With a host, a state is that host's own, and not the whole job's.
    fleet.run(["run", "all", "--name", "mixed", "--shell", "[ $HOSTQ_HOST = web1 ]"]).exits(1);
    assert_eq!(found(&["--state", "failed"]), json!(["mixed", "bad"]));
    assert_eq!(found(&["--state", "succeeded"]), json!(["good"]));
    assert_eq!(found(&["--host", "web1", "--state", "failed"]), json!([]));
}
