//! The options of `hostq play`, `ansible.cfg`, vaults, and what a play warns of.

use hostq_tests::{Fleet, eventually};
use serde_json::json;

use crate::{scene::executable, shorthand::*};

const SITE: &str = "
- name: first
  hosts: web*
  gather_facts: false
  tasks:
  - {name: make a, shell: 'echo a >>{{ playbook_dir }}/log', tags: early}
- hosts: all
  gather_facts: false
  vars: {stage: late}
  tasks:
  - {name: make b, shell: 'echo b >>{{ playbook_dir }}/log'}
  - {name: make c, shell: 'echo c >>{{ playbook_dir }}/log', tags: ['{{ stage }}']}
  - set_stats: {data: {made: 2}}
";

#[test]
fn a_play_can_be_listed_checked_started_late_and_limited_by_a_file() {
    let fleet = Fleet::with_workers(&["web1", "db1"]);
    fleet.write("site.yml", SITE);
    let play = |words: &str| fleet.hostq(["play", "site.yml"]).args(words.split(',')).run();
    let listed = play("--list-hosts,--list-tasks,--json,-t,late").success().json_lines();
    assert_eq!((&listed[0]["hosts"], &listed[0]["tasks"]), (&json!(["web1"]), &json!([])));
    assert_eq!(listed[1]["tasks"], json!([{"name": "make c", "tags": ["late"]}]));
    assert!(play("--list-tasks").success().stdout.contains("    make a  TAGS: [early]\n"));
    assert!(play("--check").success().stdout.contains(r#"= {"made":4}"#));
    play("--start-at-task,make d").exits(2).says("did you mean");
    play("-t,erly").success().says("nothing has the tag `erly`").says("`early`");
    assert!(log(&fleet).is_empty());

    fleet.write("hosts.retry", "\u{feff}web1\r\n\r\n");
    play("--start-at-task,* c,-l,@hosts.retry").success();
    assert_eq!(log(&fleet), ["c"]);
    fleet.write("hosts.retry", "");
    play("-l,@hosts.retry").exits(2).says("names no host");
}

#[test]
fn ansible_cfg_gives_its_paths_and_draws_a_warning_for_what_is_not_obeyed() {
    let fleet = Fleet::with_workers(&["web1"]);
    let config = "[defaults]\r\nroles_path = none:shelf ; ours\r\ninventory = my hosts\r\nforks = 5\r\nhash_behaviour: merge\r\n";
    fleet.write("ansible.cfg", config);
    fleet.write(
        "shelf/r/tasks/main.yml",
        "- {shell: 'echo $0', register: it}\n- assert: {that: it.stdout == '/bin/bash'}",
    );
    fleet.write("plays/site.yml", "- {hosts: web, gather_facts: false, roles: [r]}");
    let listing = json!({"web": {"hosts": ["web1"]}});
    let script = format!(
        "#!/bin/sh\n[ $1 = --list ] && echo '{listing}' || echo '{{\"ansible_shell_executable\": \"/bin/bash\"}}'"
    );
    executable(&fleet, "my hosts", &script);
    let warned = fleet.run(["play", "plays/site.yml", "--syntax-check"]).success();
    assert!(!warned.says("hash_behaviour = merge").says("/my hosts'").stderr.contains("forks"));
    let ran = fleet.run(["play", "plays/site.yml", "-i", "my hosts"]).success();
    assert!(ran.stdout.contains("TASK [r : assert]") && !ran.stderr.contains("inventory"), "{ran}");
    executable(&fleet, "my hosts", "#!/bin/sh\nexit 3");
    fleet.run(["play", "plays/site.yml", "-i", "my hosts"]).exits(2).says("exit status: 3");
}

#[test]
fn a_module_that_ansible_lacks_and_a_handler_that_uses_the_item_draw_warnings() {
    let fleet = Fleet::new();
    fleet.write("site.yml", "- hosts: all\n  tasks:\n  - lineinfil: {}\n  - ufw: {}\n  - {command: a, loop: [1], notify: h}\n  handlers: [{name: h, command: 'b {{ item.x }}'}]");
    let warned = fleet.run(["play", "site.yml", "--syntax-check"]).success();
    assert_eq!(
        warned
            .says("did you mean `lineinfile`")
            .says("flush_handlers: true")
            .stderr
            .matches("warning")
            .count(),
        2
    );
}

#[test]
fn each_hosts_result_shows_as_it_ends_and_a_spent_until_says_so() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let tasks = json!([
        {"shell": GATED, "args": {"chdir": fleet.dir()}},
        {"command": "true", "until": "false", "retries": 1, "delay": 0},
    ]);
    fleet.write(
        "site.yml",
        json!([{"hosts": "all", "gather_facts": false, "tasks": tasks}]).to_string(),
    );
    fleet.write("go.web2", "");
    let mut play = fleet.hostq(["play", "site.yml"]).spawn();
    eventually("web2 is shown while web1 runs", || play.stdout().contains("changed: [web2]"));
    fleet.write("go", "");
    let shown = play.wait().exits(1).stdout;
    assert_eq!(
        (
            shown.matches("changed: [web2]").count(),
            shown.matches("still false after 2 tries").count()
        ),
        (1, 2)
    );
}

#[test]
fn what_a_vault_holds_reaches_the_host_and_never_the_history() {
    let fleet = Fleet::with_workers(&["web1"]);
    fleet.write("password", "open sesame\r\n");
    let encrypt = |words: &str| {
        let call = fleet.command("ansible-vault").args(words.split(' '));
        call.args(["--vault-id", "site@password"]).run().success().stdout
    };
    fleet.write("group_vars/all.yml", "token: hunter2-a\nlist: [hunter2-b]");
    fleet.write(
        "run.sh",
        format!("#!/bin/sh\necho hunter2-e | tee -a {}", fleet.path("log").display()),
    );
    fleet.write("marked", "hunter2-f\n");
    encrypt("encrypt group_vars/all.yml run.sh marked");
    fleet.write("marked", format!("\u{feff}{}", fleet.read("marked")));
    fleet.write(
        "inline.yml",
        encrypt("encrypt_string hunter2-c --name inline").replace("!vault", "&it !vault")
            + "\nalias: *it",
    );
    fleet.write(
        "site.yml",
        "
- hosts: all
  vars_files: [inline.yml]
  vars_prompt: [{name: typed, default: hunter2-d}]
  tasks:
  - {name: 'use {{ token }}', command: 'echo {{ token }}', register: first}
  - set_fact: {derived: '{{ first.stdout | upper | lower }}'}
  - shell: echo {{ item }} $E >>{{ playbook_dir }}/log
    loop: ['{{ derived }}', '{{ list[0] }}']
  - {shell: 'echo $E >>{{ playbook_dir }}/log', environment: {E: '{{ alias }}'}}
  - shell: echo {{ typed }} {{ lookup('pipe', 'echo ' ~ inline) }} >>{{ playbook_dir }}/log
  - script: run.sh
  - copy: src=marked dest={{ playbook_dir }}/conf
  - {lineinfile: 'path={{ playbook_dir }}/conf line=port', diff: true}
  - command: echo public-words",
    );
    fleet.run(["play", "site.yml"]).exits(2).says("this vault needs a password");
    fleet.write("wrong", "x");
    fleet
        .run(["play", "site.yml", "--vault-password-file", "wrong"])
        .exits(2)
        .says("no password that was given");

    let (amqp, copies) = (fleet.amqp(), format!("{}.copies", fleet.namespace()));
    amqp.declare_queue(&copies, "quorum");
    amqp.bind(&copies, &format!("{}.results", fleet.namespace()), "#");
    executable(&fleet, "tell", "#!/bin/sh\ncat password");
    let played = fleet
        .run(["play", "site.yml", "--vault-id", "wrong", "--vault-password-file", "tell"])
        .success();
    assert!(played.stdout.contains("+port"), "{played}");
    assert_eq!(fleet.read("conf"), "hunter2-f\nport\n");
    assert_eq!(
        log(&fleet),
        ["hunter2-a", "hunter2-b", "hunter2-c", "hunter2-d hunter2-c", "hunter2-e"]
    );
    let history = std::iter::from_fn(|| amqp.take(&copies)).flat_map(|message| message.data);
    let history = String::from_utf8(history.collect()).unwrap();
    assert!(history.contains("public-words") && !history.contains("hunter2"), "{history}");

    fleet.write("site.yml", "- {hosts: all, vars_files: [inline.yml], tasks: [{debug: {msg: '{{ inline | default(1) }}'}}]}");
    std::fs::remove_dir_all(fleet.path("group_vars")).unwrap();
    assert!(
        fleet.run(["play", "site.yml"]).exits(1).stdout.contains("this vault needs a password")
    );
}

#[test]
fn a_label_that_cannot_be_rendered_draws_one_warning_and_a_refusal_names_its_cause() {
    let fleet = Fleet::with_workers(&["web1"]);
    let play = |task: &str| {
        fleet.write("site.yml", format!("- {{hosts: all, gather_facts: false, tasks: [{task}]}}"));
        fleet.run(["play", "site.yml"])
    };
    let ran = play("{debug: , loop: [1, 2], loop_control: {label: '{{ item.name }}'}}").success();
    let warning = "Ansible would fail its item: `item.name` is undefined";
    assert_eq!(format!("{}{}", ran.stdout, ran.stderr).matches(warning).count(), 1, "{ran}");
    fleet.write("password", "p");
    let vault = fleet.command("ansible-vault").args(["encrypt_string", "--vault-id", "password"]);
    fleet.write("vault.yml", vault.args(["hunter2", "--name", "token"]).run().success().stdout);
    play("{debug: , loop: [1], loop_control: {label: '{{ {}[token] }}'}}").success();
    let ran = fleet.run(["play", "site.yml", "-e", "@vault.yml", "--vault-id", "password"]);
    assert!(!ran.success().says("`label`").to_string().contains("hunter2"));
    play("{debug: {var: 1 | ansible._protomatter.origin}}").exits(2).says("data tags");
    play("{meta: refresh_inventory}").exits(2).says("`meta` cannot be `refresh_inventory`");
}

#[test]
fn clearing_a_fatal_error_also_lets_a_host_outside_the_block_go_on() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let block = "{block: [{fail: , any_errors_fatal: true}], always: [meta: clear_host_errors]}";
    fleet.write("more.yml", format!("- {block}"));
    let tasks = "[{include_tasks: more.yml, when: inventory_hostname == 'web1'}, \
                 shell: 'echo on >>{{ playbook_dir }}/log']";
    fleet.write("site.yml", format!("- {{hosts: all, gather_facts: false, tasks: {tasks}}}"));
    fleet.run(["play", "site.yml"]).success();
    assert_eq!(log(&fleet), ["on", "on"]);

    fleet.write("site.yml", fleet.read("site.yml").replace("hosts:", "strategy: free, hosts:"));
    fleet.run(["play", "site.yml"]).exits(1).says("any_errors_fatal is set");
}

#[test]
fn a_delegate_that_is_not_in_the_inventory_has_the_variables_of_all() {
    let fleet = Fleet::with_workers(&["web1", "web1.spare"]);
    fleet.write("group_vars/all.yml", "ansible_host: '{{ inventory_hostname }}.spare'");
    let task = "{shell: 'echo $HOSTQ_HOST >>{{ playbook_dir }}/log', delegate_to: other}";
    fleet.write("site.yml", format!("- {{hosts: all, gather_facts: false, tasks: [{task}]}}"));
    fleet.run(["play", "site.yml", "-i", "web1,"]).success();
    assert_eq!(log(&fleet), ["web1.spare"]);
}
