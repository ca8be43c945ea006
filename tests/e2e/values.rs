//! Arguments and results arrive exactly as they were written.

use std::fs;

use hostq_producer::Job;
use hostq_tests::Fleet;
use hostq_worker::{Context, Worker};
use serde_json::json;

use crate::{
    library::{broker, client, soon},
    pools::join,
    scene::executable,
};

fn with_module(text: &str) -> Fleet {
    let fleet = Fleet::new();
    fs::create_dir(fleet.path("modules")).unwrap();
    executable(&fleet, "modules/m", text);
    join(&fleet, "web1", "--module-dir modules");
    fleet
}

#[test]
fn numbers_of_any_size_reach_a_module_and_come_back_in_every_report() {
    let fleet = with_module("#!/bin/sh\nsed 's/,/,\\n/g'");
    let exact = r#"{"id":18446744073709551617,"price":0.10000000000000000001,"round":1.10}"#;
    let (spaced, for_ping) = (exact.replace(':', ": "), format!(r#"{{"data": {exact}}}"#));
    for (module, args) in [("m", &spaced), ("ping", &for_ping)] {
        let run = || fleet.hostq(["run", "web1", "-m", module, "-a", args]);
        assert!(run().run().success().stdout.contains(&format!("web1 = {exact}\n")));
        assert!(
            run().arg("--json").run().success().line().contains(&format!(r#""result":{exact}"#))
        );
    }
    let lines = fleet.run(["collect", "--db", "store.db", "--jsonl"]).success().stdout;
    assert_eq!(lines.matches(&format!(r#""result":{exact}"#)).count(), 4);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_takes_and_gives_128_bits() {
    let fleet = Fleet::new();
    let client = client(&fleet).await;
    soon(client.create_pool("p")).await;
    let worker = Worker::ephemeral(broker(&fleet), fleet.trust_file()).pool("p");
    let scenario = async {
        let mut task =
            soon(client.run(Job::module("pool:p", "less", u128::MAX))).await.tasks.remove(0);
        assert_eq!(task.result_as::<u128>().unwrap(), u128::MAX - 1);
        task.result = Some(json!("withheld"));
        assert_eq!(serde_json::to_value(&task).unwrap()["result"], "withheld");
    };
    worker
        .handler("less", async |_: Context, n: u128| Ok(n - 1))
        .run_until(scenario)
        .await
        .unwrap();
}

#[test]
fn a_masked_number_leaves_a_modules_json_whole() {
    let fleet = with_module("#!/bin/sh\necho \"{\\\"pin\\\": $PIN, \\\"all\\\": [9${PIN}9, 7]}\"");
    let call = fleet.hostq(["run", "web1", "--json", "-m", "m", "--secret-env", "PIN"]);
    let task = call.env("PIN", "4821").run().success().json()["tasks"][0].take();
    assert_eq!(task["result"], json!({"pin": "********", "all": ["9********9", 7]}));
}
