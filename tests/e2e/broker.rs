//! The private RabbitMQ under every sandbox and test, and what hostq asks of a broker.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use hostq_tests::{
    Amqp, Broker, Call, Fleet, Folder, QueueState, Signal, eventually, is_running, private_broker,
    private_broker_with, shared_broker, unique_name,
};

/// The folder that holds all of a broker's files.
fn folder_of(broker: &Broker) -> PathBuf {
    broker.log_file().ancestors().nth(2).unwrap().to_owned()
}

fn processes_in(folder: &Path) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let inside = |pid: &u32, link| {
        fs::read_link(format!("/proc/{pid}/{link}")).is_ok_and(|path| path.starts_with(folder))
    };
    pids.filter(|pid| inside(pid, "cwd") || inside(pid, "fd/1")).collect()
}

/// The addresses that these processes listen on, in the kernel's hexadecimal and without ports.
fn listening_addresses(pids: &[u32]) -> Vec<String> {
    let descriptors = pids
        .iter()
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flatten()
        .flatten();
    let open: HashSet<PathBuf> =
        descriptors.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    (tables.concat().lines())
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row[3] == "0A" && open.contains(Path::new(&format!("socket:[{}]", row[9]))))
        .map(|row| row[1].split(':').next().unwrap().to_owned())
        .collect()
}

#[test]
fn a_broker_listens_on_loopback_alone() {
    let addresses = listening_addresses(&processes_in(&folder_of(shared_broker())));
    assert!(addresses.len() >= 3, "AMQP, distribution and epmd should all be in {addresses:?}");
    for address in addresses {
        assert!(
            ["0100007F", "00000000000000000000000001000000"].contains(&address.as_str()),
            "{address}"
        );
    }
}

#[test]
fn a_broker_has_streams() {
    let (amqp, stream) = (Amqp::connect(&shared_broker().url()), unique_name());
    amqp.declare_queue(&stream, "stream");
    assert!(amqp.publish("", &stream, b"event"));
}

#[tokio::test]
async fn the_plain_client_works_inside_a_runtime() {
    let (amqp, queue) = (Amqp::connect(&shared_broker().url()), unique_name());
    assert_eq!(amqp.queue(&queue), None);
    assert!(!amqp.publish("amq.topic", &queue, b"nowhere"));

    amqp.declare_queue(&queue, "classic");
    amqp.bind(&queue, "amq.topic", &queue);
    assert!(amqp.publish("amq.topic", &queue, b"\xff"));
    assert_eq!(amqp.queue(&queue), Some(QueueState { messages: 1, consumers: 0 }));
    assert_eq!(amqp.take(&queue).unwrap().data, b"\xff");

    amqp.delete_queue(&queue);
    assert_eq!(amqp.queue(&queue), None);
}

#[test]
fn a_killed_broker_comes_back_with_its_settings_and_data_and_a_dropped_one_leaves_nothing() {
    let mut broker = private_broker_with("heartbeat = 17");
    // At once, so that its user must already be on disk.
    broker.restart().unwrap();
    let amqp = Amqp::connect(&broker.url());
    amqp.declare_queue("kept", "quorum");
    assert!(amqp.publish("", "kept", b"before"));
    // A queue killed in its first second or so does not recover, and nothing says when that is over.
    std::thread::sleep(std::time::Duration::from_secs(2));

    let first_port = broker.port();
    broker.restart().unwrap();
    assert_eq!(broker.port(), first_port);
    assert_eq!(
        broker.ctl(&["eval", "application:get_env(rabbit, heartbeat)."]).unwrap().trim(),
        "{ok,17}"
    );
    let refusal = broker.ctl(&["list_user_permissions", "nobody"]).unwrap_err().to_string();
    assert!(refusal.contains("no_such_user"), "{refusal}");

    let amqp = Amqp::connect(&broker.url());
    eventually("the message is back", || {
        amqp.queue("kept").is_some_and(|queue| queue.messages == 1)
    });

    let folder = folder_of(&broker);
    let pids = processes_in(&folder);
    assert!(!pids.is_empty());
    drop(broker);
    assert!(!folder.exists());
    assert!(!pids.into_iter().any(is_running));
}

#[test]
fn a_broker_whose_owner_is_killed_leaves_nothing() {
    // The owner is this test again, in a process of its own.
    if let Some(report) = env::var_os("BROKER_OWNER_REPORT") {
        let broker = Broker::builder().start().unwrap();
        fs::write(report, format!("{}\n", folder_of(&broker).display())).unwrap();
        loop {
            std::thread::park();
        }
    }
    let scratch = Arc::new(Folder::new("hostq-test-").unwrap());
    let report = scratch.path().join("report");
    let mut owner = Call::new(env::current_exe().unwrap(), &scratch)
        .args(["--exact", "broker::a_broker_whose_owner_is_killed_leaves_nothing"])
        .env("BROKER_OWNER_REPORT", &report)
        .spawn();
    eventually("the owner has a broker", || {
        assert!(!owner.has_ended());
        fs::read_to_string(&report).is_ok_and(|text| text.ends_with('\n'))
    });
    let folder = PathBuf::from(fs::read_to_string(&report).unwrap().trim_end());
    let pids = processes_in(&folder);
    assert!(!pids.is_empty());

    owner.signal(Signal::SIGKILL);
    eventually("its folder is gone", || !folder.exists());
    assert!(!pids.into_iter().any(is_running));
}

#[test]
#[ignore = "three brokers are slow to start; run with `scripts/test cluster -- --ignored`"]
fn three_brokers_form_a_cluster_that_outlives_one() {
    let mut nodes = Broker::builder().start_cluster(3).unwrap();
    let amqp = Amqp::connect(&nodes[0].url());
    amqp.declare_queue("replicated", "quorum");
    assert!(amqp.publish("", "replicated", b"kept"));
    let members = nodes[2].tool("rabbitmq-queues", &["quorum_status", "replicated"]).unwrap();
    assert!(nodes.iter().all(|node| members.contains(node.node())), "{members}");

    nodes[0].kill();
    let amqp = Amqp::connect(&nodes[1].url());
    eventually("another node leads", || {
        amqp.queue("replicated").is_some_and(|queue| queue.messages == 1)
    });
    assert_eq!(amqp.take("replicated").unwrap().data, b"kept");
}

#[test]
fn a_broker_that_cannot_start_says_why() {
    let error = Broker::builder().config("no_such_setting = 1").start().unwrap_err().to_string();
    assert!(error.contains("no_such_setting"), "{error}");
}

/// RabbitMQ acts on the argument only from 4.3, but every version lists it.
#[test]
fn a_pools_consumer_asks_for_an_ack_timeout_well_past_its_hold() {
    let broker = private_broker();
    let fleet = Fleet::on(&broker);
    fleet.worker("web1").args(["--pool", "p"]).config("worker.pool_hold = '1h'").start();
    let mut consumer = None;
    eventually("the pool has a consumer", || {
        let consumers = broker.ctl(&["list_consumers", "queue_name", "arguments"]).unwrap();
        consumer = consumers.lines().find(|line| line.contains(".pool.p")).map(String::from);
        consumer.is_some()
    });
    let consumer = consumer.unwrap();
    assert!(consumer.contains("x-consumer-timeout") && consumer.contains("5400000"), "{consumer}");
}
