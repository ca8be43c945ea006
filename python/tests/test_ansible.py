"""The real ansible-playbook, over the plugins of docs/ansible.md."""

import asyncio
import json
import os
import pwd
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import pytest
from relay import Relay
from support import block_in, eventually

from hostq._ansible.files import copy_file
from hostq._ansible.hosts import Host, Unreachable
from hostq._rpc.client import SANDBOX_VARIABLE, Client

WORKERS = {"web1": ["role=web", "dc=eu-1"], "web2": ["role=web"], "far": ["role=db"]}
# It asks for a password as `sudo -S` does, so that the tests need no account with one.
SUDO = """#!/bin/sh
while [ "$1" != /bin/sh ]; do [ "$1" = -p ] && prompt=$2; shift; done
[ -z "$WANTED" ] && exec "$@"
[ -z "$prompt" ] && { echo 'sudo: a password is required' >&2; exit 1; }
while printf %s "$prompt" >&2; read -r password; do
    [ "$password" = "$WANTED" ] && exec "$@"
    echo 'Sorry, try again.' >&2
done
exit 1
"""


def hostq(*args):
    lines = subprocess.check_output(["hostq", *args, "--json"]).splitlines()
    return [json.loads(line) for line in lines]


def online():
    return {row["host"] for row in hostq("hosts") if row["online"]}


def url_through(relay):
    url = os.environ["HOSTQ_URL"]
    return url.replace(f":{urlsplit(url).port}", f":{relay.port}")


def variables_for(url):
    return {**os.environ, "HOSTQ_URL": url or os.environ["HOSTQ_URL"]}


@pytest.fixture(scope="module", autouse=True)
def relay(hostq_sandbox, tmp_path_factory):
    """Starts the workers, in a namespace of their own. `far` is behind the relay that it gives."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        path = subprocess.check_output([sys.executable, "-m", "hostq", "ansible-path"], text=True)
        config = tmp_path_factory.mktemp("ansible") / "ansible.cfg"
        config.write_text(
            f"[defaults]\ninterpreter_python = {os.path.realpath(sys.executable)}\n"
            f"local_tmp = {config.parent}\nremote_tmp = {config.parent}\n"
        )
        patch.setenv("ANSIBLE_CONFIG", str(config))
        patch.setenv("ANSIBLE_COLLECTIONS_PATH", path.strip())
        patch.setenv("HOSTQ_NAMESPACE", "ansible")
        patch.setenv("LC_ALL", "C.UTF-8")
        patch.delenv(SANDBOX_VARIABLE)
        # As under pipx, Ansible's Python cannot import hostq.
        patch.delenv("PYTHONPATH")
        relay = stack.enter_context(closing(Relay(urlsplit(os.environ["HOSTQ_URL"]).port)))
        for name, labels in WORKERS.items():
            command = ["hostq", "worker", "--name", name, "--trust", hostq_sandbox.trust]
            command += ["--state-dir", tmp_path_factory.mktemp(name)]
            command += [f"--label={label}" for label in labels]
            variables = variables_for(url_through(relay) if name == "far" else None)
            worker = stack.enter_context(subprocess.Popen(command, env=variables))
            stack.callback(worker.terminate)
        eventually(lambda: online() == WORKERS.keys())
        yield relay


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def link_cut(relay):
    relay.cut()
    try:
        eventually(lambda: "far" not in online())
        yield
    finally:
        relay.mend()
    eventually(lambda: "far" in online())


@contextmanager
def playing(hosts, tasks, *args, url=None, **variables):
    with open("site.yml", "w") as file:
        play = {"hosts": "all", "gather_facts": False, "vars": variables, "tasks": tasks}
        json.dump([play], file)
    command = ["ansible-playbook", "-c", "hostq.fleet.hostq", "-i", hosts, *args, "site.yml"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=variables_for(url), **pipes) as ansible:
        try:
            yield ansible
        finally:
            ansible.terminate()


def output_of(ansible, code=0):
    output, _ = ansible.communicate()
    assert ansible.returncode == code, output
    return output


def play(hosts, tasks, *args, code=0, **variables):
    with playing(hosts, tasks, *args, **variables) as ansible:
        return output_of(ansible, code)


def checked(task, *conditions):
    """The task, which fails unless its `result` meets the conditions."""
    holds = " and ".join(f"({condition})" for condition in conditions)
    return {**task, "register": "result", "failed_when": f"not ({holds})"}


def wait_for(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def unfinished_on_far():
    return hostq("tasks", "--host=far", "--state=queued", "--state=running")


def test_modules_run_on_their_hosts_with_whole_outputs_and_leave_no_secret_in_the_history():
    tasks = [
        checked(
            {"shell": "echo $HOSTQ_HOST {{ secret }}; printf %0100000d 0 >&2; exit 3"},
            "result.stdout == inventory_hostname ~ ' ' ~ secret",
            "result.stderr | length == 100000",
            "result.rc == 3",
        ),
        checked(
            {"raw": "echo {{ secret }}; printf %0100000d 0 >&2; exit 7"},
            "result.stdout_lines == [secret]",
            "result.stderr | length == 100000",
            "result.rc == 7",
        ),
    ]
    output = play("web1,web2", tasks, "-vvv", secret="hunter2")
    assert " PUT " not in output, "the module was not pipelined"
    jobs = [job["job"] for job in hostq("jobs", "--name=ansible", "--limit=4")]
    seen = subprocess.run(["hostq", "status", "--json", *jobs], capture_output=True, check=False)
    assert seen.stdout.count(b"(confidential)") == 4 and b"hunter2" not in seen.stdout


def test_a_modules_files_are_compiled_once(tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "spared.py").write_text(
        "#!/usr/bin/python\nimport zipimport\nfrom ansible.module_utils.basic import AnsibleModule\n"
        "AnsibleModule({}).exit_json(hits=zipimport._compile_source.cache_info().hits)\n"
    )
    play("web1,", [checked({"spared": {}}, "result.hits > 10")])


def test_a_host_is_the_worker_of_its_name_or_address_also_when_delegated_to(tmp_path):
    (tmp_path / "hosts").write_text(
        "web1 ansible_host=far\nweb2 ansible_host=nowhere\nalias ansible_host=far\n"
        "named ansible_hostq_worker=web2\n"
    )
    task = {
        "raw": "echo $HOSTQ_HOST",
        "delegate_to": "{{ item[0] or omit }}",
        "loop": [
            ["", "web1"],
            ["web2", "web2"],
            ["", "web1"],
            ["alias", "far"],
            ["named", "web2"],
        ],
    }
    play("hosts", [checked(task, "result.stdout_lines == [item[1]]")], "--limit=web1")


@pytest.mark.parametrize("size", [200_000, 12_000_000])
def test_files_go_both_ways_unchanged(tmp_path, size):
    content = random.Random(1).randbytes(size)
    (tmp_path / "source").write_bytes(content)
    there = str(tmp_path / "it's a $file")
    (tmp_path / "link").symlink_to(there)
    tasks = [
        {"copy": {"src": "source", "dest": there}},
        {"fetch": {"src": str(tmp_path / "link"), "dest": "back", "flat": True}},
    ]
    play("web1,", tasks)
    assert (tmp_path / "it's a $file").read_bytes() == (tmp_path / "back").read_bytes() == content


def test_a_template_arrives_without_pipelining_too(tmp_path):
    (tmp_path / "motd.j2").write_text("grüße from {{ inventory_hostname }}\n")
    task = {"template": {"src": "motd.j2", "dest": str(tmp_path / "motd")}}
    play("web1,", [task], ansible_pipelining=False)
    assert (tmp_path / "motd").read_text() == "grüße from web1\n"


def test_become_gives_its_password_only_to_the_program_that_asks(tmp_path):
    (tmp_path / "sudo").write_text(SUDO)

    def sudo(task, wanted, password, **keywords):
        variables = {"ansible_become_exe": f"WANTED={wanted} sh {tmp_path}/sudo"}
        variables["ansible_become_password"] = password
        return {**task, "become": True, "vars": variables, **keywords}

    silent = checked({"raw": "cat"}, "result.rc == 0", "result.stdout ~ result.stderr == ''")
    tasks = [
        sudo({"ping": {}}, "", ""),
        sudo({"ping": {}}, "right", "right"),
        sudo(silent, "right", "right"),
        sudo(silent, "", "not asked for"),
        sudo({"raw": "true"}, "right", "wrong", ignore_errors=True),
        sudo({"raw": "true"}, "right", "", ignore_errors=True),
    ]
    output = play("web1,", tasks)
    assert "Incorrect sudo password" in output and "Missing sudo password" in output


@pytest.mark.skipif(os.getuid() != 0, reason="only root can change users with no password")
def test_su_and_remote_user_change_the_user():
    uid = checked({"raw": "id -u"}, f"result.stdout_lines == ['{pwd.getpwnam('nobody').pw_uid}']")
    su = {"become_method": "su", "become_user": "nobody", "become_flags": "-s /bin/sh"}
    tasks = [
        {**uid, "become": True, **su},
        {**uid, "remote_user": "nobody"},
        {"raw": "true", "remote_user": "no-such-user"},
    ]
    output = play("web1,", tasks, code=4)
    assert "ok=2" in output and "could not start a shell as no-such-user" in output


@pytest.mark.parametrize("is_ansible_cut_off", [False, True])
def test_a_cut_link_in_the_middle_of_a_task_costs_nothing(relay, tmp_path, is_ansible_cut_off):
    shell = f"cd {tmp_path}; echo once >>starts; {wait_for('go')}; echo true result; touch ended"
    tasks = [checked({"shell": shell}, "result.stdout == 'true result'")]
    url = url_through(relay) if is_ansible_cut_off else None
    with playing("far,", tasks, "--timeout=1", url=url) as ansible:
        eventually((tmp_path / "starts").exists)
        with link_cut(relay):
            (tmp_path / "go").touch()
            eventually((tmp_path / "ended").exists)
        output_of(ansible)
    assert (tmp_path / "starts").read_text() == "once\n"


def test_an_offline_or_unknown_host_is_unreachable_and_a_name_is_never_a_pattern(relay):
    with link_cut(relay):
        hosts = "far,nowhere,role=web,web1"
        output = play(hosts, [{"raw": "true"}], code=4, ansible_hostq_timeout=1)
        assert not unfinished_on_far()
    assert "far is offline, after a wait of 1 s" in output and "changed: [web1]" in output
    assert "no worker is named 'nowhere'" in output and "no worker is named 'role=web'" in output


@pytest.mark.parametrize("ending", ["the wait", signal.SIGINT])
def test_a_command_that_ansible_gives_up_on_never_runs(relay, tmp_path, ending):
    tasks = [
        {"raw": "true"},
        {"raw": f"cd {tmp_path}; touch paused; {wait_for('go')}", "delegate_to": "web1"},
        {"raw": f"touch {tmp_path}/ran"},
    ]
    limit = 1 if ending == "the wait" else 300
    with playing("far,", tasks, ansible_hostq_reconnect_timeout=limit) as ansible:
        eventually((tmp_path / "paused").exists)
        [earlier] = hostq("tasks", "--host=far", "--limit=1")

        def last():
            return hostq("tasks", "--host=far", "--limit=1")[0]

        with link_cut(relay):
            (tmp_path / "go").touch()
            eventually(lambda: last()["job"] != earlier["job"])
            if ending == "the wait":
                assert "its command is cancelled" in output_of(ansible, code=4)
            else:
                ansible.send_signal(ending)
                ansible.communicate()
            eventually(lambda: last()["cancelled_by"])
    eventually(lambda: not unfinished_on_far())
    assert (last()["state"], last()["attempts"]) == ("cancelled", 0)
    assert not (tmp_path / "ran").exists()


def test_a_large_file_waits_for_its_host_and_never_arrives_once_given_up_on(relay, tmp_path):
    (tmp_path / "source").write_bytes(bytes(2_000_000))

    def copy(name, limit):
        with closing(Client((), {})) as client:
            host = Host(client, "far", None, reconnect_timeout=limit)
            asyncio.run(copy_file(host, "source", str(tmp_path / name)))

    with ThreadPoolExecutor() as threads, link_cut(relay):
        patient = threads.submit(copy, "wanted", 60)
        eventually(unfinished_on_far)
        with pytest.raises(Unreachable, match="far is offline"):
            copy("unwanted", 3)
    patient.result()
    eventually(lambda: not unfinished_on_far())
    assert (tmp_path / "wanted").stat().st_size == 2_000_000
    assert not (tmp_path / "unwanted").exists()


def test_a_missing_key_is_named(monkeypatch):
    monkeypatch.setenv("HOSTQ_KEY", "/no/such/key")
    assert "/no/such/key" in play("web1,", [{"raw": "true"}], code=2)


def test_the_inventory_has_the_roster_in_groups(tmp_path):
    (tmp_path / "hostq.yml").write_text(block_in("docs/ansible.md", "keyed_groups"))
    command = ["ansible-inventory", "-i", "hostq.yml", "--list"]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    groups = json.loads(listed.stdout, object_hook=lambda it: it.get("__ansible_unsafe", it))
    variables = groups.pop("_meta")["hostvars"]
    assert {name: group["hosts"] for name, group in groups.items() if name != "all"} == {
        "role_web": ["web1", "web2"],
        "online": ["web1", "web2"],
        "dc_eu_1": ["web1"],
        "site_eu_1": ["web1"],
        "site_none": ["web2"],
    }
    assert variables["web1"] == {
        "ansible_connection": "hostq.fleet.hostq",
        "hostq_labels": {"role": "web", "dc": "eu-1"},
        "hostq_online": True,
        "site": "eu-1",
    }
