"""Running a command on a host, with nothing of it in the history."""

from __future__ import annotations

import asyncio
import base64

from .._errors import Error
from .._rpc.requests import Json, Request, params_of
from .._rpc.waiting import Waiters, drive
from .hosts import Host, Outage, Unreachable, passing
from .tasks import Task, cancel, in_background, start_within

LARGEST_OUTPUT = 256 * 1024 * 1024


async def run_command(
    host: Host, command: list[str], stdin: str, streams: list[str]
) -> tuple[int, list[bytes]]:
    """Gives the exit code, and the whole of each output. `stdin` is in base64."""
    job, row = await _run(host, command, stdin)
    code = row["exit_code"] if row["signal"] is None else 128 + row["signal"]
    if row["state"] not in ("succeeded", "failed"):
        raise Unreachable(f"job {job} on {host.name} is {row['state']}: {row['reason']}")
    if code is None:
        as_user = f" as {host.user}, who must exist, on a worker that is root" if host.user else ""
        raise Unreachable(f"{host.name} could not start a shell{as_user}")
    # A confidential task is `truncated` if it has printed anything at all.
    if not row["truncated"]:
        return code, [b"" for _ in streams]
    outputs = (_fetch_output(host, f"{job}/0", stream) for stream in streams)
    return code, list(await asyncio.gather(*outputs))


async def _run(host: Host, command: list[str], stdin: str) -> tuple[str, Json]:
    spec: Json = {"target": host.name, "name": "ansible", "start_within": start_within(host)}
    spec.update(command=command, stdin={"base64": stdin}, user=host.user)
    outage = Outage(host.reconnect_timeout)
    try:
        while True:
            task = Task(host, spec)
            try:
                return await task.finish(), task.row
            except Error as error:
                # The job may have gone out. Under the same ID, a repeat runs nothing twice.
                if error.sent != "no" and error.id:
                    spec["id"] = error.id.partition("/")[0]
                await outage.wait(passing(error))
    except BaseException:
        if "id" in spec and not task.row["attempts"]:
            in_background(cancel(host, spec["id"]))
        raise


class _Output(Request):
    def __init__(self, host: Host, task: str, stream: str) -> None:
        self.chunks: list[bytes] = []
        self.size = 0
        self.fault: str | None = None
        super().__init__(host.client.server(), "logs", params_of(id=task, stream=stream))

    def on_notification(self, method: str, params: Json, to_wake: Waiters) -> None:
        if "gap" in params:
            self.fault = "lost its middle, to spare the host's disk"
        elif "base64" in params and not self.fault:
            self.chunks.append(base64.b64decode(params["base64"]))
            self.size += len(self.chunks[-1])
            if self.size > LARGEST_OUTPUT:
                self.fault = "is past the limit of 256 MiB"
        if self.fault:
            self.abandon()


async def _fetch_output(host: Host, task: str, stream: str) -> bytes:
    outage = Outage(host.reconnect_timeout)
    while True:
        output = _Output(host, task, stream)
        try:
            why = (await drive(output.result()))["incomplete"]
        except Error as error:
            why = output.fault or passing(error)
        if output.fault:
            raise Error(f"the {stream} of {task} {output.fault}", "incomplete")
        if why is None:
            return b"".join(output.chunks)
        problem = f"the command has run, as {task}, but its {stream} cannot be fetched: {why}"
        # A reason in this form is the host's own answer, which no wait will change.
        if why.startswith(f"{host.name}: "):
            raise Error(problem, "incomplete")
        await outage.wait(problem)
