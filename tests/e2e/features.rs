//! Workers announce their features, and get no work that needs one they lack.

use hostq_shared::{Key, Signing};
use hostq_tests::{
    Call, Fleet, eventually,
    lapin::types::{AMQPValue, FieldTable},
};
use serde_json::{Value, json};

use crate::{
    permissions::{fleet_with, url},
    pools::{ephemeral, join},
    scene::{assert_ends, outcome},
};

/// The first integer that neither 64 bits nor a float can hold.
pub const LARGE: &str = "18446744073709551617";

pub fn ping(fleet: &Fleet, target: &str, data: &str) -> Call {
    fleet.hostq(["run", target, "-m", "ping", "-a", &format!(r#"{{"data": {data}}}"#)])
}

/// Announces a worker of the pool `p` that has no features.
fn announce(fleet: &Fleet, key: &str, at: impl ToString) {
    let body = json!({"v": 1, "kind": "announcement", "at": at.to_string(), "version": "0.1.0",
        "journal": uuid::Uuid::new_v4(), "pools": ["p"]});
    let hosts = format!("{}.hosts", fleet.namespace());
    assert!(fleet.amqp().publish(&hosts, key, body.to_string().as_bytes()));
}

#[test]
fn work_is_refused_while_a_known_worker_lacks_its_feature() {
    let (fleet, now) = (Fleet::new(), hostq_shared::wire::now());
    join(&fleet, "web1", "--pool p");
    announce(&fleet, "host.old", now);
    for target in ["all", "pool:p"] {
        let refused = ping(&fleet, target, LARGE).run().exits(2);
        refused.says("exact_numbers is missing on old;").says("nothing was submitted");
    }
    assert_eq!(fleet.run(["jobs", "--json"]).stdout, "");
    ping(&fleet, "web1", LARGE).run().success();
    ping(&fleet, "pool:p", "1.10").run().success();
    fleet.run(["hosts", "forget", "old"]).success();
    ping(&fleet, "pool:p", LARGE).run().success();

    announce(&fleet, "ephemeral.p", "2020-01-01T00:00:00Z");
    ping(&fleet, "pool:p", LARGE).run().success();
    announce(&fleet, "ephemeral.p", now);
    ping(&fleet, "pool:p", LARGE).run().exits(2).says("the ephemeral workers of pool:p");
    let _upgraded = ephemeral(&fleet, "e1");
    ping(&fleet, "pool:p", LARGE).run().success();
}

#[test]
fn ephemeral_workers_that_come_and_go_leave_one_announcement_and_no_host() {
    let fleet = fleet_with("--ephemeral p");
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    let copies = format!("{namespace}.copies");
    amqp.declare_queue(&copies, "classic");
    amqp.bind(&copies, &format!("{namespace}.hosts"), "ephemeral.#");
    let admin = fleet.url();
    fleet.set_url(&url(&fleet, "ephemeral-p"));
    for name in ["a.ephemeral", "b.ephemeral", "c.ephemeral"] {
        drop(ephemeral(&fleet, name));
    }
    let announced: Vec<_> = std::iter::from_fn(|| amqp.take(&copies)).collect();
    assert_eq!(announced.len(), 1);
    let body: Value = serde_json::from_slice(&announced[0].data).unwrap();
    assert_eq!(
        body["features"],
        json!(["exact_numbers", "even_if_drained", "each_args", "pool_controls", "files"])
    );
    assert!(!fleet.run(["doctor"]).stdout.contains("import it again"));
    fleet.set_url(&admin);
    assert_eq!(fleet.run(["hosts", "--json"]).stdout, "");
}

#[test]
fn an_order_that_requires_an_unknown_feature_is_rejected_with_the_reason() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (amqp, namespace) = (fleet.amqp(), fleet.namespace());
    fleet.stop_worker("web1");
    fleet.await_offline("web1");
    let ran = fleet.path("ran");
    let job = fleet.hostq(["run", "web1", "-d", "--", "touch"]).arg(&ran).run().success().line();
    let mut order = None;
    eventually("the order is in the queue", || {
        order = amqp.take(&format!("{namespace}.host.web1"));
        order.as_ref().is_some_and(|order| String::from_utf8_lossy(&order.data).contains(&job))
    });
    let order = order.unwrap();
    let body = String::from_utf8(order.data).unwrap().replacen('{', r#"{"requires":["warp"],"#, 1);
    let seal = Key::read(fleet.key()).unwrap().seal(body.as_bytes());
    let mut headers = FieldTable::default();
    headers.insert("x-hostq-key".into(), AMQPValue::LongString(seal.key.into()));
    headers.insert("x-hostq-signature".into(), AMQPValue::LongString(seal.signature.into()));
    let (tasks, signed) = (format!("{namespace}.tasks"), order.properties.with_headers(headers));
    assert!(amqp.publish_with(&tasks, "host.web1", body.as_bytes(), signed));

    fleet.start_worker("web1");
    assert_ends(&outcome(&fleet, &job), "rejected", "requires the feature \"warp\"");
    assert!(!ran.exists());
}
