//! Every playbook in `tests/playbooks` runs under hostq and under Ansible, and they must agree.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use hostq_tests::{Call, Fleet, Output, Signal, eventually};

use crate::main_job::id_in;

const ANSIBLE_LIMIT: Duration = Duration::from_secs(300);

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("playbooks")
}

/// The Python beside `ansible-playbook`. Without it, Ansible would guess among the machine's.
fn ansibles_python() -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let folder = env::split_paths(&path).find(|folder| folder.join("ansible-playbook").exists());
    folder
        .expect("ansible-playbook is not on PATH; run the tests with scripts/test")
        .join("python3")
}

fn with_scratch(fleet: &Fleet, call: Call, name: &str) -> Call {
    fs::create_dir_all(fleet.path(name)).unwrap();
    call.arg("-e").arg(format!("scratch={}", fleet.path(name).display()))
}

fn ansible(fleet: &Fleet, inventory: &Path) -> Call {
    with_scratch(fleet, fleet.command("ansible-playbook"), "theirs")
        .args(["-c", "local", "-i"])
        .arg(inventory)
        .arg("-e")
        .arg(format!("ansible_python_interpreter={}", ansibles_python().display()))
        .env("ANSIBLE_PIPELINING", "true")
        .env("ANSIBLE_ASYNC_DIR", fleet.path("async"))
        .env("ANSIBLE_REMOTE_TMP", fleet.path("tmp"))
        .limit(ANSIBLE_LIMIT)
}

fn recap(output: &Output) -> Vec<String> {
    let (_, table) = output.stdout.rsplit_once("PLAY RECAP").unwrap();
    let rows = table.lines().skip(1).filter(|row| row.contains(" : "));
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// Runs both, checks their exit codes, and gives their recaps.
fn run_both(playbook: &str, inventory: Option<&str>, succeeds: bool) -> [Vec<String>; 2] {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let (playbook, inventory) =
        (folder().join(playbook), inventory.map(|name| folder().join(name)));
    let mut ansible = ansible(&fleet, inventory.as_deref().unwrap_or("web1,web2,".as_ref()))
        .arg(&playbook)
        .spawn();
    let inventory = inventory.iter().flat_map(|file| [Path::new("-i"), file]);
    let ours =
        with_scratch(&fleet, fleet.hostq(["play"]), "ours").arg(&playbook).args(inventory).run();
    let (our_code, their_code) = if succeeds { (0, 0) } else { (1, 2) };
    [recap(&ours.exits(our_code)), recap(&ansible.wait().exits(their_code))]
}

fn agree(playbook: &str, inventory: Option<&str>, succeeds: bool) {
    let [ours, theirs] = run_both(playbook, inventory, succeeds);
    assert_eq!(ours, theirs);
}

macro_rules! under_both {
    ($($test:ident: $playbook:literal,)*) => {
        const LISTED: &[&str] = &[$($playbook,)* "inventory.yml", "flow.yml"];
        $(#[test]
        fn $test() {
            agree($playbook, None, true);
        })*
    };
}

under_both! {
    async_failures_and_time_limits_are_reported: "async-failures.yml",
    commands_take_ansibles_arguments: "commands.yml",
    files_are_copied_assembled_unpacked_and_fetched: "files.yml",
    a_later_play_collects_detached_jobs: "fire-and-collect.yml",
    imports_delegates_and_lookups_have_ansibles_fine_points: "fine-points.yml",
    handlers_run_once_and_in_order: "handlers.yml",
    loops_retries_and_includes_give_ansibles_results: "loops.yml",
    facts_and_the_hosts_own_modules_work: "modules.yml",
    a_failure_stops_a_looped_include: "one-at-a-time.yml",
    roles_run_in_ansibles_order_with_its_variables: "roles.yml",
    templates_give_ansibles_values: "templates.yml",
    text_stays_text: "text-stays-text.yml",
    variables_have_ansibles_precedence: "variables.yml",
}

/// The recaps differ: after its last play's fatal error, Ansible drops a host that hostq rescues.
#[test]
fn blocks_handlers_and_batches_take_ansibles_path() {
    let [ours, theirs] = run_both("flow.yml", None, true);
    assert_eq!(ours[0], theirs[0]);
}

#[test]
fn ini_and_yaml_inventories_give_the_same_groups_and_variables() {
    agree("inventory.yml", Some("inventories/hosts.ini"), true);
    agree("inventory.yml", Some("inventories/hosts.yml"), true);
}

#[test]
fn failures_end_a_run_where_ansible_ends_it() {
    agree("failing/budget.yml", None, false);
    agree("failing/one-host.yml", None, false);
    agree("failing/cleared.yml", None, true);
}

/// Each file's name, mode and content.
fn files_in(fleet: &Fleet, scratch: &str) -> String {
    let list =
        "find . -type f -name '[!w]*' | sort | xargs -n1 sh -c 'stat -c \"%n %a\" $0; cat $0'";
    fleet.command("sh").args(["-c", list]).cwd(fleet.path(scratch)).run().success().stdout
}

fn with_site(call: Call) -> Call {
    call.arg(folder().join("site/site.yml"))
        .arg("--vault-password-file")
        .arg(folder().join("site/password"))
}

#[test]
fn a_role_with_templates_a_vault_and_a_handler_does_what_it_does_under_ansible() {
    let fleet = Fleet::with_workers(&["web1", "web2"]);
    let changed_lines = |output: &Output| {
        let is_change =
            |line: &&str| line.starts_with(['+', '-']) && !line[1..].starts_with(['+', '-']);
        let mut lines = Vec::from_iter(output.stdout.lines().filter(is_change).map(String::from));
        lines.sort();
        lines
    };
    for (options, changes) in [("-v", 3), ("-v", 0), ("--check --diff -e port=443", 1)] {
        let mut theirs =
            with_site(ansible(&fleet, "web1,web2,".as_ref())).args(options.split(' ')).spawn();
        let ours =
            with_site(with_scratch(&fleet, fleet.hostq(["play"]), "ours")).args(options.split(' '));
        let (ours, theirs) = (ours.run().success(), theirs.wait().success());
        assert_eq!(
            (recap(&ours), files_in(&fleet, "ours")),
            (recap(&theirs), files_in(&fleet, "theirs"))
        );
        assert!(recap(&ours)[0].contains(&format!("changed={changes} ")), "{ours}");
        assert_eq!(
            (changed_lines(&ours), changed_lines(&ours).len()),
            (changed_lines(&theirs), if changes == 1 { 4 } else { 0 })
        );
    }
    assert!(
        fleet.read("ours/web1/site.conf").contains(":8080;")
            && fleet.read("ours/web2/secret.env") == "PASSWORD=hunter2\n"
    );
}

#[test]
fn that_role_resumes_after_a_kill_with_its_handler_and_leaves_its_files_out_of_the_history() {
    let fleet = Fleet::with_workers(&["web1"]);
    let (amqp, copies) = (fleet.amqp(), format!("{}.copies", fleet.namespace()));
    amqp.declare_queue(&copies, "quorum");
    amqp.bind(&copies, &format!("{}.results", fleet.namespace()), "#");
    fleet.write("ours/web1/secret.env", "PASSWORD=hunter1\n");
    let gate = format!("gate={}", fleet.path("go").display());
    let play =
        || with_site(with_scratch(&fleet, fleet.hostq(["play", "--diff", "-e", &gate]), "ours"));
    let mut killed = play().spawn();
    eventually("it is at its last task", || fleet.path("ours/waiting").exists());
    killed.signal(Signal::SIGKILL);
    fleet.write("go", "");
    let resumed = play().args(["--resume", &id_in(&killed.wait().stderr)]).run().success();
    assert!(
        recap(&resumed)[0].contains("ok=4 changed=3 ")
            && resumed.stdout.contains("-PASSWORD=hunter1"),
        "{resumed}"
    );
    assert_eq!(fleet.read("ours/web1/restarts"), "restarted\n");
    let history = std::iter::from_fn(|| amqp.take(&copies)).flat_map(|message| message.data);
    let history = String::from_utf8(history.collect()).unwrap();
    assert!(
        history.contains("restarted") && !history.contains("hunter") && !history.contains("listen"),
        "{history}"
    );
}

/// Ansible's own `synchronize` is in a collection, and needs rsync and ssh.
#[test]
fn synchronize_mirrors_a_folder_and_refuses_what_it_cannot_do() {
    let fleet = Fleet::with_workers(&["web1"]);
    ["from/a", "from/x.log", "to/old", "to/kept.log"]
        .iter()
        .for_each(|file| _ = fleet.write(file, ""));
    let play = |more: &str| {
        let task =
            format!("{{src: from/, dest: {}, delete: true, {more}}}", fleet.path("to").display());
        fleet.write(
            "site.yml",
            format!(
                "- {{hosts: all, gather_facts: false, tasks: [ansible.posix.synchronize: {task}]}}"
            ),
        );
        fleet.run(["play", "site.yml"])
    };
    for changes in ["changed=1", "changed=0"] {
        assert!(recap(&play("rsync_opts: ['--exclude=*.log']").success())[0].contains(changes));
    }
    assert_eq!(fleet.command("ls").arg("to").run().stdout, "a\nkept.log\n");
    assert!(
        play("rsync_opts: [--inplace]").exits(1).stdout.contains("does not support `--inplace`")
    );
}

/// Each of these checks itself, and passes under ansible-core 2.19.
#[test]
fn the_fine_points_that_release_1_got_wrong_are_as_in_ansible() {
    let (fleet, mut failures, mut count) = (Fleet::with_workers(&["web1"]), Vec::new(), 0);
    for case in fs::read_dir(folder().join("cases")).unwrap().map(|entry| entry.unwrap().path()) {
        if case.extension().unwrap() == "yml" {
            let call = fleet.hostq([
                "play",
                "-i",
                "web1,",
                "-e",
                &format!("dir={}", fleet.dir().display()),
            ]);
            let inventory = Some(case.with_extension("ini")).filter(|file| file.exists());
            let output =
                call.arg(&case).args(inventory.iter().flat_map(|it| [Path::new("-i"), it])).run();
            failures.extend((output.code != 0).then(|| output.to_string()));
            count += 1;
        }
    }
    assert!(failures.is_empty() && count == 35, "{}", failures.join("\n"));
}

#[test]
fn no_playbook_in_the_folder_is_left_out() {
    for entry in fs::read_dir(folder()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(!name.ends_with(".yml") || LISTED.contains(&name.as_str()), "{name} has no test");
    }
}
