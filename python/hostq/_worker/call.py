"""One attempt at one task, from its `run` line to its answer."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .._context import CURRENT, Context
from .._errors import Permanent
from .channel import Channel, failure_line, text_to_json, to_json
from .loading import traceback_of
from .output import RUNNING, TaskOutput

if TYPE_CHECKING:
    from .._task import Task

_QUICK_SECONDS = 0.001
_LONGEST_REASON = 8192
# The worker applies the exact limit. This one keeps the line within the protocol's.
_LONGEST_RESULT = 8 << 20
# Stands for the result of a task whose exception a hook has swallowed.
_SWALLOWED: Any = object()


class Module:
    """A task's function, with what is known of its calls."""

    __slots__ = ("channel", "hooks", "is_quick", "task", "unanswered")

    def __init__(
        self,
        task: Task[..., Any, Any],
        hooks: Sequence[Callable[[Context], Any]],
        channel: Channel,
        unanswered: dict[int, Call],
    ) -> None:
        self.task = task
        self.hooks = hooks
        self.channel = channel
        self.unanswered = unanswered
        # Whether its last call was so short that answers can wait for the next one's.
        self.is_quick = False


class Call:
    __slots__ = ("_async_task", "_began", "_is_cancelled", "_output", "_run", "id", "module")

    def __init__(self, module: Module, run: dict[str, Any]) -> None:
        self.module = module
        self.id: int = run["id"]
        self._run = run
        self._is_cancelled = False
        self._async_task: asyncio.Task[Any] | None = None
        self._output: TaskOutput | None = None
        module.unanswered[self.id] = self

    def run(self) -> None:
        task, hooks = self.module.task, self.module.hooks
        try:
            context = self._begin()
            args, kwargs = task._decode_call(self._run["args"])
            if hooks:
                value = _SWALLOWED
                with ExitStack() as stack:
                    for hook in hooks:
                        stack.enter_context(hook(context))
                    value = task.function(*args, **kwargs)
            else:
                value = task.function(*args, **kwargs)
            line = self._success(value)
        except BaseException as error:  # noqa: BLE001
            line = self._failure(error)
        self._answer(line)

    async def run_async(self) -> None:
        task = self.module.task
        try:
            self._async_task = asyncio.current_task()
            context = self._begin()
            args, kwargs = task._decode_call(self._run["args"])
            if self.module.hooks:
                value = _SWALLOWED
                async with AsyncExitStack() as stack:
                    for hook in self.module.hooks:
                        manager = hook(context)
                        if isinstance(manager, AbstractAsyncContextManager):
                            await stack.enter_async_context(manager)
                        else:
                            stack.enter_context(manager)
                    value = await task.function(*args, **kwargs)
            else:
                value = await task.function(*args, **kwargs)
            line = self._success(value)
        except BaseException as error:  # noqa: BLE001
            line = self._failure(error)
        self._answer(line)

    def cancel(self) -> None:
        if self._is_cancelled:
            return
        self._is_cancelled = True
        if self._async_task is not None:
            self._async_task.get_loop().call_soon_threadsafe(self._async_task.cancel)

    def is_set(self) -> bool:
        """Whether it is cancelled. A real event would cost a quick task a good part of its time."""
        return self._is_cancelled

    def output(self) -> TaskOutput | None:
        """`None` where what is printed can no longer be this task's."""
        if self.id not in self.module.unanswered or self.module.channel.is_in_fork:
            return None
        if self._output is None:
            self._output = TaskOutput(self.id, self.module.channel)
        return self._output

    def _begin(self) -> Context:
        if not self.module.is_quick:
            # This call may hold the GIL or end the process, and must not take answers with it.
            self.module.channel.flush()
        self._began = perf_counter()
        if self._is_cancelled:
            raise asyncio.CancelledError
        run = self._run
        context = Context(
            job=run["job"],
            task=run["task"],
            attempt=run["attempt"],
            host=run["host"],
            module=run["module"],
            item=run.get("item"),
            env=run.get("env"),
            traceparent=run.get("traceparent"),
            parents=run.get("parents", ()),
            on_progress=self._progress,
            cancel_event=self,
        )
        CURRENT.set(context)
        RUNNING.set(self)
        return context

    def _progress(self, done: int, total: int, message: str) -> None:
        message = text_to_json(message[:_LONGEST_REASON])
        fields = f'"id":{self.id},"done":{done},"total":{total},"message":{message}'
        self.module.channel.send(f'{{"progress":{{{fields}}}}}\n')

    def _success(self, value: Any) -> str:
        if value is _SWALLOWED:
            raise RuntimeError("the task raised an exception, and an around_task hook swallowed it")
        try:
            result = to_json(self.module.task._encode_result(value))
        except (ValueError, RecursionError) as error:
            raise Permanent(f"the result cannot be sent as JSON: {error}") from None
        if len(result) > _LONGEST_RESULT:
            raise Permanent(f"the result has {len(result)} bytes, and the limit is 1 MiB")
        return f'{{"done":{{"id":{self.id},"result":{result}}}}}\n'

    def _failure(self, error: BaseException) -> str:
        if self.module.channel.is_in_fork:
            code = error.code or 0 if isinstance(error, SystemExit) else 1
            os._exit(code if isinstance(code, int) else 1)
        reason = type(error).__name__
        # The error's own `__str__` may be broken, and the task needs its answer all the same.
        with suppress(Exception):
            if output := self.output():
                output.write("stderr", traceback_of(error))
            if message := str(error):
                reason += f": {message[:_LONGEST_REASON]}"
        return failure_line(self.id, reason, isinstance(error, Permanent))

    def _answer(self, line: str) -> None:
        module = self.module
        if module.channel.is_in_fork:
            # The task forked, and its child has returned into a process with no other thread.
            os._exit(0)
        if self._output is not None:
            self._output.finish()
        del module.unanswered[self.id]
        module.channel.add(line)
        module.is_quick = perf_counter() - self._began < _QUICK_SECONDS
