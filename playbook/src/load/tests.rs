use crate::{Options, Playbook};

fn load(files: &[(&str, &[u8])]) -> Result<Playbook, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let loaded = Playbook::load(&folder.path().join(files[0].0), Options::default());
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

/// The second task is on line 4.
fn load_task(task: &str) -> Result<Playbook, String> {
    let text = format!("- hosts: all\n  tasks:\n  - {{command: x, register: first}}\n  - {task}\n");
    load(&[("site.yml", text.as_bytes())])
}

#[test]
fn a_mistake_shows_its_place_its_line_and_a_fix() {
    assert_eq!(
        load_task("async_status:\n      jid: job.ansible_job_id").err().unwrap(),
        "site.yml:5:12: `job.ansible_job_id` is plain text here, and not a job's ID\n    \
         5 |       jid: job.ansible_job_id\n      \
         |            ^\n  \
         fix: write jid: \"{{ job.ansible_job_id }}\""
    );
}

#[test]
fn each_kind_of_mistake_in_a_task_is_caught_with_its_fix() {
    for (task, fix) in [
        (
            "{async_status: 'jid={{ item.ansible_job_id }}', loop: [first, second]}",
            "write \"{{ first }}\"",
        ),
        ("{debug: var=item, loop: [first]}", "write \"{{ first }}\""),
        ("{debug: 'msg={{ item }}', loop: [first]}", "write \"{{ first }}\""),
        (
            "{debug: 'msg={{ item.rc }}', with_items: first.results}",
            "write \"{{ first.results }}\"",
        ),
        ("{async_status: jid=first}", "{{ first.ansible_job_id }}"),
        ("{ping: , loop: things}", "write loop: \"{{ things }}\""),
        ("{command: x, regster: r}", "did you mean `register`?"),
        ("{whne: x, dnf: name=y}", "did you mean `when`?"),
        ("{command: x, chdir: /}", "indent it under `command`"),
        ("{command: {cmd: x, chdri: /}}", "did you mean `chdir`?"),
        ("{debug: {msg: x, when: y}}", "is a task keyword"),
        ("{command: x, shell: y}", "start a new task"),
        ("{shel: x}", "did you mean `shell`?"),
        ("{name: x}", "add one"),
        ("{debug: 'msg={{ x | defualt(1) }}'}", "did you mean `default`?"),
        ("{debug: \"msg={{ x | map('uper') }}\"}", "did you mean `upper`?"),
        ("{ping: , when: first is faild}", "did you mean `failed`?"),
        ("{ping: , when: first | failed}", "write `is failed`"),
        ("{ping: , when: x = 1}", "compare with `==`"),
        ("{ping: , when: 'x == {{ y }}'}", "remove the {{ }}"),
        ("{ping: , with_line: ls}", "did you mean `lines`?"),
        (
            "{ping: , loop: [1], loop_control: {flush_handler: true}}",
            "did you mean `flush_handlers`?",
        ),
        ("{ping: , become: maybe}", "true or false"),
        ("{ping: , notify: restart}", "add it under `handlers`"),
        ("{meta: flush_handler}", "did you mean `flush_handlers`?"),
        ("{yum: update}", "name the argument"),
        ("{import_role: name=a}", "ansible-galaxy"),
        ("{include_role: {name: a, task_from: b}}", "did you mean `tasks_from`?"),
        ("{include_tasks: site.yaml}", "did you mean `site.yml`?"),
        ("{include_tasks: x.yml, become: true}", "under `apply`"),
        ("{block: [], loop: [1]}", "loop over `include_tasks`"),
        ("shell: {{ x }}", "put quotes around"),
    ] {
        let error = load_task(task).err().unwrap_or_else(|| panic!("{task} was accepted"));
        let shown = error.starts_with("site.yml:4:") && error.contains(task);
        assert!(shown && error.rsplit("fix: ").next().unwrap().contains(fix), "{error}");
    }
}

#[test]
fn what_only_looks_like_a_mistake_is_accepted() {
    for task in [
        "{debug: 'msg={{ item }}', loop: ['first']}",
        "{debug: 'msg={{ item.upper() }}', loop: [first, last]}",
        "{debug: \"msg={{ lookup('vars', item).rc }}\", loop: [first]}",
        "{mail: to=root, vars: {action: start, when: now}}",
        "{shell: 'echo \"{% raw %}{{.Id | x}}{% endraw %}\" ${PATH} a=b'}",
        "{debug: {msg: !unsafe '{{ | }}'}}",
    ] {
        assert_eq!(load_task(task).err(), None);
    }
}

#[test]
fn every_faulty_task_is_reported_at_once() {
    let error = load_task("shel: a\n  - comand: b").err().unwrap();
    assert!(error.contains("site.yml:4:") && error.contains("site.yml:5:"), "{error}");
}

#[test]
fn a_cycle_is_refused_unless_a_condition_can_end_it() {
    let cycle = |back: &str| {
        let site = b"- hosts: all\n  tasks: [import_tasks: a.yml]";
        load(&[
            ("site.yml", site),
            ("a.yml", b"- include_tasks: b.yml"),
            ("b.yml", back.as_bytes()),
        ])
        .err()
    };
    assert!(cycle("- import_tasks: a.yml").unwrap().contains("makes a cycle"));
    assert!(cycle("- {import_tasks: b.yml, when: x}").unwrap().contains("makes a cycle"));
    assert_eq!(cycle("- {include_tasks: a.yml, when: x}"), None);
    assert!(
        load(&[("site.yml", b"- import_playbook: site.yml")])
            .err()
            .unwrap()
            .contains("makes a cycle")
    );
}

#[test]
fn a_playbook_saved_on_windows_reads_as_the_clean_one() {
    let clean = "- hosts: all\n  tasks:\n  - shell: |\n      echo é\n      ls\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        let playbook = load(&[("site.yml", bytes)]).unwrap();
        let crate::model::Step::Task(task) = &playbook.loaded.plays[0].sections[1][0] else {
            panic!()
        };
        assert_eq!(task.call.args["cmd"].name(), "echo é\nls\n");
    }
}
