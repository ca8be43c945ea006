"""Answers the plugins' requests on a Unix socket, for as long as one Ansible command runs.

A connection carries one request, which is a line of JSON. The answer is a line of JSON, followed by
the bytes of each output, whose lengths are in its `sizes`. To close the connection early withdraws
the request, so a fork that Ctrl-C has killed leaves nothing to run later.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
from contextlib import closing, suppress

from .._errors import Error
from .._rpc.client import Client
from .._rpc.helper import MAX_LINE
from .._rpc.requests import Json
from .._rpc.waiting import drive
from .commands import run_command
from .files import copy_file, fetch_file
from .hosts import Roster, Unreachable

SECONDS_BETWEEN_CHECKS = 0.2


def main(listener: int, ansible_pid: int) -> None:
    asyncio.run(serve(socket.socket(fileno=listener), ansible_pid))


async def serve(listener: socket.socket, ansible_pid: int) -> None:
    with closing(Client((), {})) as client:
        proxy = Proxy(client)
        server = await asyncio.start_unix_server(
            proxy.answer, sock=listener, limit=MAX_LINE, backlog=socket.SOMAXCONN
        )
        with suppress(OSError):
            while True:
                os.kill(ansible_pid, 0)
                await asyncio.sleep(SECONDS_BETWEEN_CHECKS)
        server.close()
        # Cancels may still be on their way to the broker.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)


class Proxy:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._roster = Roster(client)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            line = await reader.readline()
            if not line.endswith(b"\n"):
                return
            work = asyncio.create_task(self._outcome(json.loads(line)))
            closed = asyncio.create_task(reader.read(1))
            await asyncio.wait([work, closed], return_when=asyncio.FIRST_COMPLETED)
            closed.cancel()
            if not work.done():
                work.cancel()
                return
            answer, outputs = work.result()
            answer["sizes"] = [len(output) for output in outputs]
            writer.writelines([json.dumps(answer).encode() + b"\n", *filter(None, outputs)])
            await writer.drain()

    async def _outcome(self, request: Json) -> tuple[Json, list[bytes]]:
        try:
            return await self._carry_out(request)
        except Unreachable as error:
            return {"unreachable": str(error)}, []
        except (Error, OSError) as error:
            return {"error": str(error)}, []

    async def _carry_out(self, request: Json) -> tuple[Json, list[bytes]]:
        if request["verb"] == "hosts":
            return {"hosts": await drive(self._client.ask("hosts", target=request["target"]))}, []
        host = await self._roster.connect(**request["host"])
        try:
            if request["verb"] == "run":
                code, outputs = await run_command(host, **request["job"])
                return {"code": code}, outputs
            transfer = copy_file if request["verb"] == "copy" else fetch_file
            await transfer(host, request["source"], request["dest"])
            return {}, []
        except Unreachable:
            self._roster.disconnect(host)
            raise
