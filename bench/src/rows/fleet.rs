//! A thousand real workers on one broker.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use hostq_tests::{Fleet, eventually_within, private_broker};

use crate::{
    hosts, process,
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const PER_PROCESS: usize = 100;
const IDLE_SAMPLE: Duration = Duration::from_secs(10);

fn await_online(rig: &Rig, hosts: usize) {
    eventually_within(Duration::from_secs(300), "every host is online", || {
        thread::sleep(Duration::from_millis(500));
        rig.time_hostq(&["hosts", "--json"]).is_ok()
            && rig.read("out").matches(r#""online":true"#).count() == hosts
    });
}

/// Milliseconds per host.
fn job_on_all(rig: &Rig, hosts: usize) -> Result<Vec<f64>> {
    let mut job = || Ok(rig.time_job(&["all", "-m", "ping"], hosts)? * 1000.0 / hosts as f64);
    in_turns(7, [&mut job]).map(|[samples]| samples)
}

pub fn measure() -> Result<Vec<Row>> {
    let mut broker = private_broker();
    let rig = Rig(Fleet::on(&broker));
    let pid: u32 = broker.ctl(&["eval", "list_to_integer(os:getpid())."])?.trim().parse()?;
    let (bare_memory, bare_descriptors) = (process::pss(pid), process::descriptors(pid));

    let mut processes = vec![hosts::start(&rig, 0..PER_PROCESS)?];
    await_online(&rig, 100);
    let on_100 = job_on_all(&rig, 100)?;
    for first in (PER_PROCESS..1000).step_by(PER_PROCESS) {
        processes.push(hosts::start(&rig, first..first + PER_PROCESS)?);
    }
    await_online(&rig, 1000);
    let on_1000 = job_on_all(&rig, 1000)?;

    thread::sleep(IDLE_SAMPLE);
    let idle = |_| {
        let before = process::cpu_seconds(pid);
        thread::sleep(IDLE_SAMPLE);
        (process::cpu_seconds(pid) - before) * 100.0 / IDLE_SAMPLE.as_secs_f64()
    };
    let idle = (0..3).map(idle).collect();
    let (memory, descriptors) =
        (process::pss(pid) - bare_memory, process::descriptors(pid) - bare_descriptors);

    broker.kill();
    let restarted = Instant::now();
    broker.restart()?;
    // Under one ID, so that a submit which meets a queue that is still recovering can be repeated.
    let id = rig.run(["id"]).line();
    eventually_within(Duration::from_secs(300), "a job has finished on every host", || {
        rig.time_job(&["all", "--id", &id, "-m", "ping"], 1000).is_ok()
    });
    let recovery = restarted.elapsed().as_secs_f64();

    Ok(vec![
        Row::new("a no-op job on 1,000 hosts, per host", "ms", on_1000, Target::AtMost(1.5))
            .against(Series::new("100 hosts", on_100)),
        Row::new(
            "the broker's load with 1,000 idle hosts",
            "% of a core",
            idle,
            Target::Under(15.0),
        ),
        Row::new("the broker's memory for them", "MiB", vec![memory], Target::None),
        Row::new(
            "the broker's descriptors for them",
            "descriptors",
            vec![descriptors],
            Target::None,
        ),
        Row::new(
            "from a killed broker's start to a job done on all 1,000",
            "s",
            vec![recovery],
            Target::Under(60.0),
        ),
    ])
}
