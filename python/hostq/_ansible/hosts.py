"""Finding the worker of an inventory's host, and deciding when to give up on it."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import Error
from .._rpc.client import Client
from .._rpc.requests import Json
from .._rpc.waiting import drive

SECONDS_BETWEEN_TRIES = 0.5
# Any other text is a pattern to hostq, and could match more hosts than the one that Ansible means.
_PLAIN_NAME = re.compile(r"(?!(all|localhost)\Z)[a-z0-9_][a-z0-9._-]*")


class Unreachable(Exception):
    """Ansible reports the host as UNREACHABLE, with this reason."""


class Outage:
    """Times how long a host or the broker has been away without a break."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._began: float | None = None

    def note(self, why: str | None) -> None:
        """Takes what is wrong now, or None if all is well. It raises once the limit has passed."""
        if why is None:
            self._began = None
            return
        if self._began is None:
            self._began = time.monotonic()
        if time.monotonic() - self._began >= self._limit:
            raise Unreachable(f"{why}, after a wait of {self._limit:g} seconds")

    async def wait(self, why: str) -> None:
        """As `note`, and then pauses before the caller's next try."""
        self.note(why)
        await asyncio.sleep(SECONDS_BETWEEN_TRIES)


@dataclass(frozen=True)
class Host:
    client: Client
    name: str
    user: str | None
    reconnect_timeout: float

    @property
    def check_every(self) -> float:
        """The seconds between looks at whether it is still there, while it works."""
        return min(max(self.reconnect_timeout / 10, 0.2), 5)

    async def why_away(self, *, needs_to_start: bool) -> str | None:
        """Why the host cannot report on a task now, or cannot start one."""
        try:
            row = await _find(self.client, [self.name])
        except Error as error:
            return passing(error)
        if row is None:
            raise Unreachable(f"{self.name} has been forgotten")
        return None if row["online"] and not needs_to_start else _why_no_work(row)


class Roster:
    """Remembers the workers that have been seen online, so that only a first command looks."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen: dict[tuple[str, ...], str] = {}

    async def connect(
        self, names: Sequence[str], user: str | None, timeout: float, reconnect_timeout: float
    ) -> Host:
        """Gives the first of `names` that is on the roster, once it takes work."""
        key, outage = tuple(names), Outage(timeout)
        while key not in self._seen:
            try:
                row = await _find(self._client, names)
            except Error as error:
                await outage.wait(passing(error))
                continue
            if row is None:
                await outage.wait(f"no worker is named {' or '.join(map(repr, names))}")
            elif why := _why_no_work(row):
                await outage.wait(why)
            else:
                self._seen[key] = row["host"]
        return Host(self._client, self._seen[key], user, reconnect_timeout)

    def disconnect(self, host: Host) -> None:
        self._seen = {key: name for key, name in self._seen.items() if name != host.name}


def passing(error: Error) -> str:
    """The text of an error that may pass by itself. Any other error is raised again."""
    if error.kind not in ("broker", "unconfirmed"):
        raise error
    return str(error)


async def _find(client: Client, names: Sequence[str]) -> Json | None:
    for name in filter(_PLAIN_NAME.fullmatch, map(str.lower, names)):
        try:
            rows: list[Json] = await drive(client.ask("hosts", target=name))
            return rows[0]
        except Error as error:
            if error.kind != "no_match":
                raise
    return None


def _why_no_work(row: Json) -> str | None:
    if not row["online"]:
        return f"{row['host']} is offline"
    if row["drained"]:
        return f"{row['host']} is drained"
    return f"{row['host']} takes no work ({row['problem']})" if row["problem"] else None
