//! Ansible's modules, in `hostq run -m` and in plays.

use std::{fs, path::Path};

use hostq_tests::Fleet;
use serde_json::{Value, json};

use crate::play::play;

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

/// A fleet whose web1 has the module `acme.tools.probe`, with the options of `spec`.
fn with_module(spec: &str, body: &str) -> Fleet {
    let fleet = Fleet::new();
    let head =
        "import json, os, subprocess, sys\nfrom ansible.module_utils.basic import AnsibleModule";
    fleet.write(
        "collections/ansible_collections/acme/tools/plugins/modules/probe.py",
        format!("{head}\nmodule = AnsibleModule({spec})\n{body}\n"),
    );
    fleet.worker("web1").env("ANSIBLE_COLLECTIONS_PATH", fleet.path("collections")).start();
    fleet
}

/// A fleet whose web1 finds a stand-in for another release of Ansible, made of `files`.
fn with_ansible(files: &[(&str, &str)]) -> Fleet {
    let fleet = Fleet::new();
    for (name, text) in [("__init__.py", ""), ("module_utils/basic.py", "")].iter().chain(files) {
        fleet.write(&format!("other/ansible/{name}"), text);
    }
    fleet.worker("web1").env("PYTHONPATH", fleet.path("other")).start();
    fleet
}

#[test]
fn a_module_under_no_log_is_told_to_log_nothing() {
    let fleet = with_module("{}", "module.exit_json(quiet=module.no_log)");
    let body = "
tasks:
- {acme.tools.probe: , register: plain}
- {acme.tools.probe: , register: hidden, no_log: true}
- assert: {that: [not plain.quiet, hidden.quiet]}";
    play(&fleet, body).run().success();
}

#[test]
fn the_secrets_that_a_module_lists_are_masked_and_the_list_is_dropped() {
    // This is what `exit_json` prints in ansible-core 2.22.
    let fleet = with_module(
        "{}",
        "print('got sword' + 'fish')\n\
         print(json.dumps({'said': ['a swordfish'], 'pin': 4321, '_ansible_new_secrets': ['swordfish', '4321']}))",
    );
    let task = task(&fleet, "acme.tools.probe", "{}", 0);
    assert_eq!(task["result"], json!({"said": ["a ********"], "pin": "********"}));
    assert!(!task.to_string().contains("swordfish"), "{task}");
    let body = "
tasks:
- {acme.tools.probe: , register: out, no_log: true}
- assert: {that: [out.pin == 4321, out._ansible_new_secrets is undefined]}";
    play(&fleet, body).run().success();
}

#[test]
fn stray_lines_around_a_modules_result_go_to_stderr() {
    // The daemon keeps the module's stdout open for as long as the fleet's folder exists.
    let fleet = with_module(
        "{'dir': {}}",
        "os.system('echo hello; echo {not json')\n\
         subprocess.Popen(['sh', '-c', 'while [ -d $0 ]; do sleep 0.1; done', module.params['dir']], stderr=subprocess.DEVNULL)\n\
         try: module.exit_json(big=2**53 + 1)\n\
         finally: print('bye')",
    );
    let task = task(&fleet, "acme.tools.probe", &format!("dir={}", fleet.dir().display()), 0);
    assert_eq!(task["result"]["big"], (1_u64 << 53) + 1);
    assert_eq!(task["stderr"], "hello\n{not json\n\nbye\n");
}

#[test]
fn a_module_that_gives_no_result_fails_as_it_ended() {
    let fleet =
        with_module("{'code': {}}", "print('oops', flush=True)\nexec(module.params['code'])");
    let ended =
        |code: &str| task(&fleet, "acme.tools.probe", &json!({"code": code}).to_string(), 1);
    let exited = ended("sys.exit(7)");
    assert!(exited["exit_code"] == 7 && exited["stdout"] == "oops\n", "{exited}");
    assert_eq!(ended("os.kill(os.getpid(), 15)")["signal"], 15);
    assert!(ended("pass")["reason"].as_str().unwrap().contains("printed no JSON"));
    assert!(ended("print('x' * 20_000_000)")["reason"].as_str().unwrap().contains("more than"));
}

#[test]
fn a_modules_warnings_and_errors_are_plain_values() {
    let fleet = with_module(
        "{'password': {'no_log': True}}",
        "module.warn('careful')\n\
         module.deprecate('old', version='9.9', collection_name='acme.tools')\n\
         module.fail_json(msg='bad ' + module.params['password'], exception=ValueError('why'))",
    );
    let task = task(&fleet, "acme.tools.probe", "password=swordfish", 1);
    assert_eq!(task["result"]["warnings"], json!(["careful"]));
    assert_eq!(
        task["result"]["deprecations"],
        json!([{"msg": "old", "collection_name": "acme.tools", "version": "9.9"}])
    );
    assert!(task["result"]["exception"].is_string(), "{task}");
    assert!(!task.to_string().contains("swordfish"), "{task}");
}

#[test]
fn yum_and_dnf_run_the_backend_that_the_host_or_the_task_chooses() {
    // Up to 2.16 there is a module named yum, which works only on hosts that have no dnf.
    let says_its_name = "import json, sys\nif __name__ == '__main__': \
        print(json.dumps({'ran': __spec__.name, **json.load(sys.stdin)['ANSIBLE_MODULE_ARGS']}))";
    let fleet = with_ansible(
        &["modules/yum.py", "modules/dnf.py", "modules/dnf5.py"].map(|name| (name, says_its_name)),
    );
    let result = |module, args| task(&fleet, module, args, 0)["result"].take();
    assert_eq!(result("yum", "name=x")["ran"], result("dnf", "name=x")["ran"]);
    for (module, args, backend) in [("yum", "use=dnf5", "dnf5"), ("dnf", "use_backend=dnf4", "dnf")]
    {
        let ran = format!("ansible.modules.{backend}");
        assert_eq!(result(module, args), json!({"ran": ran, "_ansible_module_name": module}));
    }
}

#[test]
fn a_system_python_that_ansible_refuses_is_passed_over() {
    let basic = "import sys\nif sys.executable == '/usr/bin/python3': sys.exit('too old')";
    let module = "import ansible.module_utils.basic\nif __name__ == '__main__': print('{}')";
    let fleet = with_ansible(&[("module_utils/basic.py", basic), ("modules/probe.py", module)]);
    task(&fleet, "probe", "{}", 0);
}

#[test]
fn a_system_python_that_ansible_accepts_runs_its_modules() {
    let fleet = with_module("{}", "module.exit_json(python=sys.executable)");
    let python = task(&fleet, "acme.tools.probe", "{}", 0)["result"]["python"].take();
    assert_eq!(python == "/usr/bin/python3", Path::new("/usr/bin/python3").exists(), "{python}");
}
