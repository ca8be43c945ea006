//! A command and a playbook on 20 hosts, beside Ansible.

use std::{net::TcpStream, process::Command};

use anyhow::{Result, ensure};
use hostq_tests::{Background, Port, eventually};

use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns},
};

const HOSTS: usize = 20;
const COMMANDS: usize = 20;
const ROUNDS: usize = 3;
/// hostq's runs are so short that one in a round would mostly measure chance.
const OUR_RUNS: usize = 5;

/// An sshd on loopback that stands for every host, and an inventory that leads to it.
fn start_sshd(rig: &Rig, port: &Port, hosts: &[&str]) -> Result<Background> {
    let (folder, port) = (rig.dir().display(), port.number());
    let (host_key, key) = (rig.keygen("ssh-host"), rig.keygen("ssh-user"));
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {}\nAuthorizedKeysFile {}.pub\nPidFile none\nStrictModes no\n\
         UsePAM no\nPasswordAuthentication no\nMaxStartups 100\nSubsystem sftp internal-sftp\n",
        host_key.display(),
        key.display()
    );
    let client = format!(
        "HostName 127.0.0.1\nPort {port}\nIdentityFile {}\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
        key.display()
    );
    let sshd = rig
        .command("/usr/sbin/sshd")
        .args(["-D", "-e", "-f"])
        .arg(rig.write("sshd_config", server))
        .spawn();
    rig.write("ssh_config", client);
    rig.write(
        "inventory",
        hosts.join("\n") + "\n[all:vars]\nansible_python_interpreter=/usr/bin/python3\n",
    );
    let find = "import ansible_mitogen; print(ansible_mitogen.__path__[0])";
    let mitogen = String::from_utf8(Command::new("python3").args(["-c", find]).output()?.stdout)?;
    rig.write(
        "ansible.cfg",
        format!(
            "[defaults]\ninventory = inventory\nforks = {HOSTS}\nhost_key_checking = false\n\
             strategy_plugins = {}/plugins/strategy\n[ssh_connection]\npipelining = true\n\
             ssh_args = -F {folder}/ssh_config -o ControlMaster=auto -o ControlPersist=30s\n",
            mitogen.trim()
        ),
    );
    eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    Ok(sshd)
}

pub fn measure() -> Result<Vec<Row>> {
    let names: Vec<String> = (1..=HOSTS).map(|number| format!("host{number}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (rig, port) = (Rig::with_workers(&names), Port::claim()?);
    let _sshd = start_sshd(&rig, &port, &names)?;
    let tasks = "    - command: /bin/true\n".repeat(COMMANDS);
    rig.write("play.yml", format!("- hosts: all\n  gather_facts: false\n  tasks:\n{tasks}"));

    let every_host_says = |words: &str, seconds: f64| {
        let out = rig.read("out");
        ensure!(out.matches(words).count() == HOSTS, "not every host says {words}: {out}");
        Ok(seconds)
    };
    let ad_hoc = |connection| {
        every_host_says("rc=0", rig.time("ansible", &["all", "-c", connection, "-a", "true"])?)
    };
    let played = |seconds| every_host_says(&format!("changed={COMMANDS} "), seconds);
    let median_of = |run: &dyn Fn() -> Result<f64>| {
        Ok(Series::new("", (0..OUR_RUNS).map(|_| run()).collect::<Result<_>>()?).median())
    };
    let [run, local, ssh, play, mitogen] = in_turns(
        ROUNDS,
        [
            &mut || median_of(&|| rig.time_job(&["all", "--", "true"], HOSTS)),
            &mut || ad_hoc("local"),
            &mut || ad_hoc("ssh"),
            &mut || median_of(&|| played(rig.time_hostq(&["play", "play.yml"])?)),
            &mut || {
                played(rig.time(
                    "env",
                    &["ANSIBLE_STRATEGY=mitogen_linear", "ansible-playbook", "play.yml"],
                )?)
            },
        ],
    )?;
    let row = |work, ours, target, peer, theirs| {
        Row::new(work, "s", ours, target).beside(Series::new(peer, theirs))
    };
    Ok(vec![
        row(
            "`true` on 20 hosts, whole process",
            run.clone(),
            Target::Smaller(40.0),
            "Ansible, local",
            local,
        ),
        row("the same, beside ssh", run, Target::None, "Ansible, ssh", ssh),
        row(
            "a playbook of 20 commands on 20 hosts",
            play,
            Target::Smaller(30.0),
            "Ansible, Mitogen",
            mitogen,
        ),
    ])
}
