"""The connection plugin. Ansible compiles it anew in every fork, so the proxy does most of the work."""

from __future__ import annotations

import base64
import os
from typing import Any

from ansible.errors import AnsibleError, AnsibleFileNotFound
from ansible.plugins.connection import ConnectionBase
from ansible.utils.display import Display

from ..plugin_utils.proxy import ask

DOCUMENTATION = """
name: hostq
short_description: Run tasks on hostq workers
description: Sends each command to the host's worker, with the settings of the hostq program.
author: hostq
options:
  worker:
    description: The worker's name. By default the host's name, or else its C(ansible_host).
    type: string
    vars: [{name: ansible_hostq_worker}]
  inventory_name:
    description: Set by Ansible.
    vars: [{name: inventory_hostname}]
  delegate_to:
    description: Set by Ansible.
    keyword: [{name: delegate_to}]
  remote_user:
    description: The user to run as. By default the worker's own.
    type: string
    ini: [{section: defaults, key: remote_user}]
    env: [{name: ANSIBLE_REMOTE_USER}]
    cli: [{name: user}]
    keyword: [{name: remote_user}]
    vars: [{name: ansible_user}]
  timeout:
    description: Seconds to wait for a host that is unknown or takes no work at its first task.
    type: integer
    default: 10
    ini: [{section: defaults, key: timeout}]
    env: [{name: ANSIBLE_TIMEOUT}]
    cli: [{name: timeout}]
    vars: [{name: ansible_hostq_timeout}]
  reconnect_timeout:
    description: Seconds to wait for a host, or the broker, that goes away after that.
    type: integer
    default: 300
    ini: [{section: hostq, key: reconnect_timeout}]
    env: [{name: ANSIBLE_HOSTQ_RECONNECT_TIMEOUT}]
    vars: [{name: ansible_hostq_reconnect_timeout}]
  pipelining:
    description: Whether to send a module on standard input, in place of a file.
    type: boolean
    default: true
    ini: [{section: defaults, key: pipelining}, {section: connection, key: pipelining}]
    env: [{name: ANSIBLE_PIPELINING}]
    vars: [{name: ansible_pipelining}]
"""

LARGEST_STDIN = 10 * 1024 * 1024
# A file up to this size travels as a command's input or output, which is quicker than `hostq copy`.
SMALL_FILE = 1024 * 1024
# Runs `$1`, and then prints a NUL and the command's stderr, from which a shell drops any NUL. The dot
# keeps the shell from dropping the last line end too.
STDERR_AFTER_STDOUT = r"""exec 3>&1
stderr=$( (eval "$1") 2>&1 >&3 3>&-; code=$?; printf .; exit $code); code=$?
printf '\000%s' "${stderr%.}"; exit $code"""
# Ansible sends a module as a zip, and Python's zipimport compiles each file of a zip twice (CPython's
# issue 141276). These lines go before the module's start, and make it remember the first result.
MODULE_START = b'\nif __name__ == "__main__":\n    _ansiballz_main('
COMPILE_ONCE = b"""
import functools as _functools, zipimport as _zipimport
if hasattr(_zipimport, "_compile_source"):
    _zipimport._compile_source = _functools.lru_cache(1)(_zipimport._compile_source)"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "hostq.fleet.hostq"
    has_tty = False

    @property
    def has_pipelining(self) -> bool:
        """A become password needs standard input to itself."""
        return not (self.become and self.become.get_option("become_pass"))

    def _connect(self) -> Connection:
        self._connected = True
        return self

    def reset(self) -> None:
        """Each command is a new process with the user's current groups, so nothing is stale."""

    def close(self) -> None:
        self._connected = False

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        super().exec_command(cmd, in_data=in_data, sudoable=sudoable)
        Display().vvv(f"EXEC {cmd}", host=self._play_context.remote_addr)
        stdin = (in_data or b"").replace(MODULE_START, COMPILE_ONCE + MODULE_START, 1)
        if sudoable and self.become and self.become.success and self.become.success in cmd:
            return self._run_with_become(cmd, stdin)
        return self._run_shell(cmd, stdin)

    def _run_with_become(self, cmd: str, stdin: bytes) -> tuple[int, bytes, bytes]:
        become, marker = self.become, self.become.success
        password = become.get_option("become_pass")
        if password and stdin:
            raise AnsibleError("hostq cannot give a command both input and a become password")
        if password:
            # The command begins by printing the marker. From there on it must not be able to read
            # a password that nothing asked for. The marker on stderr shows where the prompt ends.
            cmd = cmd.replace(marker, f"{marker}; exec </dev/null; echo {marker} >&2", 1)
            stdin = os.fsencode(f"{password}\n")
        code, stdout, stderr = self._run_shell(cmd, stdin)
        line = f"{marker}\n".encode()
        if line in stdout:
            return code, stdout.partition(line)[2], stderr.split(line, 1)[-1]
        if become.check_incorrect_password(stderr):
            raise AnsibleError(f"{'Incorrect' if password else 'Missing'} {become.name} password")
        if become.check_missing_password(stderr):
            raise AnsibleError(f"Missing {become.name} password")
        return code, stdout, stderr

    def put_file(self, in_path: str, out_path: str) -> None:
        super().put_file(in_path, out_path)
        Display().vvv(f"PUT {in_path} TO {out_path}", host=self._play_context.remote_addr)
        try:
            with open(in_path, "rb") as source:
                content = source.read(SMALL_FILE + 1)
        except OSError as error:
            raise AnsibleFileNotFound(f"cannot read {in_path}: {error.strerror}") from None
        if len(content) > SMALL_FILE:
            ask("copy", host=self._host(), source=os.path.realpath(in_path), dest=out_path)
        else:
            self._transfer(f"write {out_path}", 'cat >"$1"', out_path, content)

    def fetch_file(self, in_path: str, out_path: str) -> None:
        super().fetch_file(in_path, out_path)
        Display().vvv(f"FETCH {in_path} TO {out_path}", host=self._play_context.remote_addr)
        content = self._transfer(f"read {in_path}", f'head -c {SMALL_FILE + 1} <"$1"', in_path)
        if len(content) > SMALL_FILE:
            ask("fetch", host=self._host(), source=in_path, dest=os.path.abspath(out_path))
        else:
            with open(out_path, "wb") as dest:
                dest.write(content)

    def _transfer(self, what: str, shell: str, path: str, stdin: bytes = b"") -> bytes:
        code, (stdout, stderr) = self._run([shell, "sh", path], stdin, "stdout", "stderr")
        if code != 0:
            raise AnsibleError(f"cannot {what}: {stderr.decode(errors='replace').strip()}")
        return stdout

    def _run_shell(self, cmd: str, stdin: bytes) -> tuple[int, bytes, bytes]:
        if stdin:
            # Input means a module or a become password, and then stderr is text.
            # Fetching one output from the host takes half the time of two.
            code, [both] = self._run([STDERR_AFTER_STDOUT, "sh", cmd], stdin, "stdout")
            stdout, stderr, *_ = *both.rsplit(b"\0", 1), b""
        else:
            code, (stdout, stderr) = self._run([cmd], stdin, "stdout", "stderr")
        return code, stdout, stderr

    def _run(self, shell_args: list[str], stdin: bytes, *streams: str) -> tuple[int, list[bytes]]:
        if len(stdin) > LARGEST_STDIN:
            raise AnsibleError(
                f"the module and its arguments have {len(stdin)} bytes, and hostq can pipeline "
                "10 MiB; set ansible_pipelining to false for this task"
            )
        command, encoded = ["/bin/sh", "-c", *shell_args], base64.b64encode(stdin).decode()
        job = {"command": command, "stdin": encoded, "streams": streams}
        answer, outputs = ask("run", host=self._host(), job=job)
        return answer["code"], outputs

    def _host(self) -> dict[str, Any]:
        worker = self.get_option("worker")
        # In a delegated task, `inventory_hostname` is still the host that delegates.
        own_name = self.get_option("delegate_to") or self.get_option("inventory_name")
        names = [worker] if worker else [own_name, self._play_context.remote_addr]
        return {
            "names": list(dict.fromkeys(str(name) for name in names if name)),
            "user": self.get_option("remote_user") or None,
            "timeout": max(self.get_option("timeout"), 0),
            "reconnect_timeout": max(self.get_option("reconnect_timeout"), 0),
        }
