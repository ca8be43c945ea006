"""What a running task knows of itself."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from ._rows import Parent


class Flag(Protocol):
    def is_set(self) -> bool: ...


class Context:
    """The task that is running. `hostq.current()` gives it."""

    __slots__ = (
        "_cancel_event",
        "_on_progress",
        "_parents",
        "attempt",
        "env",
        "host",
        "item",
        "job",
        "module",
        "task",
        "traceparent",
    )

    def __init__(
        self,
        *,
        job: str,
        task: int,
        attempt: int,
        host: str,
        module: str,
        item: str | None = None,
        env: Mapping[str, str] | None = None,
        traceparent: str | None = None,
        parents: Sequence[dict[str, Any]] = (),
        on_progress: Callable[[int, int, str], object],
        cancel_event: Flag,
    ) -> None:
        self.job = job
        self.task = task
        self.attempt = attempt
        self.host = host
        self.module = module
        self.item = item
        self.env: Mapping[str, str] = env or {}
        self.traceparent = traceparent
        self._parents = parents
        self._on_progress = on_progress
        self._cancel_event = cancel_event

    @property
    def id(self) -> str:
        """`JOB/TASK`. It is the same in every attempt, so it can make the work idempotent."""
        return f"{self.job}/{self.task}"

    @property
    def parents(self) -> list[Parent]:
        """The tasks that it has waited for, in the order in which they were named."""
        return [Parent(parent) for parent in self._parents]

    @property
    def cancelled(self) -> bool:
        """Whether the task has been cancelled or is out of time, and so should return soon."""
        return self._cancel_event.is_set()

    def progress(self, done: int, total: int, message: str = "") -> None:
        """Tells readers how far the task is. A `total` of 0 says that it is not known."""
        done, total = int(done), int(total)
        if not (0 <= done < 2**64 and 0 <= total < 2**64):
            raise ValueError(f"progress counts from 0 to 2**64 - 1, and got {done} of {total}")
        self._on_progress(done, total, str(message))

    def __repr__(self) -> str:
        # The variables can hold secrets.
        return f"<Context of {self.module}, attempt {self.attempt} of {self.id}>"


CURRENT: ContextVar[Context] = ContextVar("hostq.current")
IN_HANDLER_PROCESS = threading.Event()


def current() -> Context:
    """The task that is running here.

    Outside a worker, as in a task that was called as a plain function, it is a stand-in whose
    progress goes nowhere.
    """
    if context := CURRENT.get(None):
        return context
    if IN_HANDLER_PROCESS.is_set():
        # Every task would get the stand-in's ID, and so take the others' work for its own.
        raise RuntimeError(
            "no task runs in this thread; pass it what hostq.current() gives in the task, "
            "or start it through contextvars.copy_context().run"
        )
    return Context(
        job="00000000-0000-7000-8000-000000000000",
        task=0,
        attempt=1,
        host="localhost",
        module="",
        on_progress=lambda *_: None,
        cancel_event=threading.Event(),
    )
