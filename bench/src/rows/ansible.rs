//! A command, a playbook and a role on 20 hosts beside Ansible, and Ansible itself over hostq.

use std::{env, fs, process::Command};

use anyhow::{Result, ensure};
use hostq_tests::{Port, hostq_binary};

use crate::{
    report::{Row, Series, Target},
    rig::{Rig, in_turns, peer_file},
    sshd,
};

const HOSTS: usize = 20;
const COMMANDS: usize = 20;
/// Without Mitogen, Ansible would take minutes over the full number.
const FEWER_COMMANDS: usize = 10;
const ROUNDS: usize = 3;
/// hostq's runs are so short that one in a round would mostly measure chance.
const OUR_RUNS: usize = 5;
const MITOGEN: &str = "ANSIBLE_STRATEGY=mitogen_linear";

/// Writes an inventory and an `ansible.cfg` that lead to the sshd.
fn configure_ansible(rig: &Rig, hosts: &[&str]) -> Result<()> {
    let folder = rig.dir().display();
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
    Ok(())
}

/// Times a first run of the role in `peers/ansible`, and checks the files that it leaves. `play`
/// gets the arguments that follow the name of the command.
fn time_role(rig: &Rig, hosts: &[&str], play: &dyn Fn(&[&str]) -> Result<f64>) -> Result<f64> {
    let root = rig.path("role");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    for host in hosts {
        fs::create_dir_all(root.join(host))?;
    }
    let file = |name: &str| peer_file("ansible").join(name).display().to_string();
    let variables = format!("root={}", root.display());
    let (site, password) = (file("site.yml"), file("vault-password"));
    let seconds = play(&[&site, "-e", &variables, "--vault-password-file", &password])?;
    for host in hosts {
        let settings = format!(
            "listen {host}:8080\npassword swordfish\n\
             include shop.conf\ninclude blog.conf\ninclude wiki.conf\n"
        );
        let sites = ["shop", "blog", "wiki"]
            .map(|site| (format!("{site}.conf"), format!("name {site}.{host}\n")));
        let others = [
            ("service.conf", settings.as_str()),
            ("error.html", "<h1>Back soon</h1>\n"),
            ("reloads", "reloaded\n"),
        ];
        let others = others.map(|(name, text)| (name.to_owned(), text.to_owned()));
        for (name, expected) in sites.into_iter().chain(others) {
            let found = rig.read(&format!("role/{host}/{name}"));
            ensure!(found == expected, "{name} of {host} has {found:?}, and not {expected:?}");
        }
    }
    Ok(seconds)
}

/// Times `ansible-playbook` with the plugins of this checkout, and the binary under test.
fn time_over_hostq(rig: &Rig, playbook: &str) -> Result<f64> {
    let collections = concat!(
        "ANSIBLE_COLLECTIONS_PATH=",
        env!("CARGO_MANIFEST_DIR"),
        "/../python/hostq/_ansible"
    );
    let path =
        format!("PATH={}:{}", hostq_binary().with_file_name("").display(), env::var("PATH")?);
    rig.time("env", &[collections, &path, "ansible-playbook", "-c", "hostq.fleet.hostq", playbook])
}

pub fn measure() -> Result<Vec<Row>> {
    let names: Vec<String> = (1..=HOSTS).map(|number| format!("host{number}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let (rig, port) = (Rig::with_workers(&names), Port::claim()?);
    let _sshd = sshd::start(&rig, &port);
    configure_ansible(&rig, &names)?;
    for (name, commands) in [("play.yml", COMMANDS), ("short.yml", FEWER_COMMANDS)] {
        let tasks = "    - command: /bin/true\n".repeat(commands);
        rig.write(name, format!("- hosts: all\n  gather_facts: false\n  tasks:\n{tasks}"));
    }

    let every_host_says = |words: &str, seconds: f64| {
        let out = rig.read("out");
        ensure!(out.matches(words).count() == HOSTS, "not every host says {words}: {out}");
        Ok(seconds)
    };
    let ad_hoc = |connection| {
        every_host_says("rc=0", rig.time("ansible", &["all", "-c", connection, "-a", "true"])?)
    };
    let played = |seconds| every_host_says(&format!("changed={COMMANDS} "), seconds);
    let played_short = |seconds| every_host_says(&format!("changed={FEWER_COMMANDS} "), seconds);
    let with_hostq = |args: &[&str]| rig.time_hostq(&[&["play"][..], args].concat());
    let with_mitogen =
        |args: &[&str]| rig.time("env", &[&[MITOGEN, "ansible-playbook"][..], args].concat());
    let median_of = |run: &dyn Fn() -> Result<f64>| {
        Ok(Series::new("", (0..OUR_RUNS).map(|_| run()).collect::<Result<_>>()?).median())
    };
    let [run, local, ssh, over_ssh, over_hostq, play, mitogen, role, mitogen_role] = in_turns(
        ROUNDS,
        [
            &mut || median_of(&|| rig.time_job(&["all", "--", "true"], HOSTS)),
            &mut || ad_hoc("local"),
            &mut || ad_hoc("ssh"),
            // This comes next, so that ssh's persistent connections are still open.
            &mut || played_short(rig.time("ansible-playbook", &["-c", "ssh", "short.yml"])?),
            &mut || played_short(time_over_hostq(&rig, "short.yml")?),
            &mut || median_of(&|| played(with_hostq(&["play.yml"])?)),
            &mut || played(with_mitogen(&["play.yml"])?),
            &mut || median_of(&|| time_role(&rig, &names, &with_hostq)),
            &mut || time_role(&rig, &names, &with_mitogen),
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
        row(
            "a role with templates, a vault and a handler on 20 hosts",
            role,
            Target::Smaller(20.0),
            "Ansible, Mitogen",
            mitogen_role,
        ),
        row(
            "`ansible-playbook` over hostq, 10 commands on 20 hosts",
            over_hostq,
            Target::AtMost(1.0),
            "Ansible, ssh",
            over_ssh,
        ),
    ])
}
