"""Following one task to its end, and withdrawing it when nobody waits for it any longer."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress

from .._errors import Error
from .._rpc.requests import Json, Request, params_of, result_of
from .._rpc.waiting import Waiters, drive
from .hosts import Host, Outage, Unreachable, passing

# A task outlives the wait for its host by this many seconds, since the host's clock may be ahead.
CLOCK_MARGIN = 300
SECONDS_TO_CANCEL = 15
# The event loop keeps no hold on its tasks.
_withdrawals: set[asyncio.Task[None]] = set()


def start_within(host: Host) -> str:
    """The start deadline, which ends a task if its cancel never reaches the broker."""
    return str(host.reconnect_timeout + CLOCK_MARGIN)


class Task(Request):
    """Starts a confidential job of one task. `row` is the task's latest."""

    def __init__(self, host: Host, spec: Json) -> None:
        self.host = host
        self.row: Json = {"attempts": 0}
        params = params_of(spec=spec, confidential=True, changes=True, full=True)
        super().__init__(host.client.server(), "start", params, submits=True)

    def on_notification(self, method: str, params: Json, to_wake: Waiters) -> None:
        super().on_notification(method, params, to_wake)
        if method == "tasks":
            self.row = params["tasks"][-1]

    async def finish(self) -> str:
        """Waits until the task is final, and gives its job's ID."""
        outage = Outage(self.host.reconnect_timeout)
        try:
            await self.wait_async(self.host.check_every)
            while self.value is None:
                outage.note(await self.host.why_away(needs_to_start=not self.row["attempts"]))
                await self.wait_async(self.host.check_every)
        except Unreachable as error:
            if self.row["attempts"]:
                fate = f"its command runs on, as job {await self._job()}"
            else:
                fate = "its command is cancelled"
            await asyncio.wait([self._let_go()], timeout=SECONDS_TO_CANCEL)
            raise Unreachable(f"{error}; {fate}") from None
        except BaseException:
            self._let_go()
            raise
        return str(result_of(self.value)["id"])

    async def _job(self) -> str | None:
        """The job's ID, unless nothing was sent."""
        assert self.submitted
        await self.submitted.wait_async(None)
        answer = self.submitted.value
        job: str | None = answer["result"]["id"] if "result" in answer else None
        return job or answer["error"]["data"].get("job")

    def _let_go(self) -> asyncio.Task[None]:
        async def stop_following() -> None:
            job = await self._job()
            self.abandon()
            # A command that has begun may finish, since half an upgrade is worse than a whole one.
            if job and not self.row["attempts"]:
                await cancel(self.host, job)

        return in_background(stop_following())


def in_background(withdrawal: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """Runs a withdrawal, which may outlast an outage of the broker and Ansible itself."""
    task = asyncio.create_task(withdrawal)
    _withdrawals.add(task)
    task.add_done_callback(_withdrawals.discard)
    return task


async def cancel(host: Host, job: str) -> None:
    """Keeps trying while the broker is away, until the task has expired anyway."""
    outage = Outage(float(start_within(host)))
    with suppress(Error, Unreachable):
        while True:
            try:
                await drive(host.client.ask("cancel", id=job))
                return
            except Error as error:
                await outage.wait(passing(error))
