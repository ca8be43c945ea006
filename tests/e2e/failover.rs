//! Several broker addresses, and a cluster that loses a node.

use hostq_tests::{Broker, Fleet, Port, Relay, eventually, shared_broker};
use serde_json::{Value, json};

use crate::main_job::{await_starts, column, gate, id_in};

#[test]
fn a_worker_and_a_waiting_submitter_move_to_the_address_that_answers() {
    let broker = shared_broker();
    let [first, second, silent] = [(); 3].map(|()| Relay::to(broker.port()));
    let closed = Port::claim().unwrap();
    second.cut();
    silent.silence();
    let ports = [closed.number(), silent.port(), first.port(), second.port()];
    let fleet = Fleet::at(&ports.map(|port| broker.url_at(port)).join(","));
    fleet.start_worker("web1");
    let mut run = fleet.hostq(["run", "web1", "--json", "--shell", &gate(&fleet)]).spawn();
    await_starts(&fleet, 1);
    let job = await_submitted(&fleet);

    second.heal();
    first.cut();
    fleet.write("go", "");
    fleet.run(["wait", &job]).success();
    assert_eq!(column(&run.wait().success().json(), "attempts"), json!([1]));
    assert_eq!(fleet.read("started"), "\n");
}

#[test]
fn when_no_address_answers_the_error_names_each() {
    let ports = [(); 2].map(|()| Port::claim().unwrap());
    let urls = ports.each_ref().map(|port| shared_broker().url_at(port.number()));
    let refused = Fleet::at(&urls.join(",")).run(["hosts"]).exits(5);
    for port in ports {
        assert!(refused.stderr.contains(&format!("127.0.0.1:{}", port.number())), "{refused}");
    }
}

/// The ID of the fleet's first job, once its submit is over and it is under way.
fn await_submitted(fleet: &Fleet) -> String {
    let job = id_in(&fleet.run(["jobs", "--json"]).success().stdout);
    eventually("a task is known to run", || {
        fleet.run(["status", "--json", &job]).json()["tasks"][0]["state"] == "running"
    });
    job
}

/// The leader of each replicated queue and stream, once all have a member on every node.
fn await_leaders(nodes: &[Broker], queues: usize) -> Vec<String> {
    let mut leaders = Vec::new();
    eventually("every queue is on every node", || {
        let list = ["list_queues", "name", "leader", "members", "--formatter", "json"];
        let list: Vec<Value> = serde_json::from_str(&nodes[0].ctl(&list).unwrap()).unwrap();
        let whole = list.iter().filter(|q| q["members"].as_array().is_some_and(|m| m.len() == 3));
        leaders = whole.map(|queue| queue["leader"].as_str().unwrap_or_default().into()).collect();
        leaders.len() == queues
    });
    leaders
}

#[test]
#[ignore = "three brokers are slow to start; run with `scripts/test cluster -- --ignored`"]
fn every_task_starts_once_and_finishes_when_a_cluster_loses_its_leader() {
    const ITEMS: usize = 200;
    let hosts = ["web1", "web2", "web3"];
    let mut nodes = Broker::builder().start_cluster(3).unwrap();
    // At first only one node answers, so it has every connection and leads every queue.
    let others = [1, 2].map(|node| Relay::to(nodes[node].port()));
    others.iter().for_each(Relay::cut);
    let ports = [nodes[0].port(), others[0].port(), others[1].port()];
    let fleet = Fleet::at(&ports.map(|port| nodes[0].url_at(port)).join(","));
    hosts.iter().for_each(|host| fleet.worker(host).args(["--pool", "p"]).start());
    // Three hosts, the pool, and the history, the roster and the cancels.
    assert_eq!(await_leaders(&nodes, 7), [nodes[0].node(); 7]);
    // This host's tasks will be on the broker alone.
    fleet.stop_worker("web3");
    fleet.await_offline("web3");

    let folder = fleet.dir().display();
    let work = format!(
        "echo $HOSTQ_TASK >>'{folder}/starts'; echo $HOSTQ_ITEM
         [ $HOSTQ_ITEM -lt 20 ] || until [ -e '{folder}/go' ]; do sleep 0.1; done; sleep 0.1"
    );
    fleet.write("items", (0..ITEMS).map(|item| format!("{item}\n")).collect::<String>());
    let submit = |target, work| {
        fleet.run(["run", target, "-d", "--each", "items", "--shell", work]).success().line()
    };
    let (job, pooled) = (submit("all", work.as_str()), submit("pool:p", "sleep 0.1"));
    let mut waiting = fleet.hostq(["wait", "--json", &job]).spawn();
    let starts =
        || fleet.read("starts").lines().map(|n| n.parse().unwrap()).collect::<Vec<usize>>();
    eventually("some tasks have ended", || starts().len() > 40);
    others.iter().for_each(Relay::heal);
    let before = starts().len();
    fleet.write("go", "");
    eventually("results are flowing", || starts().len() > before + 20);
    nodes[0].kill();
    fleet.start_worker("web3");

    let done = waiting.wait().success().json();
    let tasks = done["tasks"].as_array().unwrap();
    assert_eq!(tasks.len(), hosts.len() * ITEMS);
    for task in tasks {
        assert_eq!(task["stdout"], format!("{}\n", task["item"].as_str().unwrap()), "{task}");
    }
    fleet.run(["wait", &pooled]).success();
    assert_eq!(fleet.run(["status", "--json", &job]).success().json(), done);
    fleet.run(["run", "all", "--", "true"]).success();
    let mut starts = starts();
    starts.sort();
    assert_eq!(starts, Vec::from_iter(0..tasks.len()));

    // The name's first lock went down with its node, and the name is still web1's alone.
    let twin = ["worker", "--name", "web1", "--state-dir", "twin", "--trust", "key.pub"];
    fleet.run(twin).exits(2).says("in use by another worker");
}
