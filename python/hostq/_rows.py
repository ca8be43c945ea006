"""What hostq reports. The fields are those of `--json`, which docs/commands.md describes."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

from ._codec.scalars import read_datetime

State = Literal[
    "held",
    "queued",
    "running",
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "lost",
    "expired",
    "rejected",
    "skipped",
]


class Row:
    """A JSON object whose fields are attributes, and whose times are datetimes."""

    _shown: tuple[str, ...] = ()

    def __init__(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            if isinstance(value, str) and name.endswith(("_at", "last_seen")):
                value = read_datetime(value)
            setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown or vars(self))
        return f"{type(self).__name__}({shown})"


class Progress(Row):
    """How far a running task is. A `total` of 0 says that it is not known."""

    done: int
    total: int
    message: str


class Start(Row):
    """One start of a task."""

    attempt: int
    host: str
    started_at: datetime


class FailedAttempt(Row):
    """One attempt that did not succeed."""

    attempt: int
    host: str
    state: State
    reason: str | None
    stderr: str
    finished_at: datetime


class TaskStatus(Row):
    """A task as it was when it was read. `result` is plain JSON."""

    _shown = ("id", "host", "state", "reason")

    id: str
    task: int
    host: str | None
    item: str | None
    state: State
    reason: str | None
    progress: Progress | None
    exit_code: int | None
    signal: int | None
    stdout: str
    stderr: str
    truncated: bool
    result: Any
    attempts: int
    starts: list[Start]
    errors: list[FailedAttempt]
    started_at: datetime | None
    finished_at: datetime | None
    check_output: str | None
    cancelled_by: dict[str, Any] | None
    retried_by: str | None
    online: bool | None
    overdue: bool

    def __init__(self, fields: dict[str, Any], job: str) -> None:
        super().__init__(fields)
        self.id = f"{job}/{self.task}"
        self.progress = fields["progress"] and Progress(fields["progress"])
        self.starts = [Start(start) for start in fields["starts"]]
        self.errors = [FailedAttempt(error) for error in fields["errors"]]

    @property
    def finished(self) -> bool:
        return self.state not in ("held", "queued", "running")


class ListedTask(TaskStatus):
    """A task, with what a list across jobs also says of its job."""

    job: str
    name: str | None
    tags: dict[str, str]
    module: str | None
    pool: str | None
    submitted_at: datetime
    retry_of: str | None


class _JobRow(Row):
    job: str
    finished: bool
    name: str | None
    tags: dict[str, str]
    submitted_at: datetime
    retry_of: str | None
    work: str | None
    target: str | None
    module: str | None


class JobStatus(_JobRow):
    """A job as it was when it was read, with every task."""

    _shown = ("job", "work", "finished", "succeeded")

    signer: dict[str, Any] | None
    approved_by: dict[str, Any] | None
    approved_at: datetime | None
    note: str | None
    tasks: list[TaskStatus]

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.tasks = [TaskStatus(task, self.job) for task in fields["tasks"]]

    @property
    def succeeded(self) -> bool:
        return self.finished and all(task.state == "succeeded" for task in self.tasks)


class ListedJob(_JobRow):
    """A job in a list, with its tasks counted by state."""

    _shown = ("job", "work", "counts")

    pool: str | None
    submitted_by: str | None
    counts: dict[State, int]


class Host(Row):
    _shown = ("host", "online", "drained")

    host: str
    online: bool
    labels: dict[str, str]
    pools: list[str]
    drained: bool
    problem: str | None
    version: str
    last_seen: datetime | None


class Pool(Row):
    pool: str
    workers: int
    ready: int
    delayed: int
    running: int
    paused: bool
    rate: str | None


class Parent(Row):
    """A task that the running one has waited for. `result` is plain JSON."""

    _shown = ("id", "state")
    id: str
    name: str | None
    host: str | None
    state: State
    reason: str | None
    stdout: str
    result: Any


class ScheduledRun(Row):
    """What became of a time at which a schedule was due."""

    due_at: datetime
    job: str | None
    reason: str | None
    times: int
    counts: dict[State, int]


class Schedule(Row):
    _shown = ("name", "cron", "tz", "paused")
    name: str
    cron: str
    tz: str
    skips_overlaps: bool
    target: str
    work: str
    signer: dict[str, Any]
    paused: bool
    next: list[datetime]
    runs: list[ScheduledRun]

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.next = [read_datetime(time) for time in fields["next"]]
        self.runs = [ScheduledRun(run) for run in fields["runs"]]
