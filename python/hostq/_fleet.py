"""The part of an app that does what the command line does."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING
from uuid import UUID

from ._job import Job, start_job
from ._options import Filters, RunOptions, check_names, fields_of, time_limit_text
from ._rows import Host, ListedJob, ListedTask, Pool
from ._rpc.client import Client
from ._rpc.requests import Feed, Request, to_json
from ._rpc.waiting import Steps, awaitable, blocking

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Fleet:
    _client: Client

    @blocking
    def run(
        self,
        target: str,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        detach: bool = False,
        **options: Unpack[RunOptions],
    ) -> Steps[Job]:
        """Submits a job as `hostq run` does, and returns once the broker has it.

        The work is a `command`, or else one of the options `shell`, `script` and `module`.
        With `detach`, the server drives a rollout, which then goes on when this process has gone.
        """
        check_names(options, RunOptions)
        spec = fields_of({"target": target, "command": command, **options})
        if detach:
            return Job(self._client, (yield from self._client.ask("submit", spec=spec))["id"])
        return (yield from start_job(self._client, "run", may_drive="serial" in spec, spec=spec))

    def job(self, id: str | UUID) -> Job:
        """The job with this ID, whoever submitted it."""
        return Job(self._client, str(id))

    @blocking
    def new_id(self) -> Steps[str]:
        """A new job ID. A submit that has it as the option `id` is safe to repeat."""
        return str((yield from self._client.ask("new_id"))["id"])

    @blocking
    def jobs(self, **filters: Unpack[Filters]) -> Steps[list[ListedJob]]:
        """Lists jobs, newest first. A timedelta in `since` or `until` is an age."""
        check_names(filters, Filters)
        return list(map(ListedJob, (yield from self._client.ask("jobs", **fields_of(filters)))))

    @blocking
    def tasks(self, **filters: Unpack[Filters]) -> Steps[list[ListedTask]]:
        """Lists tasks across jobs, those of the newest job first."""
        check_names(filters, Filters)
        feed = Feed(self._client.server(), "tasks", to_json(fields_of(filters)))
        if (yield from feed.result())["behind"]:
            warnings.warn("the collector is behind, so the list lacks the latest", stacklevel=4)
        return [ListedTask(row, row["job"]) for row in feed.unread.values()]

    @blocking
    def hosts(self, target: str | None = None) -> Steps[list[Host]]:
        """Lists hosts, online or not."""
        return list(map(Host, (yield from self._client.ask("hosts", target=target))))

    @blocking
    def drain(
        self, target: str, *, wait: bool = False, timeout: float | timedelta | None = None
    ) -> Steps[list[str]]:
        """Stops hosts from starting tasks, and names them. `wait` waits until they are idle."""
        limit = time_limit_text(timeout)
        hosts = list((yield from self._client.ask("drain", target=target))["hosts"])
        if wait:
            yield from self._client.ask("wait_until_idle", hosts=hosts, timeout=limit)
        return hosts

    @blocking
    def enable(self, target: str) -> Steps[list[str]]:
        """Lets drained hosts start tasks again, and names them."""
        return list((yield from self._client.ask("enable", target=target))["hosts"])

    @blocking
    def forget(self, host: str) -> Steps[int]:
        """Removes an offline host, and gives the number of its tasks that are now `lost`."""
        return int((yield from self._client.ask("forget", host=host))["lost"])

    @blocking
    def pools(self) -> Steps[list[Pool]]:
        """Lists pools, with their workers and backlogs."""
        return list(map(Pool, (yield from self._client.ask("pools"))))

    @blocking
    def create_pool(self, pool: str) -> Steps[None]:
        """Lets a pool take tasks before its first worker has started. It may exist already."""
        yield from self._client.ask("create_pool", pool=pool)

    @blocking
    def pause_pool(self, pool: str) -> Steps[None]:
        """Lets a pool's running tasks finish, and starts no other."""
        yield from self._client.ask("pause_pool", pool=pool)

    @blocking
    def resume_pool(self, pool: str) -> Steps[None]:
        """Lifts a pause."""
        yield from self._client.ask("resume_pool", pool=pool)

    @blocking
    def limit_pool(self, pool: str, rate: str | None) -> Steps[None]:
        """Limits a whole pool to a rate like "5/s" or "100/m". None lifts the limit."""
        params = to_json({"pool": pool, "rate": rate})
        yield from Request(self._client.server(), "limit_pool", params).result()

    run_async = awaitable(run)
    new_id_async = awaitable(new_id)
    jobs_async = awaitable(jobs)
    tasks_async = awaitable(tasks)
    hosts_async = awaitable(hosts)
    drain_async = awaitable(drain)
    enable_async = awaitable(enable)
    forget_async = awaitable(forget)
    pools_async = awaitable(pools)
    create_pool_async = awaitable(create_pool)
    pause_pool_async = awaitable(pause_pool)
    resume_pool_async = awaitable(resume_pool)
    limit_pool_async = awaitable(limit_pool)
