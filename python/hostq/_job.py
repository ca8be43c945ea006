"""A job that has been submitted."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from contextlib import closing
from datetime import timedelta
from typing import Any

from ._errors import Error, note_sent
from ._options import time_limit, time_limit_text
from ._rows import JobStatus, TaskStatus
from ._rpc.client import Client
from ._rpc.requests import Feed, Request, params_of, result_of
from ._rpc.waiting import Steps, Stream, awaitable, blocking, iterate, iterate_async


def watch_steps(client: Client, id: str) -> Stream[TaskStatus]:
    job = id.partition("/")[0]
    feed = Feed(client.server(), "watch", params_of(id=id, changes=True, full=True))
    with closing(feed.read()) as steps:
        for step in steps:
            yield step if isinstance(step, tuple) else TaskStatus(step, job)


def start_job(client: Client, method: str, *, may_drive: bool, **params: Any) -> Steps[Job]:
    """Returns once the broker has the job. The request stays in flight, and follows the job."""
    request = Request(client.server(), method, params_of(**params), submits=True)
    receipt = yield from request.result(request.submitted)
    return Job(client, receipt["id"], request, may_drive)


class Job:
    """A job that has been submitted. `App.job` takes its `id` in any process."""

    def __init__(
        self, client: Client, id: str, request: Request | None = None, may_drive: bool = False
    ) -> None:
        self.id = id
        self._client = client
        self._request = request
        self._may_drive = may_drive

    def __del__(self) -> None:
        # A rollout would pause without its request.
        if self._request and not self._may_drive:
            self._request.abandon()

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    @blocking
    def wait(self, timeout: float | timedelta | None = None) -> Steps[JobStatus]:
        """Waits until every task has ended, well or not. After `TimeoutError` the job goes on."""
        request = self._request
        if request and (request.may_succeed() or self._may_drive and request.value):
            if request.value is None:
                yield request, time_limit(timeout)
            if request.value is None:
                raise TimeoutError(f"job {self.id} has not finished in time; it goes on")
            if "error" in request.value:
                self._request = None
            answer = result_of(request.value)
            if request.method == "run":
                return JobStatus(answer)
        limit = time_limit_text(timeout)
        try:
            return JobStatus((yield from self._client.ask("wait", id=self.id, timeout=limit)))
        except Error as error:
            note_sent(error, self.id)
            raise

    @blocking
    def status(self) -> Steps[JobStatus]:
        """The job as it is now."""
        return JobStatus((yield from self._client.ask("status", id=self.id)))

    @blocking
    def cancel(self, *, host: str | None = None, tasks: Iterable[int] | None = None) -> Steps[int]:
        """Asks the unfinished tasks to end, or not to start, and gives their number."""
        numbers = None if tasks is None else list(tasks)
        answer = yield from self._client.ask("cancel", id=self.id, host=host, tasks=numbers)
        return int(answer["asked"])

    @blocking
    def retry(
        self, *, finished: bool = False, secrets: Mapping[str, str] | None = None
    ) -> Steps[Job]:
        """Makes a new job of the tasks that did not succeed.

        With `finished`, this job may still be going on. `secrets` are those of its `secret_env`.
        """
        params = {"id": self.id, "finished": finished, "secrets": dict(secrets or {})}
        return start_job(self._client, "retry", may_drive=True, watch=True, **params)

    @blocking
    def resume(self, *, secrets: Mapping[str, str] | None = None) -> Steps[Job]:
        """Continues a paused rollout, or sends the tasks that the broker is missing."""
        params = {"id": self.id, "secrets": dict(secrets or {})}
        return start_job(self._client, "resume", may_drive=True, **params)

    @blocking
    def hand_over(self, *, secrets: Mapping[str, str] | None = None) -> Steps[None]:
        """As `resume`, but the server goes on with a rollout."""
        yield from self._client.ask("hand_over", id=self.id, secrets=dict(secrets or {}))

    @blocking
    def pause(self) -> Steps[None]:
        """Has the server release no more tasks of a rollout that it drives, until `resume`."""
        yield from self._client.ask("pause", id=self.id)

    @blocking
    def approve(self) -> Steps[None]:
        """Lets a rollout with `approval` go past its first wave."""
        yield from self._client.ask("approve", id=self.id)

    hand_over_async = awaitable(hand_over)
    pause_async = awaitable(pause)
    approve_async = awaitable(approve)
    wait_async = awaitable(wait)
    status_async = awaitable(status)
    cancel_async = awaitable(cancel)
    retry_async = awaitable(retry)
    resume_async = awaitable(resume)

    def watch(self) -> Generator[TaskStatus, None, None]:
        """Gives each task when it starts, reports progress or ends, until the job is finished."""
        return iterate(watch_steps(self._client, self.id))

    def watch_async(self) -> AsyncGenerator[TaskStatus, None]:
        return iterate_async(watch_steps(self._client, self.id))
