//! Input past a limit, and messages that no hostq would send.

use hostq_shared::{JobId, Key, Signing};
use hostq_tests::{
    Amqp, Fleet, eventually,
    lapin::{
        BasicProperties,
        types::{AMQPValue, FieldTable},
    },
};
use serde_json::{Value, json};

use crate::scene::{Held, assert_ends, outcome, run};

/// A signed order for web1, which notes each of its starts.
fn order(fleet: &Fleet, changes: Value) -> (String, Vec<u8>) {
    let job = JobId::generate().to_string();
    let mut order = json!({
        "v": 1, "kind": "order", "namespace": fleet.namespace(), "target": "host.web1", "job": job,
        "deadline": "2999-01-01T00:00:00Z", "tasks": [{"task": 0}],
        "work": {"action": {"shell": "echo >>starts"}, "cwd": fleet.dir()},
    });
    order.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    (job, order.to_string().into())
}

fn send_signed(fleet: &Fleet, amqp: &Amqp, body: &[u8]) {
    let (seal, mut headers) = (Key::read(fleet.key()).unwrap().seal(body), FieldTable::default());
    headers.insert("x-hostq-key".into(), AMQPValue::LongString(seal.key.into()));
    headers.insert("x-hostq-signature".into(), AMQPValue::LongString(seal.signature.into()));
    let (tasks, properties) = (format!("{}.tasks", fleet.namespace()), BasicProperties::default());
    assert!(amqp.publish_with(&tasks, "host.web1", body, properties.with_headers(headers)));
}

#[test]
fn input_past_a_limit_exits_2_naming_it_and_nothing_is_submitted() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("large", vec![b'#'; (10 << 20) + 1]);
    fleet.write("many", "x\n".repeat(5_000_001));
    fleet.write("long", "x".repeat((64 << 10) + 1));
    for (args, limit) in [
        (&["--script", "large"][..], "10 MiB"),
        (&["--stdin", "large", "--", "true"], "10 MiB"),
        (&["--stdin", "/dev/zero", "--", "true"], "10 MiB"),
        (&["--each", "many", "--", "true"], "5000000"),
        (&["--each", "long", "--", "true"], "65536"),
    ] {
        let refusal = fleet.hostq(["run", "web1", "-d"]).args(args).run().exits(2).says("limit");
        assert!(refusal.stderr.replace(',', "").contains(limit), "{refusal}");
    }
    assert_eq!(fleet.run(["jobs", "--json"]).success().stdout, "");
}

#[test]
fn the_limits_on_items_are_on_the_sum_of_the_files_as_they_are_read() {
    let fleet = Fleet::new();
    fleet.write("large", format!("{}\n", "x".repeat(1023)).repeat(100 << 10));
    fleet.write("many", "x\n".repeat(3_000_000));
    for (file, limit) in [("large", "limit of 256 MiB"), ("many", "limit of 5000000 items")] {
        let each = format!("--each {file} ").repeat(12);
        let capped = format!("ulimit -v 1200000; exec hostq run web1 -d {each} -- true");
        fleet.command("sh").args(["-c", &capped]).run().exits(2).says(limit);
    }
}

#[test]
fn utf_16_with_no_byte_order_mark_is_refused_with_the_cause() {
    let fleet = Fleet::new();
    let wide = |name: &str, text: &str| {
        fleet.write(name, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
    };
    wide("items", "one\ntwo\n");
    wide("config", "history_age = '1d'\n");
    wide("wide_key", &fleet.read("key"));
    for call in [
        fleet.hostq(["run", "web1", "--each", "items", "--", "true"]),
        fleet.hostq(["hosts", "--config", "config"]),
        fleet.hostq(["run", "web1", "--", "true"]).env("HOSTQ_KEY", "wide_key"),
        fleet.worker("web1").trust(wide("trusted", &fleet.read("key.pub"))).call(),
    ] {
        call.run().exits(2).says("UTF-16 with no byte order mark");
    }
}

#[test]
fn a_script_and_an_input_of_8_mib_arrive_whole() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("script", format!("wc -c; wc -c <$0; exit\n{}", "#".repeat(8 << 20)));
    fleet.write("input", vec![0xff; 8 << 20]);
    let job = fleet.run(["run", "web1", "--json", "--script", "script", "--stdin", "input"]);
    assert_eq!(job.success().json()["tasks"][0]["stdout"], "8388608\n8388631\n");
}

#[test]
fn a_replayed_order_runs_once_and_one_for_another_host_or_namespace_never() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (amqp, (job, body)) = (fleet.amqp(), order(&fleet, json!({})));
    send_signed(&fleet, &amqp, &body);
    send_signed(&fleet, &amqp, &body);
    eventually("it has succeeded", || fleet.run(["status", &job]).code == 0);
    fleet.kill_worker("web1");
    send_signed(&fleet, &amqp, &body);
    for changes in [json!({"target": "host.web2"}), json!({"namespace": "other"})] {
        send_signed(&fleet, &amqp, &order(&fleet, changes).1);
    }
    // As from a submitter whose clock is further behind than its task may wait.
    let (late, body) = order(&fleet, json!({"deadline": "2020-01-01T00:00:00Z"}));
    send_signed(&fleet, &amqp, &body);

    fleet.start_worker("web1");
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    assert_ends(&outcome(&fleet, &late), "expired", "the host's clock says");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn garbage_runs_nothing_and_stops_no_worker_reader_or_collector() {
    let fleet = Fleet::new();
    fleet.worker("web1").args(["--pool", "build"]).start();
    let mut collector = fleet.hostq(["collect", "--db", "db", "--follow", "--jsonl"]).spawn();
    let (amqp, held) = (fleet.amqp(), Held::start(&fleet, "web1", &[]));
    let mut waiting = fleet.hostq(["wait", "--json", &held.job]).spawn();

    let garbage: [&[u8]; 6] = [
        b"",
        b"\xff\xfe\0",
        b"null",
        &[b'['; 100_000],
        br#"{"v":1,"kind":"events","events":7}"#,
        br#"{"v":1,"kind":"part","index":4294967295,"count":0}"#,
    ];
    let of_host = format!("{}.web1", held.job);
    for (exchange, key) in [
        ("tasks", "host.web1"),
        ("tasks", "pool.build"),
        ("tasks", "cancels"),
        ("results", &held.job),
        ("results", &of_host),
        ("results", "no.job"),
        ("hosts", "host.web1"),
        ("hosts", "forget.web1"),
        ("replies", "lookup"),
    ] {
        let exchange = format!("{}.{exchange}", fleet.namespace());
        for body in garbage {
            eventually("a queue takes it", || amqp.publish(&exchange, key, body));
        }
    }
    for changes in [
        json!({"v": 2}),
        json!({"tasks": []}),
        json!({"tasks": [{"task": -1}]}),
        json!({"work": {"action": {"command": []}}}),
        json!({"work": {"action": {"shell": "echo\0"}, "env": {"a=\0": ""}}}),
        json!({"padding": " ".repeat(15 << 20)}),
    ] {
        send_signed(&fleet, &amqp, &order(&fleet, changes).1);
    }

    for target in ["web1", "pool:build"] {
        assert_ends(&run(&fleet, target, &[], "true"), "succeeded", "");
    }
    held.let_go();
    held.assert_is_true(&waiting.wait().exits(1).json()["tasks"][0]);
    eventually("the collector has the answer", || collector.stdout().contains("grumble"));
    assert!(!collector.has_ended());
    assert!(fleet.run(["jobs", "--json"]).success().stdout.contains(&held.job));
    assert_eq!(fleet.read("starts"), "");
}
