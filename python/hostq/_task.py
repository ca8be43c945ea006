"""A function that can be called through the queue."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from ._call import Call, Follower, MapFollower, value_of
from ._codec.base import Mismatch
from ._codec.signature import Signature
from ._errors import Permanent
from ._options import CallOptions, check_names, fields_of
from ._rpc.requests import Outcomes, to_json
from ._rpc.waiting import Steps, block, drive

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._app import App

P = ParamSpec("P")
# What the function returns, which for an `async def` is a coroutine.
Returned = TypeVar("Returned")
R = TypeVar("R")


class Step(Generic[R]):
    """A call that has not been submitted, for `App.chain`. `Task.step` makes one."""

    def __init__(self, task: Task[..., Any, R], spec: dict[str, Any]) -> None:
        self._task = task
        self._spec = spec

    def __repr__(self) -> str:
        return f"<Step {self._task.name}>"


class Task(Generic[P, Returned, R]):
    """A function that `App.task` has registered. Calling it runs the plain function, here."""

    def __init__(
        self,
        app: App,
        function: Callable[P, Returned],
        name: str,
        options: Mapping[str, Any],
        local_names: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function)
        self.name = name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self._app = app
        # An annotation may name a class that is defined further down, so it is read at first use.
        self._read_signature = functools.cache(lambda: Signature(function, local_names))
        self._options: dict[str, Any] = {"target": "pool:default", "module": name}
        self._add_options(options)

    def __repr__(self) -> str:
        return f"<Task {self.name} for {self._options['target']}>"

    def __reduce__(self) -> str:
        # Like a function, it is pickled and copied by name, as multiprocessing needs.
        return str(vars(self)["__qualname__"])

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def options(self, **options: Unpack[CallOptions]) -> Task[P, Returned, R]:
        """The same task with these options changed. Here `name` names the job, not the module."""
        check_names(options, CallOptions)
        task = object.__new__(type(self))
        vars(task).update(vars(self))
        task._add_options(options)
        return task

    def _add_options(self, options: Mapping[str, Any]) -> None:
        fields = fields_of(options)
        pool, host = fields.pop("pool", None), fields.pop("host", None)
        if pool is not None and host is not None:
            raise TypeError("a task goes to a pool or to a host, not to both")
        if host is not None and (not re.fullmatch(r"[\w.-]+", host) or host.lower() == "all"):
            raise ValueError(f"{host!r} is not the name of one host; for several, use app.run")
        if pool is not None or host is not None:
            fields["target"] = host or f"pool:{pool}"
        kept = {name: value for name, value in self._options.items() if name not in options}
        self._options = kept | fields
        # These two belong to each call, so calls that differ in them still share a caller.
        spec = self._options.copy()
        own = {name: spec.pop(name) for name in ("id", "traceparent") if name in spec}
        self._spec = to_json(spec)
        self._own_params = to_json(own)[1:-1] + "," if own else ""

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Queues a call, and returns once the broker has it."""
        return block(self._submit(args, kwargs))

    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        return await drive(self._submit(args, kwargs))

    def _submit(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[Call[R]]:
        params = (
            f'{self._own_params}"notify":true,"args":{to_json(self._encode_call(args, kwargs))}'
        )
        request = yield from self._app._client.call(self._spec, params, submits=True)
        receipt = yield from request.result(request.submitted)
        return Call(self._app, receipt["id"], self, Follower(request))

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Queues a call, and waits for its result with no time limit."""
        return block(self._run(args, kwargs))

    async def run_async(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await drive(self._run(args, kwargs))

    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[R]:
        params = f'{self._own_params}"args":{to_json(self._encode_call(args, kwargs))}'
        request = yield from self._app._client.call(self._spec, params, submits=False)
        outcome = yield from request.result()
        return value_of(outcome, outcome["id"], self)  # type: ignore[no-any-return]

    def map(self, arguments: Iterable[Any]) -> list[Call[R]]:
        """Queues a call for each item, all in one job, and returns once the broker has them.

        An item is a tuple of positional arguments, or else the only argument.
        """
        return block(self._map(arguments))

    async def map_async(self, arguments: Iterable[Any]) -> list[Call[R]]:
        return await drive(self._map(arguments))

    def _map(self, arguments: Iterable[Any]) -> Steps[list[Call[R]]]:
        if "unique" in self._options:
            raise TypeError("map cannot take unique, since the job with that key has other calls")
        each_args = [
            self._encode_call(args if type(args) is tuple else (args,), {}, index)
            for index, args in enumerate(arguments)
        ]
        if not each_args:
            return []
        app, count = self._app, len(each_args)
        params = to_json({"spec": {**self._options, "each_args": each_args}})
        request = Outcomes(app._client.server(), "start", params, count)
        job = (yield from request.result(request.submitted))["id"]
        follower = MapFollower(request)
        return [Call(app, f"{job}/{number}", self, follower) for number in range(count)]

    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> Step[R]:
        """A call with these arguments, for `App.chain` to submit."""
        return Step(self, {**self._options, "each_args": [self._encode_call(args, kwargs)]})

    def call(self, id: str) -> Call[R]:
        """Like `App.call`, for a call that is known to be of this task."""
        call = self._app.call(id)
        call._task = self
        return call

    def _encode_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], index: int | None = None
    ) -> dict[str, Any]:
        signature = self._read_signature()
        if signature.result_problem:
            raise TypeError(f"{self.name}(): the result cannot be sent: {signature.result_problem}")
        try:
            return signature.encode(args, kwargs)
        except Mismatch as mismatch:
            where = "" if index is None else f", in item {index} of the map"
            raise mismatch.kind(f"{self.name}(): {mismatch}{where}") from None

    def _decode_call(self, call: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        try:
            return self._read_signature().decode(call)
        except Mismatch as mismatch:
            raise Permanent(f"the arguments do not fit {self.name}(): {mismatch}") from None

    def _encode_result(self, value: Any) -> Any:
        try:
            return self._read_signature().result.encode(value)
        except Mismatch as mismatch:
            raise Permanent(f"{self.name}(): {mismatch.inside('the result')}") from None

    def _decode_result(self, result: Any) -> Any:
        try:
            return self._read_signature().result.decode(result)
        except Mismatch as mismatch:
            problem = f"{self.name}() succeeded, but {mismatch.inside('its result')}"
            raise mismatch.kind(problem) from None
