//! An idle worker's memory, beside its peers'.

use std::{thread, time::Duration};

use anyhow::Result;
use hostq_system::machine;
use hostq_tests::{Background, Port, eventually_within};

use super::throughput::{peer_rate, start_peer};
use crate::{
    process,
    report::{Row, Series, Target},
    rig::Rig,
};

const WARM_UP_TASKS: usize = 100;

fn idle_pss(pid: u32) -> Vec<f64> {
    thread::sleep(Duration::from_secs(2));
    let sample = |_| {
        thread::sleep(Duration::from_secs(1));
        process::pss(pid)
    };
    (0..3).map(sample).collect()
}

/// A master and a minion on loopback. The minion has answered one command.
fn start_salt(rig: &Rig, [publish, reply]: &[Port; 2]) -> [Background; 2] {
    let (root, user) = (rig.path("salt"), machine::own_user_name());
    let (publish, reply) = (publish.number(), reply.number());
    let common = format!("root_dir: {}\nuser: {user}\npublish_port: {publish}\n", root.display());
    rig.write("salt/master", format!("{common}interface: 127.0.0.1\nret_port: {reply}\nauto_accept: true\nworker_threads: 3\n"));
    rig.write("salt/minion", format!("{common}master: 127.0.0.1\nmaster_port: {reply}\nid: minion\nenable_fqdns_grains: false\nacceptance_wait_time: 2\n"));
    let daemons = ["salt-master", "salt-minion"]
        .map(|daemon| rig.command(daemon).arg("-c").arg(&root).spawn());
    eventually_within(Duration::from_secs(180), "the minion answers", || {
        rig.time("salt", &["-c", "salt", "minion", "cmd.run", "echo alive"]).is_ok()
            && rig.read("out").contains("alive")
    });
    daemons
}

pub fn measure() -> Result<Vec<Row>> {
    // Alone, so that it shares its pages with no other worker.
    let rig = Rig::with_workers(&["host"]);
    rig.time_job(&["host", "--each", &rig.items(WARM_UP_TASKS), "--", "/bin/true"], WARM_UP_TASKS)?;
    let busy = process::pss(rig.worker_pid("host"));
    let ours = idle_pss(rig.worker_pid("host"));
    let row = |work, target, peer, pss| {
        Row::new(work, "MiB", ours.clone(), target).beside(Series::new(peer, pss))
    };

    let of_queue = |peer| {
        let worker = start_peer(&rig, peer);
        peer_rate(&rig, peer, WARM_UP_TASKS).map(|_| idle_pss(worker.pid()))
    };
    let (dramatiq, celery) = (of_queue("dramatiq")?, of_queue("celery")?);
    let ports = [Port::claim()?, Port::claim()?];
    let [master, minion] = start_salt(&rig, &ports);
    drop(master);
    Ok(vec![
        row(
            "an idle worker's memory, supervisors included",
            Target::Under(20.0),
            "Dramatiq",
            dramatiq,
        ),
        row("the same", Target::None, "Celery", celery),
        row("the same", Target::None, "Salt's minion", idle_pss(minion.pid())),
        Row::new(
            "the same as its last task ends, with 8 supervisors",
            "MiB",
            vec![busy],
            Target::None,
        ),
    ])
}
