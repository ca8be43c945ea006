"""The part of an app that manages schedules."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._job import Job
from ._options import Duration, RunOptions, check_names, fields_of
from ._rows import Schedule
from ._rpc.client import Client
from ._rpc.waiting import Steps, awaitable, blocking
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

Overlap = Literal["skip", "allow"]
AnyTask = TypeVar("AnyTask", bound=Task[..., Any, Any])


class Schedules:
    _client: Client
    # Each makes its parameters late, since a task's annotations may name classes further down.
    _declared: dict[str, Callable[[], dict[str, Any]]]

    def schedule(
        self,
        cron: str,
        *,
        name: str | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        tz: str | None = None,
        overlap: Overlap = "skip",
        catch_up: Duration | None = None,
    ) -> Callable[[AnyTask], AnyTask]:
        """Declares a schedule for the task beneath it, named as that is by default.

        Nothing is sent until `add_declared_schedules`, so importing the module needs no server.
        """
        times = fields_of({"cron": cron, "tz": tz, "overlap": overlap, "catch_up": catch_up})

        def declare(task: AnyTask) -> AnyTask:
            if not isinstance(task, Task):
                raise TypeError("put @app.schedule above @app.task")
            own_name = name or task.name
            if own_name in self._declared:
                raise ValueError(f"{own_name!r} is already a schedule; give another with name=")
            self._declared[own_name] = lambda: {
                "name": own_name,
                "job": task.step(*args, **(kwargs or {}))._spec,
                **times,
            }
            return task

        return declare

    @blocking
    def add_declared_schedules(self) -> Steps[list[Schedule]]:
        """Adds or replaces each schedule that `schedule` has declared. It removes none."""
        added = []
        for params in [make() for make in self._declared.values()]:
            added.append(Schedule((yield from self._client.ask("add_schedule", **params))))
        return added

    @blocking
    def add_schedule(
        self,
        name: str,
        /,
        cron: str,
        target: str,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        tz: str | None = None,
        overlap: Overlap = "skip",
        catch_up: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> Steps[Schedule]:
        """Adds or replaces a schedule of the job that `run` would submit."""
        check_names(options, RunOptions)
        job = fields_of({"target": target, "command": command, **options})
        times = fields_of({"cron": cron, "tz": tz, "overlap": overlap, "catch_up": catch_up})
        return Schedule((yield from self._client.ask("add_schedule", name=name, job=job, **times)))

    @blocking
    def schedules(self) -> Steps[list[Schedule]]:
        """Lists schedules, with their next times and last runs."""
        return list(map(Schedule, (yield from self._client.ask("schedules"))))

    @blocking
    def pause_schedule(self, name: str) -> Steps[None]:
        """Has a schedule make no runs."""
        yield from self._client.ask("pause_schedule", name=name)

    @blocking
    def resume_schedule(self, name: str) -> Steps[None]:
        """Lifts a pause. The runs of the pause are not made up."""
        yield from self._client.ask("resume_schedule", name=name)

    @blocking
    def run_schedule(self, name: str) -> Steps[Job]:
        """Makes a run now."""
        return Job(self._client, (yield from self._client.ask("run_schedule", name=name))["id"])

    @blocking
    def remove_schedule(self, name: str) -> Steps[None]:
        """Removes a schedule. Its runs go on."""
        yield from self._client.ask("remove_schedule", name=name)

    add_declared_schedules_async = awaitable(add_declared_schedules)
    add_schedule_async = awaitable(add_schedule)
    schedules_async = awaitable(schedules)
    pause_schedule_async = awaitable(pause_schedule)
    resume_schedule_async = awaitable(resume_schedule)
    run_schedule_async = awaitable(run_schedule)
    remove_schedule_async = awaitable(remove_schedule)
