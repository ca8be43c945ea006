//! One file to 20 hosts, beside `scp` to all of them at once.

use std::{env, fs, io::Read};

use anyhow::{Result, ensure};
use hostq_tests::Port;

use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
    sshd,
};

const HOSTS: usize = 20;
const ROUNDS: usize = 3;
/// `HOSTQ_BENCH_FILE_MB` sets another size.
const MEGABYTES: u64 = 100;

pub fn measure() -> Result<Vec<Row>> {
    let megabytes = env::var("HOSTQ_BENCH_FILE_MB").map_or(Ok(MEGABYTES), |size| size.parse())?;
    let names: Vec<String> = (1..=HOSTS).map(|number| format!("host{number}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (rig, port) = (Rig::with_workers(&names), Port::claim()?);
    let _sshd = sshd::start(&rig, &port);
    let mut content = Vec::new();
    fs::File::open("/dev/urandom")?.take(megabytes * 1_000_000).read_to_end(&mut content)?;
    rig.write("file", &content);
    rig.write("hosts", names.join("\n"));

    let copies = rig.path("copies");
    let timed = |run: &dyn Fn() -> Result<f64>| {
        fs::create_dir(&copies)?;
        let seconds = run()?;
        for name in &names {
            ensure!(fs::read(copies.join(name))? == content, "{name} did not get the file");
        }
        // Removing them spares the next run whatever of this one has yet to reach the disk.
        fs::remove_dir_all(&copies)?;
        Ok(seconds)
    };
    let (dest, at_once) = (format!("{}/", copies.display()), HOSTS.to_string());
    let (our_dest, their_dest) = (format!("{dest}$HOSTQ_HOST"), format!("{{}}:{dest}{{}}"));
    let scp =
        ["-a", "hosts", "-P", &at_once, "-I{}", "scp", "-qF", "ssh_config", "file", &their_dest];
    let [ours, theirs] = in_turns(
        ROUNDS,
        [&mut || timed(&|| rig.time_hostq(&["copy", "all", "file", &our_dest])), &mut || {
            timed(&|| rig.time("xargs", &scp))
        }],
    )?;
    let work = format!("a file of {megabytes} MB to {HOSTS} hosts");
    Ok(vec![
        Row::new(work, "s", ours, Target::Smaller(1.0)).beside(Series::new("parallel scp", theirs)),
    ])
}
