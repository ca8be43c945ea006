//! The network and the broker fail, and nothing is lost or hangs.

use std::{
    fs,
    io::Write,
    net::Ipv4Addr,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

use hostq_tests::{Background, Broker, Fleet, Relay, eventually, private_broker, shared_broker};

use crate::scene::{Held, Mounts, assert_ends, fire, outcome, run};

/// RabbitMQ can be left with a broken queue if it is killed within a second of declaring it.
pub const QUEUES_SETTLE: Duration = Duration::from_secs(3);

/// The tests that hurt a broker take turns with one.
fn own_broker() -> MutexGuard<'static, Broker> {
    static BROKER: LazyLock<Mutex<Broker>> = LazyLock::new(|| private_broker().into());
    BROKER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `wait` that has found the job, and follows the history.
fn waiter(fleet: &Fleet, job: &str) -> Background {
    let done = fire(fleet, "web1", &[], "echo found");
    let waiting = fleet.hostq(["wait", "--json", &done, job]).spawn();
    eventually("wait has read the jobs", || waiting.stdout().contains("found"));
    waiting
}

fn assert_told(mut waiter: Background, held: &Held) {
    held.assert_is_true(&waiter.wait().exits(1).json_lines()[1]["tasks"][0]);
}

#[test]
fn a_process_outlives_a_cut_link() {
    let (fleet, relay) = (Fleet::new(), Relay::to(shared_broker().port()));
    fleet.worker("web1").url(&shared_broker().url_at(relay.port())).start();
    let held = Held::start(&fleet, "web1", &[]);
    relay.cut();
    fleet.await_offline("web1");
    held.let_go();
    let sent_meanwhile = fire(&fleet, "web1", &[], "true");
    relay.heal();
    held.assert_true_answer();
    assert_ends(&outcome(&fleet, &sent_meanwhile), "succeeded", "");
}

#[test]
fn a_silent_link_is_noticed_by_heartbeat_at_both_ends() {
    let (fleet, relay) = (Fleet::new(), Relay::to(shared_broker().port()));
    fleet.worker("web1").url(&(shared_broker().url_at(relay.port()) + "?heartbeat=2")).start();
    let held = Held::start(&fleet, "web1", &[]);
    relay.silence();
    let connections = relay.accepted();
    let sent_into_silence = fire(&fleet, "web1", &[], "echo >>starts");
    held.let_go();
    eventually("the worker tries to connect again", || relay.accepted() > connections);
    fleet.await_offline("web1");
    relay.heal();
    held.assert_true_answer();
    assert_ends(&outcome(&fleet, &sent_into_silence), "succeeded", "");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn a_process_and_a_wait_outlive_the_link_the_broker_and_the_worker_all_at_once() {
    let mut broker = own_broker();
    let (fleet, relay) = (Fleet::on(&broker), Relay::to(broker.port()));
    fleet.worker("web1").url(&broker.url_at(relay.port())).start();
    let [ends_meanwhile, runs_on] = [(); 2].map(|()| Held::start(&fleet, "web1", &[]));
    let waiting = waiter(&fleet, &runs_on.job);
    thread::sleep(QUEUES_SETTLE);

    relay.cut();
    fleet.kill_worker("web1");
    let accepted = fire(&fleet, "web1", &[], "echo >>starts");
    broker.kill();
    ends_meanwhile.let_go();
    fleet.spawn_worker("web1");
    broker.restart().unwrap();
    relay.heal();

    fleet.await_online("web1");
    ends_meanwhile.assert_true_answer();
    runs_on.let_go();
    assert_told(waiting, &runs_on);
    assert_ends(&outcome(&fleet, &accepted), "succeeded", "");
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn under_a_memory_alarm_a_submit_exits_5_and_workers_keep_their_results() {
    let broker = own_broker();
    let fleet = Fleet::on(&broker);
    fleet.start_worker("web1");
    let held = Held::start(&fleet, "web1", &[]);
    let waiting = waiter(&fleet, &held.job);

    broker.ctl(&["set_vm_memory_high_watermark", "absolute", "1"]).unwrap();
    let log = || fs::read_to_string(broker.log_file()).unwrap();
    eventually("the alarm is raised", || log().contains("memory resource limit alarm set"));
    let submit = fleet.run(["run", "web1", "-d", "--", "true"]);
    held.let_go();
    eventually("the worker is blocked", || fleet.worker_log("web1").contains("low on memory"));
    let status = fleet.run(["status", &held.job]);
    broker.ctl(&["set_vm_memory_high_watermark", "0.6"]).unwrap();

    submit.exits(5).says("low on memory");
    assert!(status.exits(3).says("low on memory").stdout.contains("web1"));
    assert_told(waiting, &held);
}

#[test]
fn a_worker_finds_the_broker_at_a_new_address_under_the_same_name() {
    let (fleet, port) = (Fleet::new(), shared_broker().port());
    let old_address = Relay::at(Ipv4Addr::new(127, 0, 0, 2), port);
    let hosts = fleet.write("hosts", "127.0.0.2 broker.test\n");
    fleet.write("nsswitch.conf", "hosts: files\npasswd: files\ngroup: files\n");
    let mounts = Mounts::new(&fleet, "for f in hosts nsswitch.conf; do mount -B $f /etc/$f; done");
    let url = shared_broker().url_at(old_address.port()).replace("127.0.0.1", "broker.test");
    fleet.worker("web1").binary(&mounts.hostq).url(&url).start();
    let held = Held::start(&fleet, "web1", &[]);

    let new_address = old_address.twin_at(Ipv4Addr::new(127, 0, 0, 3));
    old_address.cut();
    held.let_go();
    fs::File::options().write(true).open(hosts).unwrap().write_all(b"127.0.0.3").unwrap();
    held.assert_true_answer();
    assert!(new_address.accepted() > 0);
}

#[test]
fn a_queue_deleted_under_its_worker_is_declared_again() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    fleet.amqp().delete_queue(&format!("{}.host.web1", fleet.namespace()));
    fleet.await_online("web1");
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
    held.let_go();
    held.assert_true_answer();
}

#[test]
fn the_deleted_queue_of_an_offline_host_is_reported_and_resume_sends_its_tasks_again() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.stop_worker("web1");
    let job = fire(&fleet, "web1", &[], "echo >>starts");
    fleet.amqp().delete_queue(&format!("{}.host.web1", fleet.namespace()));
    fleet.run(["run", "web1", "-d", "--", "true"]).exits(5).says("no queue for host.web1");
    fleet.start_worker("web1");
    assert_eq!(fleet.worker_log("web1").matches("host.web1 was gone").count(), 1);
    fleet.run(["resume", &job]).success();
    assert_eq!(fleet.read("starts"), "\n");
}

#[test]
fn a_wait_gets_its_answer_though_the_history_is_deleted_under_it() {
    let fleet = Fleet::with_workers(&["web1"]);
    let held = Held::start(&fleet, "web1", &[]);
    let waiting = waiter(&fleet, &held.job);
    fleet.amqp().delete_queue(&format!("{}.history", fleet.namespace()));
    held.let_go();
    assert_told(waiting, &held);
    held.assert_true_answer();
    assert_ends(&run(&fleet, "web1", &[], "true"), "succeeded", "");
}

#[test]
fn hosts_announce_themselves_again_when_the_roster_is_deleted() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.amqp().delete_queue(&format!("{}.roster", fleet.namespace()));
    fleet.await_online("web1");
    assert_ends(&run(&fleet, "web*", &[], "true"), "succeeded", "");
}

#[test]
fn a_job_whose_id_is_a_minute_ahead_or_behind_runs_and_is_found() {
    let fleet = Fleet::with_workers(&["web1"]);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for seconds in [now + 60, now - 60] {
        let time = uuid::Timestamp::from_unix(uuid::NoContext, seconds, 0);
        let job = uuid::Uuid::new_v7(time).to_string();
        for _ in 0..2 {
            fire(&fleet, "web1", &["--id", &job], "echo >>starts");
            assert_ends(&outcome(&fleet, &job), "succeeded", "");
        }
        fleet.run(["status", &job]).success();
    }
    assert_eq!(fleet.read("starts"), "\n\n");
}
