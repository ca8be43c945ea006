"""Moving a large file, with `hostq copy` and `hostq fetch`."""

from __future__ import annotations

import asyncio
import os
import tempfile
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from pathlib import Path

from .._errors import Error
from .._rpc.binary import find_binary
from .._rpc.waiting import drive
from .hosts import Host, Outage
from .tasks import SECONDS_TO_CANCEL, cancel, in_background, start_within

# Exit codes of the command line.
FAILED, NOT_FINISHED, BROKER = 1, 3, 5


async def copy_file(host: Host, source: str, dest: str) -> None:
    await _transfer(host, "copy", source, dest)


async def fetch_file(host: Host, source: str, dest: str) -> None:
    with tempfile.TemporaryDirectory(prefix=".hostq-", dir=os.path.dirname(dest)) as folder:
        await _transfer(host, "fetch", source, folder)
        os.replace(Path(folder, host.name, os.path.basename(source)), dest)


async def _transfer(host: Host, verb: str, source: str, dest: str) -> None:
    job = (await drive(host.client.ask("new_id")))["id"]
    args = [verb, f"--id={job}", "--name=ansible", f"--start-within={start_within(host)}"]
    args += [f"--user={host.user}"] if host.user else []
    args += ["--", host.name, source, dest]
    host_outage, broker_outage = Outage(host.reconnect_timeout), Outage(host.reconnect_timeout)
    try:
        # Under the same ID, a repeat goes on from where the last try stopped.
        while True:
            code, said = await _run_hostq(args, host, host_outage)
            if code == 0:
                return
            if code == BROKER:
                await broker_outage.wait(said)
                continue
            why = await host.why_away(needs_to_start=code == NOT_FINISHED)
            if code != NOT_FINISHED and not (code == FAILED and why):
                raise Error(f"cannot {verb} {source}: {said}")
            await host_outage.wait(why or said)
    except BaseException:
        await asyncio.wait([in_background(cancel(host, job))], timeout=SECONDS_TO_CANCEL)
        raise


async def _run_hostq(args: list[str], host: Host, outage: Outage) -> tuple[int, str]:
    """Gives the exit code and what it printed. By itself, it would wait for a host for ever."""
    process = await asyncio.create_subprocess_exec(
        find_binary(), *args, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    )
    output = asyncio.create_task(process.communicate())
    try:
        while not (await asyncio.wait([output], timeout=host.check_every))[0]:
            outage.note(await host.why_away(needs_to_start=False))
    finally:
        if process.returncode is None:
            process.kill()
    return await process.wait(), output.result()[0].decode(errors="replace").strip()
