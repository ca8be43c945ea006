"""Asks hostq's proxy, and starts it at the first request. `hostq._ansible.proxy` is the other end."""

from __future__ import annotations

import fcntl
import json
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from ansible.constants import DEFAULT_LOCAL_TMP
from ansible.errors import AnsibleConnectionFailure, AnsibleError


def ask(verb: str, **params: Any) -> tuple[dict[str, Any], list[bytes]]:
    """Gives the answer, and the outputs that follow it."""
    # Ansible makes this private folder for each command, and removes it at the end.
    log = Path(DEFAULT_LOCAL_TMP, "hostq-proxy.log")
    try:
        with _connect(log) as proxy, proxy.makefile("rb") as reader:
            proxy.sendall(json.dumps({"verb": verb, **params}).encode() + b"\n")
            answer = json.loads(reader.readline())
            outputs = [reader.read(size) for size in answer["sizes"]]
        if [len(output) for output in outputs] != answer["sizes"]:
            raise ValueError("its answer broke off")
    except (OSError, ValueError) as error:
        said = log.read_text(errors="replace")[-2000:] if log.exists() else ""
        raise AnsibleError(f"hostq's proxy gave no answer ({error}). {said}") from None
    if "unreachable" in answer:
        raise AnsibleConnectionFailure(answer["unreachable"])
    if "error" in answer:
        raise AnsibleError(answer["error"])
    return answer, outputs


def _connect(log: Path) -> socket.socket:
    folder = os.open(log.parent, os.O_RDONLY)
    try:
        # A socket's path may have only 107 bytes, and the folder's own could be longer.
        address = f"/proc/self/fd/{folder}/hostq-proxy"
        # The lock lasts until the folder is closed, so only one fork starts a proxy.
        fcntl.flock(folder, fcntl.LOCK_EX)
        proxy = socket.socket(socket.AF_UNIX)
        if proxy.connect_ex(address) != 0:
            _start(address, log)
            proxy.connect(address)
        return proxy
    finally:
        os.close(folder)


def _start(address: str, log: Path) -> None:
    Path(address).unlink(missing_ok=True)
    launch = Path(__file__).resolve().parents[5] / "launch.py"
    ansible = multiprocessing.parent_process() or multiprocessing.current_process()
    # The socket listens before the proxy is up, so requests simply wait in its backlog.
    with socket.socket(socket.AF_UNIX) as listener, log.open("ab") as stderr:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        subprocess.Popen(
            [sys.executable, "-IS", launch, str(listener.fileno()), str(ansible.pid)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # It must outlive a Ctrl-C, to cancel what has not started.
        )
