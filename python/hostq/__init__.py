"""Queue and run work with hostq. docs/python.md is the manual."""

from ._app import App
from ._call import Call
from ._context import Context, current
from ._errors import Error, Permanent, TaskFailed
from ._job import Job
from ._rows import (
    Host,
    JobStatus,
    ListedJob,
    ListedTask,
    Parent,
    Pool,
    Progress,
    Schedule,
    TaskStatus,
)
from ._task import Step, Task

__all__ = [
    "App",
    "Call",
    "Context",
    "Error",
    "Host",
    "Job",
    "JobStatus",
    "ListedJob",
    "ListedTask",
    "Parent",
    "Permanent",
    "Pool",
    "Progress",
    "Schedule",
    "Step",
    "Task",
    "TaskFailed",
    "TaskStatus",
    "current",
]
