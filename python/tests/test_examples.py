import io
import json
import os
import subprocess
import sys
import urllib.error
from uuid import uuid4

import pytest
from PIL import Image
from support import ROOT, block_in, web_server

from hostq._rpc.client import SANDBOX_VARIABLE


def test_the_readme_example_runs_in_a_sandbox(tmp_path, monkeypatch):
    monkeypatch.delenv(SANDBOX_VARIABLE, raising=False)
    if wheel := os.environ.get("HOSTQ_TEST_WHEEL"):
        # As a user would: from a new venv, with nothing of the checkout in reach.
        monkeypatch.delenv("PYTHONPATH")
        monkeypatch.setenv("PATH", f"{tmp_path}/venv/bin", prepend=os.pathsep)
        subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
        subprocess.run(["pip", "install", "--no-index", wheel], check=True)
        path = subprocess.check_output(["python", "-m", "hostq", "ansible-path"], text=True).strip()
        assert os.path.exists(f"{path}/ansible_collections/hostq/fleet/meta/runtime.yml")
    source, commands = block_in("README.md", "import hostq"), block_in("README.md", "service:app")
    assert len(source.splitlines()) <= 10
    (tmp_path / "service.py").write_text(source)
    install, sandbox, rest = commands.split("\n", 2)
    assert install.startswith("pip install") and sandbox.startswith("hostq sandbox ")
    command = ["hostq", "sandbox", "--", "sh", "-ec", rest]
    assert subprocess.check_output(command, cwd=tmp_path) == b"5\n"


def test_the_manuals_tests_pass(tmp_path):
    (tmp_path / "service.py").write_text(block_in("README.md", "import hostq"))
    for name in ("in_place", "hostq_sandbox"):
        (tmp_path / f"test_{name}.py").write_text(block_in("docs/python.md", name))
    command = [sys.executable, "-m", "pytest", "-p", "no:hostq", "-p", "hostq.testing._plugin"]
    assert b" 2 passed" in subprocess.check_output(command, cwd=tmp_path)


def test_the_web_service_shows_the_progress_of_its_thumbnails(hostq_sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("PHOTOS", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "examples/python")
    photo = io.BytesIO()
    Image.new("RGB", (2000, 1000), "teal").save(photo, "PNG")

    def events(path):
        return (json.loads(line[5:]) for line in fetch(path) if line.strip())

    with web_server("uvicorn --fd {fd} thumbnails:web", cwd=ROOT / "examples/python") as fetch:
        paths = json.load(fetch("/thumbnails", photo.getvalue()))
        # As a pipe, the photo holds the task up until we have seen its progress.
        [uploaded] = tmp_path.iterdir()
        content = uploaded.read_bytes()
        uploaded.unlink()
        os.mkfifo(uploaded)
        changes = events(paths["events"])
        assert next(changes)["state"] == "queued"
        worker = hostq_sandbox.worker("thumbnails:app", pools=["images"])
        assert any(change["progress"] == "0/3 reading the photo" for change in changes)
        uploaded.write_bytes(content)
        *_, last = changes
        assert last == json.load(fetch(paths["status"]))
        assert [it["width"] for it in last["thumbnails"]] == [1024, 256, 64]
        assert Image.open(fetch(last["thumbnails"][2]["url"])).size == (64, 32)

        *_, last = events(json.load(fetch("/thumbnails", b"no photo"))["events"])
        assert last["state"] == "failed" and "not an image" in last["reason"]
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(f"/thumbnails/{uuid4()}/0")
    worker.terminate()
