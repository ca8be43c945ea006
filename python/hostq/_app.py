"""An application: its settings, its tasks and its hooks."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from ._call import Call
from ._chain import Stage, submit_chain
from ._context import Context
from ._errors import Error
from ._fleet import Fleet
from ._options import TaskOptions, check_names
from ._rpc.client import Client
from ._rpc.waiting import block, drive
from ._schedules import Schedules
from ._task import Task

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
R = TypeVar("R")
ProcessHook = TypeVar("ProcessHook", bound=Callable[[], object])
Manager = AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
TaskHook = TypeVar("TaskHook", bound=Callable[[Context], Manager])
FilePath = str | os.PathLike[str]


class Hooks:
    def __init__(self) -> None:
        self.process_start: list[Callable[[], object]] = []
        self.process_end: list[Callable[[], object]] = []
        self.around_task: list[Callable[[Context], Any]] = []


class TaskDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


class App(Fleet, Schedules):
    """Tasks, and a client for them and for the fleet.

    A setting that is left out comes from where the command line takes it: `HOSTQ_URL` and the
    other variables, or the config file. The app reads them, and connects, at its first use.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        key: FilePath | None = None,
        namespace: str | None = None,
        config: FilePath | None = None,
        trust: FilePath | None = None,
    ) -> None:
        self._tasks: dict[str, Task[..., Any, Any]] = {}
        self._hooks = Hooks()
        self._declared = {}
        # Variables and not flags, because other users can see a flag's password in `ps`.
        settings = {"URL": url, "KEY": key, "NAMESPACE": namespace, "CONFIG": config}
        variables = {f"HOSTQ_{name}": os.fspath(it) for name, it in settings.items() if it}
        self._client = Client([f"--trust={os.fspath(trust)}"] if trust else [], variables)

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R, R]: ...
    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> TaskDecorator: ...

    def task(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Registers a function as the module `name`, which is the function's name by default.

        Its calls go to `pool`, which is "default" unless you set it, or else to `host`.
        """
        check_names(options, TaskOptions)
        # An annotation in quotes may name a class that is local to the calling function.
        frame = sys._getframe(1)
        local_names = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)

        def register(function: Callable[..., Any]) -> Task[..., Any, Any]:
            if not callable(function):
                raise TypeError(f"a task must be a function, not {function!r}; options have names")
            task: Task[..., Any, Any] = Task(
                self, function, name or function.__name__, options, local_names
            )
            earlier = self._tasks.get(task.name, task).function
            # The same function comes again when its module is reloaded, or in a notebook.
            if _full_name(earlier) != _full_name(function):
                raise ValueError(
                    f"{_full_name(earlier)} is already the task {task.name!r}; "
                    f"give {_full_name(function)} another with name="
                )
            self._tasks[task.name] = task
            return task

        return register if function is None else register(function)

    def call(self, id: str) -> Call[Any]:
        """The call with this ID, whoever submitted it."""
        if "/" not in id:
            raise Error(f"{id!r} is not a task's ID, JOB/TASK; for a whole job, use app.job")
        return Call(self, id)

    def chain(self, *stages: Stage) -> Any:
        """Has the server run each stage once the one before has succeeded, and returns at once.

        A stage is `task.step(...)`, or a list of steps that run in parallel. This gives the `Call`
        of the last stage, or its list of them.
        """
        return block(submit_chain(self, stages))

    async def chain_async(self, *stages: Stage) -> Any:
        return await drive(submit_chain(self, stages))

    def on_process_start(self, hook: ProcessHook) -> ProcessHook:
        """Registers a function that each handler process calls before it takes a task."""
        self._hooks.process_start.append(hook)
        return hook

    def on_process_end(self, hook: ProcessHook) -> ProcessHook:
        """Registers a function that each handler process calls before it exits."""
        self._hooks.process_end.append(hook)
        return hook

    def around_task(self, hook: TaskHook) -> TaskHook:
        """Registers a function that makes a context manager, inside which each attempt runs."""
        if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
            raise TypeError(
                f"{_full_name(hook)} must make a context manager; decorate it with "
                "contextlib.contextmanager or asynccontextmanager"
            )
        self._hooks.around_task.append(hook)
        return hook

    def close(self) -> None:
        """Ends the helper process, and with it all waits. A later call starts a new one."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _full_name(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"
