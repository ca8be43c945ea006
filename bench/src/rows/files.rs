//! One file to 20 hosts, beside `scp` to all of them at once.

use std::{env, fs, io::Read, net::TcpStream};

use anyhow::{Result, ensure};
use hostq_tests::{Background, Port, eventually};

use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const HOSTS: usize = 20;
const ROUNDS: usize = 3;
/// `HOSTQ_BENCH_FILE_MB` sets another size.
const MEGABYTES: u64 = 100;

/// An sshd on loopback that stands for every host, and the file `ssh_config` that leads to it.
fn start_sshd(rig: &Rig, port: u16) -> Background {
    let (host_key, key) = (rig.keygen("ssh-host"), rig.keygen("ssh-user"));
    let (host_key, key) = (host_key.display(), key.display());
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {host_key}\nAuthorizedKeysFile {key}.pub\nPidFile none\n\
         StrictModes no\nUsePAM no\nPasswordAuthentication no\nMaxStartups 100\nSubsystem sftp internal-sftp\n"
    );
    let client = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {key}\nStrictHostKeyChecking no\n\
         UserKnownHostsFile /dev/null\n"
    );
    rig.write("ssh_config", client);
    let sshd = rig.command("/usr/sbin/sshd").args(["-D", "-e", "-f"]);
    let sshd = sshd.arg(rig.write("sshd_config", server)).spawn();
    eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    sshd
}

pub fn measure() -> Result<Vec<Row>> {
    let megabytes = env::var("HOSTQ_BENCH_FILE_MB").map_or(Ok(MEGABYTES), |size| size.parse())?;
    let names: Vec<String> = (1..=HOSTS).map(|number| format!("host{number}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (rig, port) = (Rig::with_workers(&names), Port::claim()?);
    let _sshd = start_sshd(&rig, port.number());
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
