"""Every page and action, in Chromium."""

import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect

WAIT = "until [ -e go ]; do sleep 0.05; done"
HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(1)</script>"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def test_the_sandboxs_link_leads_to_running_watching_and_retrying(anonymous, tmp_path):
    page = anonymous
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["hostq", "sandbox", "--", "cat"], **pipes) as sandbox:
        page.goto(
            next(line for line in sandbox.stderr if "/login?" in line).split()[-1]
        )
        follow(page, "Run")
        page.get_by_label("Target").fill("host*")
        expect(page.locator("#matching")).to_contain_text("3 hosts: host[1-3]")
        lines = [f"cd {tmp_path}", r"printf '\033[31mred\033[0m\n'", WAIT, "echo later"]
        lines.append("[ $HOSTQ_HOST != host2 ] || [ -e mended ]")
        page.get_by_label("Command").fill("\n".join(lines))
        press(page, "Preview")
        press(page, "Run on 3 hosts")
        shows(page, "3 running")
        follow(page, "host2")
        expect(page.locator("#stdout .f1")).to_have_text("red")
        (tmp_path / "go").touch()
        expect(page.locator("#stdout pre")).to_have_text("red\nlater")
        shows(page, "with exit code 1")
        (tmp_path / "mended").touch()
        press(page, "Retry…")
        press(page, "Retry 1 task")
        expect(page.locator("#grid")).to_contain_text(re.compile("1 succeeded.*host2"))
        shows(page, "token:sandbox")


def test_logging_in_leads_back_and_a_viewer_is_offered_no_action(
    anonymous, fleet, look
):
    page = anonymous
    fleet.add_workers("web1", args=["--pool=mail"])
    job = fleet.finish("web1", "false")
    page.goto(f"{fleet.url}/jobs/{job}")
    page.keyboard.type("wrong\n")
    shows(page, "the token is not known")
    look(page, "login")
    page.get_by_label("Token").fill(fleet.add_token("eve", "viewer"))
    page.keyboard.press("Enter")
    shows(page, job)
    for path in [
        f"jobs/{job}",
        f"jobs/{job}/0",
        "jobs",
        "tasks",
        "hosts/web1",
        "pools",
        "run",
    ]:
        page.goto(f"{fleet.url}/{path}")
        expect(page.locator("main form[method=post] button")).to_have_count(0)
    page.goto(f"{fleet.url}/jobs")
    fleet.run("token", "remove", "eve", "--db=db")
    shows(page, "Log in to hostq")
    page.goto(f"{fleet.url}/login?token={fleet.token}")
    press(page, "Log out")
    assert page.goto(f"{fleet.url}/jobs").status == 401


def test_each_empty_page_says_what_to_do(page, look):
    for name, advice in [
        ("Overview", "hostq run all"),
        ("Jobs", "Run a command"),
        ("Tasks", "Run a command"),
        ("Hosts", "hostq worker"),
        ("Pools", "--pool NAME"),
        ("Webhooks", "config file"),
    ]:
        follow(page, name)
        expect(page.locator(".empty")).to_contain_text(advice)
        look(page, f"empty-{name.lower()}")


def test_lists_are_searched_by_keyboard_with_the_filters_in_the_address(
    page, fleet, look
):
    fleet.add_workers("web1", "web2")
    job = fleet.finish("web*", "echo nginx; [ $HOSTQ_HOST = web1 ]", "--tag=team=web")
    fleet.finish("web1", "true", "--name=Nightly backup")
    rows = page.locator("tbody tr")
    follow(page, "Jobs")
    expect(rows).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("backup\n")
    expect(page).to_have_url(f"{fleet.url}/jobs?q=backup")
    expect(rows).to_contain_text(["Nightly backup"])
    page.get_by_label("Search").fill(job)
    press(page, "Search")
    expect(page).to_have_url(f"{fleet.url}/jobs/{job}")
    follow(page, "team=web")
    expect(rows).to_have_count(1)

    follow(page, "Tasks")
    page.get_by_label("State").select_option(label="any failure")
    page.get_by_label("Since").fill("2020-01-01 09:00")
    press(page, "Search")
    expect(page).to_have_url(re.compile("since=2020-01-01T00%3A00%3A00Z$"))
    expect(rows).to_contain_text(["web2"])
    page.get_by_label("Since").fill("a while")
    press(page, "Search")
    shows(page, "since: write an age")
    page.goto(f"{fleet.url}/tasks?limit=2")
    follow(page, "Older →")
    expect(rows).to_have_count(1)
    time = rows.locator("time")
    hour = int(time.get_attribute("datetime")[11:13])
    expect(time).to_contain_text(f" {(hour + 9) % 24:02}:")
    press(page, "Times: local")
    expect(time).to_contain_text(re.compile(f" {hour:02}:.* UTC"))
    page.goto(f"{fleet.url}/jobs/nonsense")
    shows(page, "is not a job ID")
    look(page, "error")


def test_many_are_retried_or_cancelled_after_a_confirmation_with_the_count(
    page, fleet, look
):
    fleet.add_workers("web1", "web2")
    for name in ["one", "two", "three"]:
        fleet.finish("web*", "[ -e mended ]", f"--name={name}")
    (fleet.folder / "mended").touch()
    page.goto(f"{fleet.url}/jobs?state=failed")
    page.get_by_label("Select two").check()
    press(page, "Retry selected")
    assert len(fleet.json("jobs")) == 3
    press(page, "Retry 2 tasks")
    shows(page, "2 succeeded")
    page.goto(f"{fleet.url}/tasks?host=web1&limit=1")
    press(page, "Retry all that match")
    shows(page, "Retry 2 tasks of 2 jobs?")
    shows(page, "Left out, 1 task: retried already")
    look(page, "confirm")
    press(page, "Retry 2 tasks")
    shows(page, "Retried 2 tasks")
    page.reload()
    assert len(fleet.json("jobs")) == 6

    jobs = [fleet.fire("web*", WAIT, f"--name={name}") for name in ["a", "b", "c"]]
    page.goto(f"{fleet.url}/tasks?name=a")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Select this page").check()
    press(page, "Cancel selected")
    press(page, "Cancel 2 tasks")
    shows(page, "2 cancelled")
    page.goto(f"{fleet.url}/jobs/{jobs[1]}")
    press(page, "Cancel…")
    press(page, "Cancel 2 tasks")
    shows(page, "2 cancelled")
    follow(page, "Jobs")
    press(page, "Cancel all that match")
    press(page, "Cancel 2 tasks")
    assert {task["state"] for task in fleet.json("wait", jobs[2])[0]["tasks"]} == {
        "cancelled"
    }


def test_hosts_are_drained_and_pools_paused_and_limited(page, fleet):
    fleet.add_workers("web1", "db1", args=["--pool=mail", "--label=dc=a"])
    follow(page, "Hosts")
    press(page, "Drain web1")
    shows(page, "by token:alice")
    press(page, "Enable web1")
    expect(page.locator("h1")).to_have_text("web1 online")
    fleet.stop("db1")
    page.goto(f"{fleet.url}/hosts?q=db")
    shows(page, "offline")
    press(page, "Drain db1")
    shows(page, "An offline host obeys once it is back")
    follow(page, "Pools")
    press(page, "Pause mail")
    page.get_by_role("textbox", name="Rate of mail").fill("5/s")
    press(page, "Set the rate of mail")
    page.wait_for_load_state()
    fleet.fire("pool:mail", "true")
    expect(page.locator("td[data-label=ready]")).to_have_text("1")
    assert [(it["paused"], it["rate"]) for it in fleet.json("pools")] == [(True, "5/s")]
    press(page, "Resume mail")
    expect(page.locator("td[data-label=ready]")).to_have_text("0")


def test_the_run_form_sends_only_what_it_has_shown(page, fleet, look):
    fleet.add_workers("web1")
    follow(page, "Run")
    page.get_by_label("Target").fill("wbe1")
    page.get_by_label("Command").fill("uptime")
    press(page, "Preview")
    shows(page, 'did you mean "web1"')
    page.get_by_label("Target").fill("web*")
    page.keyboard.press("Enter")
    shows(page, "Run on 1 host")
    fleet.add_workers("web2")
    press(page, "Run on 1 host")
    shows(page, "the form or its hosts have changed")
    look(page, "run")
    assert fleet.json("jobs") == []
    press(page, "Run on 2 hosts")
    shows(page, "2 succeeded")


def test_users_text_is_text_on_every_page(page, fleet):
    fleet.add_workers("web1", args=[f"--label=a={HOSTILE}"])
    (fleet.folder / "items").write_text(HOSTILE)
    labels = [
        f"--name={HOSTILE}",
        f"--tag=a={HOSTILE}",
        f"--env=A={HOSTILE}",
        "--each=items",
    ]
    job = fleet.fire(
        "web1", f'echo "$A"; echo "$A" >&2; {WAIT}; false # {HOSTILE}', *labels
    )
    page.goto(f"{fleet.url}/jobs/{job}/0")
    expect(page.locator("#stdout pre")).to_have_text(HOSTILE)
    (fleet.folder / "go").touch()
    shows(page, "exit code 1")
    for path in [
        "",
        "jobs",
        "tasks",
        f"jobs/{job}",
        f"jobs/{job}/0",
        "hosts",
        "hosts/web1",
    ]:
        page.goto(f"{fleet.url}/{path}")
        shows(page, HOSTILE[:40])
        expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_a_page_under_a_prefix_misses_nothing_while_its_server_restarts(page, fleet):
    fleet.add_workers("web1")
    prefix = f"--public-url={fleet.url}/ops/hq"
    fleet.restart_server(prefix)
    job = fleet.fire("web1", f"{WAIT}; seq 200000")
    page.goto(f"{fleet.url}/ops/hq/jobs/{job}")
    shows(page, "1 running")
    fleet.stop("server")
    expect(page.locator("#connection")).to_contain_text("the server cannot be reached")
    (fleet.folder / "go").touch()
    fleet.run("wait", job)
    fleet.serve(fleet.url.removeprefix("http://"), prefix)
    shows(page, "1 succeeded")
    expect(page.locator("#connection")).to_be_empty()
    follow(page, "web1")
    expect(page).to_have_url(f"{fleet.url}/ops/hq/jobs/{job}/0")
    with page.expect_download() as download:
        follow(page, "Download stdout")
    assert Path(download.value.path()).read_text().split() == [
        str(n + 1) for n in range(200000)
    ]


PLAY = """
- hosts: web*
  gather_facts: false
  tasks:
  - {name: Fetch the release, shell: "true"}
  - {name: Check the disk, shell: "[ $HOSTQ_HOST != web3 ]"}
  - {name: Switch the symlink, shell: "echo {{ inventory_hostname }}"}
"""
UPGRADE = r"""printf 'Reading package lists... Done\n\033[32m12 upgraded\033[0m, 0 to remove\n'
[ $HOSTQ_HOST != web3 ] || { echo 'E: No space left on device' >&2; exit 100; }"""
WEBHOOK = """[[server.webhook]]
name = "on-call"
url = "http://127.0.0.1:1/"
secret = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb3Igc28u"
states = ["failed"]
"""


def test_a_busy_fleet_reads_well_wide_and_narrow(page, fleet, look):
    (fleet.folder / "server.toml").write_text(WEBHOOK)
    fleet.restart_server("--config=server.toml")
    fleet.add_workers(
        "web1", "web2", "web3", "web4", args=["--label=role=web", "--pool=images"]
    )
    fleet.add_workers(
        "db1", "db2", args=["--label=role=db", "--label=dc=fra", "--pool=mail"]
    )
    fleet.stop("db2")
    (fleet.folder / "site.yml").write_text(PLAY)
    fleet.run("play", "site.yml")
    [play] = [job["job"] for job in fleet.json("jobs") if job["playbook"]]
    (fleet.folder / "items").write_text(
        "".join(f"photo-{n}.jpg\n" for n in range(1000))
    )
    resize = "case $HOSTQ_ITEM in *77.jpg) echo 'not a JPEG' >&2; exit 1;; esac"
    many = fleet.finish("pool:images", resize, "--each=items", "--name=Resize photos")
    waves = ["--serial=1,2", "--name=Restart app", "--shell", "[ $HOSTQ_HOST != web3 ]"]
    rollout = fleet.json("run", "web*", *waves)[0]["job"]
    options = [
        "--name=Upgrade packages",
        "--tag=team=ops",
        "--retries=1",
        "--retry-delay=1ms",
    ]
    upgrade = fleet.finish("web*", UPGRADE, *options)
    progress = "echo dumping app; echo hostq-progress 3 10 tables >&2"
    backup = fleet.fire("db*", f"{progress}; {WAIT}", "--name=Nightly backup")
    for name, path, text in [
        ("job-waiting", f"jobs/{backup}", "the host is offline"),
        ("task-running", f"jobs/{backup}/0", "3/10"),
        ("overview", "", "Needs attention"),
        ("jobs", "jobs", "Upgrade packages"),
        ("tasks", "tasks?limit=12", "exit code 100"),
        ("job", f"jobs/{upgrade}", "web[1-2,4]"),
        ("job-1000", f"jobs/{many}", "990 succeeded"),
        ("rollout", f"jobs/{rollout}", "Wave 3"),
        ("play", f"jobs/{play}", "Switch the symlink"),
        ("task", f"jobs/{upgrade}/2", "Attempts"),
        ("hosts", "hosts", "dc=fra"),
        ("host", "hosts/db1", "Nightly backup"),
        ("pools", "pools", "images"),
        ("webhooks", "webhooks", "refused"),
    ]:
        page.goto(f"{fleet.url}/{path}")
        shows(page, text)
        look(page, name)
    page.goto(f"{fleet.url}/jobs/{upgrade}")
    expect(page.locator(".result summary")).to_contain_text(
        ["failed web3", "succeeded web[1-2,4]"]
    )
