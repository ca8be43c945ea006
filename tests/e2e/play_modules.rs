//! Ansible's modules in `hostq run -m`.

use std::{fs, path::Path};

use hostq_tests::Fleet;
use serde_json::{Value, json};

fn task(fleet: &Fleet, module: &str, args: &str, code: i32) -> Value {
    fleet.run(["run", "web1", "--json", "-m", module, "-a", args]).exits(code).json()["tasks"][0]
        .take()
}

#[test]
fn command_shell_and_raw_take_a_command_line() {
    let fleet = Fleet::with_workers(&["web1"]);
    for (module, args, stdout) in [
        ("command", "echo '{{ a }}  b' #c | d", "{{ a }}  b #c | d\n"),
        ("ansible.builtin.shell", "chdir=/usr pwd | tr / -", "-usr\n"),
        ("shell", "creates=/usr false", "skipped, since /usr exists\n"),
        ("command", r#"{"argv": ["echo", "a b"]}"#, "a b\n"),
        ("raw", "echo a=b", "a=b\n"),
    ] {
        assert_eq!(task(&fleet, module, args, 0)["stdout"], stdout);
    }
    fleet.run(["run", "web1", "-m", "yum", "-a", "update"]).exits(2).says("-- yum -y update");
    fleet.run(["run", "web1", "-m", "shell"]).exits(2).says("needs `cmd`");
}

#[test]
fn a_module_runs_from_the_hosts_ansible_or_is_rejected_with_the_reason() {
    let fleet = Fleet::with_workers(&["web1"]);
    assert_eq!(task(&fleet, "stat", "path=/usr", 0)["result"]["stat"]["isdir"], true);
    assert_eq!(
        task(&fleet, "setup", "filter=system", 0)["result"]["ansible_facts"],
        json!({"ansible_system": "Linux"})
    );
    for (module, state, reason) in [
        ("stat", "failed", "Unsupported parameters for (stat) module: bogus"),
        (
            "yum",
            "failed",
            "Unsupported parameters for (yum) module: bogus. Supported parameters include: allow_downgrade",
        ),
        ("lineinflie", "rejected", "did you mean \"lineinfile\""),
        ("template", "rejected", "needs Ansible's controller"),
        ("sysctl", "rejected", "the collection ansible.posix is not installed"),
        ("../stat", "rejected", "there is no module"),
    ] {
        let task = task(&fleet, module, "bogus=1 name=/", 1);
        assert!(
            task["state"] == state && task["reason"].as_str().unwrap().contains(reason),
            "{task}"
        );
    }
}

#[test]
fn package_is_the_hosts_own_package_manager() {
    let fleet = Fleet::with_workers(&["web1"]);
    let reason = task(&fleet, "package", "name=x state=present bogus=1", 1)["reason"].take();
    let its_own =
        if Path::new("/usr/bin/apt-get").exists() { "dpkg_options" } else { "disablerepo" };
    assert!(reason.as_str().unwrap().contains(its_own), "{reason}");
}

#[test]
fn a_collections_module_is_found_through_its_redirect() {
    let fleet = Fleet::new();
    let collection = "collections/ansible_collections/acme/tools";
    fleet.write(
        &format!("{collection}/meta/runtime.yml"),
        "plugin_routing: {modules: {old: {redirect: acme.tools.greet}}}",
    );
    fleet.write(&format!("{collection}/plugins/module_utils/words.py"), "HELLO = 'hello '\n");
    let module = "from ansible.module_utils.basic import AnsibleModule\n\
                  from ..module_utils.words import HELLO\n\
                  module = AnsibleModule({'who': {}})\n\
                  module.exit_json(said=HELLO + module.params['who'])\n";
    fleet.write(&format!("{collection}/plugins/modules/greet.py"), module);
    // Python must not import from the task's folder.
    fs::write(fleet.path("json.py"), "raise SystemExit(9)").unwrap();
    fleet.worker("web1").env("ANSIBLE_COLLECTIONS_PATH", fleet.path("collections")).start();
    let run =
        fleet.hostq(["run", "web1", "--json", "-m", "acme.tools.old", "-a", "who=you", "--cwd"]);
    assert_eq!(
        run.arg(fleet.dir()).run().success().json()["tasks"][0]["result"]["said"],
        "hello you"
    );
}

#[test]
fn a_host_without_ansible_says_so() {
    let fleet = Fleet::new();
    // An empty module of that name hides any Ansible that the machine has.
    let hider =
        fleet.write("hidden/sitecustomize.py", "import sys\nsys.modules['ansible'] = None\n");
    fleet.worker("web1").env("PYTHONPATH", hider.parent().unwrap()).start();
    let task = task(&fleet, "dnf", "name=x", 1);
    assert_eq!(task["state"], "rejected");
    let reason = task["reason"].as_str().unwrap();
    assert!(
        reason.contains("Ansible is not installed") && reason.contains("ping, setup"),
        "{reason}"
    );
}
