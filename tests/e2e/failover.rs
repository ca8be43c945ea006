//! Several broker addresses, and a cluster that loses a node, is split, or lacks a replica.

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

#[test]
fn readers_find_the_node_of_a_cluster_that_has_the_streams() {
    let nodes = Broker::builder().start_cluster(2).unwrap();
    let fleet = Fleet::on(&nodes[0]);
    fleet.start_worker("web1");
    for stream in ["history", "roster", "cancels"] {
        let stream = format!("{}.{stream}", fleet.namespace());
        nodes[0].tool("rabbitmq-streams", &["delete_replica", &stream, nodes[1].node()]).unwrap();
    }
    let job = fleet.run(["run", "web1", "-d", "--", "true"]).success().line();

    // They all begin on the node with no replica, since the other does not answer yet.
    let with_streams = Relay::to(nodes[0].port());
    with_streams.cut();
    fleet.set_url(&[nodes[1].url(), nodes[0].url_at(with_streams.port())].join(","));
    let mut waiting = fleet.hostq(["wait", &job]).spawn();
    let collector = fleet.hostq(["collect", "--db", "store.db", "--follow", "--jsonl"]).spawn();
    eventually("both have been refused", || {
        [&waiting, &collector].iter().all(|reader| reader.stderr().contains("replica"))
    });
    with_streams.heal();
    waiting.wait().success().says("rabbitmq-streams add_replica");
    eventually("the collector has the job", || collector.stdout().contains(&job));

    // Now the replica moves away from under a reader.
    let mut running = fleet.hostq(["run", "web1", "--json", "--shell", &gate(&fleet)]).spawn();
    await_starts(&fleet, 1);
    let history = format!("{}.history", fleet.namespace());
    nodes[0].tool("rabbitmq-streams", &["add_replica", &history, nodes[1].node()]).unwrap();
    nodes[0].tool("rabbitmq-streams", &["delete_replica", &history, nodes[0].node()]).unwrap();
    fleet.write("go", "");
    let job = id_in(&running.wait().success().stdout);
    eventually("the collector has that job too", || collector.stdout().contains(&job));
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
    assert_that_a_job_outlives(|nodes| nodes[0].kill(), |_| {});
}

#[test]
#[ignore = "three brokers are slow to start; run with `scripts/test cluster -- --ignored`"]
fn every_task_starts_once_and_finishes_when_a_cluster_is_partitioned() {
    // With a wrong cookie for each of the others, the first node can neither call nor be called.
    let on_first_node = |nodes: &mut [Broker], action: &str| {
        let others = format!("['{}', '{}']", nodes[1].node(), nodes[2].node());
        nodes[0].ctl(&["eval", &format!("[begin {action} end || N <- {others}].")]).unwrap();
    };
    assert_that_a_job_outlives(
        |nodes| on_first_node(nodes, "erlang:set_cookie(N, wrong), erlang:disconnect_node(N)"),
        |nodes| {
            let peers = nodes[1].ctl(&["eval", "nodes()."]).unwrap();
            assert!(!peers.contains(nodes[0].node()), "there was no partition: {peers}");
            on_first_node(nodes, "erlang:set_cookie(N, erlang:get_cookie()), net_adm:ping(N)");
        },
    );
}

/// In the middle of a job, `fault` strikes the first of three nodes, which has every connection.
/// `repair` follows once the other two have run a host's tasks without it.
fn assert_that_a_job_outlives(fault: impl Fn(&mut [Broker]), repair: impl Fn(&mut [Broker])) {
    const ITEMS: usize = 200;
    let hosts = ["web1", "web2", "web3"];
    let cluster = Broker::builder().config("cluster_partition_handling = pause_minority");
    let mut nodes = cluster.start_cluster(3).unwrap();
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
    fault(&mut nodes);
    let majority = [nodes[1].url(), nodes[2].url()].join(",");
    fleet.worker("web3").args(["--pool", "p"]).url(&majority).spawn();
    eventually("the offline host's tasks have started", || starts().len() >= hosts.len() * ITEMS);
    repair(&mut nodes);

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
