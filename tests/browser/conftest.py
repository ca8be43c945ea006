"""A sandbox's broker, and on it a fleet with a server for each test that asks for one."""

import json
import os
import re
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from hostq.testing import Sandbox
from playwright.sync_api import expect, sync_playwright

LIMIT = 90
expect.set_options(timeout=LIMIT * 1000)


def eventually(check):
    deadline = time.monotonic() + LIMIT
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return value


class Fleet:
    """A namespace of its own, with a server."""

    def __init__(self, settings, folder):
        self.folder, self.processes = folder, {}
        self.env = {**settings, "HOSTQ_NAMESPACE": f"t{uuid.uuid4().hex[:12]}"}
        self.key = settings["HOSTQ_KEY"]
        self.token = self.add_token("alice", "operator")
        self.serve("127.0.0.1:0")

    def run(self, *args, **options):
        options = {"env": self.env, "cwd": self.folder, "text": True, **options}
        done = subprocess.run(
            ["hostq", *args], capture_output=True, check=False, **options
        )
        assert done.returncode in (0, 1, 3), done.stderr
        return done.stdout.strip()

    def start(self, name, *args):
        with (self.folder / f"{name}.log").open("w") as log:
            options = {
                "env": self.env,
                "cwd": self.folder,
                "stdout": log,
                "stderr": log,
            }
            self.processes[name] = subprocess.Popen(["hostq", *args], **options)

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        process.wait()

    def serve(self, address, *args):
        self.start(
            "server", "serve", "--db=db", "--listen", address, "--key", self.key, *args
        )
        log = self.folder / "server.log"
        self.url = eventually(
            lambda: re.search(r"listening on (\S+)\n", log.read_text())
        )[1]

    def restart_server(self, *args):
        self.stop("server")
        self.serve(self.url.removeprefix("http://"), *args)

    def add_token(self, name, role):
        return self.run("token", "add", name, "--role", role, "--db=db")

    def add_workers(self, *names, args=()):
        for name in names:
            own = [f"--name={name}", f"--state-dir={name}", f"--trust={self.key}.pub"]
            self.start(name, "worker", *own, *args)
        eventually(
            lambda: (
                set(names) <= {it["host"] for it in self.json("hosts") if it["online"]}
            )
        )

    def json(self, verb, *args):
        return [
            json.loads(line)
            for line in self.run(*verb.split(), "--json", *args).splitlines()
        ]

    def fire(self, target, shell, *args):
        return self.run(
            "run", target, "-d", f"--cwd={self.folder}", "--shell", shell, *args
        )

    def finish(self, target, shell, *args):
        job = self.fire(target, shell, *args)
        self.run("wait", job)
        return job


@pytest.fixture(scope="module")
def sandbox_settings():
    with Sandbox():
        yield dict(os.environ)


@pytest.fixture
def fleet(sandbox_settings, tmp_path):
    fleet = Fleet(sandbox_settings, tmp_path)
    yield fleet
    # A test's tasks wait for this file.
    (tmp_path / "go").touch()
    for process in fleet.processes.values():
        process.terminate()
    for process in fleet.processes.values():
        process.wait()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH; scripts/test installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def anonymous(browser):
    """A tab that fails its test on any error of a script, or breach of the security policy."""
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        context.set_default_timeout(LIMIT * 1000)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on(
            "console",
            lambda it: "Security Policy" in it.text and faults.append(it.text),
        )
        yield page
        assert faults == []


@pytest.fixture
def page(anonymous, fleet):
    anonymous.goto(f"{fleet.url}/login?token={fleet.token}")
    return anonymous


@pytest.fixture
def look():
    """Checks that a page fits a phone. With HOSTQ_SCREENSHOTS=FOLDER, it also saves pictures."""

    def look(page, name):
        for size, width, scheme in [("narrow", 375, "dark"), ("wide", 1280, "light")]:
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=scheme)
            if folder := os.environ.get("HOSTQ_SCREENSHOTS"):
                page.screenshot(
                    path=Path(folder) / f"{name}-{size}.png", full_page=True
                )
            assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    return look
