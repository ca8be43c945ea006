"""Runs an app's tasks in the process that submits them, with no broker."""

from __future__ import annotations

import asyncio
import contextvars
import json
import threading
import traceback
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, contextmanager
from datetime import datetime, timezone
from typing import Any

from .._app import App
from .._context import CURRENT, Context
from .._errors import Error, Permanent
from .._rows import TaskStatus
from .._rpc.requests import Json, Request, to_json
from .._task import Task


@contextmanager
def in_place(app: App) -> Iterator[None]:
    """Inside this, a submit runs its task to the end before it returns.

    Arguments and results still pass through JSON, `around_task` hooks run, and retries follow at
    once. Delays and time limits are ignored, and whatever needs a fleet raises `Error`.
    """
    before, app._client.stand_in = app._client.stand_in, _StandIn(app)
    try:
        yield
    finally:
        app._client.stand_in = before


class _StandIn:
    """Answers in place of the helper process, so that the rest of the package runs as ever."""

    def __init__(self, app: App) -> None:
        self.callers: OrderedDict[str, Any] = OrderedDict()
        self._app = app
        self._specs: dict[int, Json] = {}
        self._jobs: dict[str, Json] = {}

    def is_usable(self) -> bool:
        return True

    def tell(self, method: str, params: str) -> None:
        pass

    def end(self) -> None:
        pass

    def send(self, request: Request, method: str, params: str) -> None:
        request.on_answer({"result": self._answer(request, method, json.loads(params))}, [])

    def _answer(self, request: Request, method: str, params: Json) -> Any:
        match method:
            case "open_caller":
                self._specs[id(params)] = params
                return {"caller": id(params)}
            case "call":
                spec = {**self._specs[params["caller"]]["spec"], **params}
                return self._run_job({**spec, "each_args": [params["args"]]})["tasks"][0]
            case "start" | "watch":
                job = (
                    self._run_job(params["spec"]) if "spec" in params else self._find(params["id"])
                )
                request.on_notification("tasks", job, [])
                return {"id": job["job"]}
            case "submit" if "each_args" in params["spec"]:
                return {"id": self._run_job(params["spec"])["job"]}
            case "status" | "wait":
                return self._find(params["id"])
            case "cancel":
                self._find(params["id"])
                return {"asked": 0}
            case "new_id":
                return {"id": str(uuid.uuid4())}
            case "create_pool":
                return None
        raise Error(f"{method} needs a broker, and this app runs its tasks in place")

    def _find(self, id: str) -> Json:
        job_id, _, number = id.partition("/")
        job = self._jobs.get(job_id, {"tasks": []})
        tasks = [task for task in job["tasks"] if number in ("", str(task["task"]))]
        if not tasks:
            raise Error(f"{id} has not run in place", "unknown_job")
        return {**job, "tasks": tasks}

    def _run_job(self, spec: Json) -> Json:
        job = spec.get("id") or str(uuid.uuid4())
        if job not in self._jobs:
            self._jobs[job] = {
                **{name: spec.get(name) for name in ("name", "target", "module")},
                "job": job,
                "work": f"-m {spec['module']}",
                "finished": True,
                "tasks": [self._run_task(spec, job, *it) for it in enumerate(spec["each_args"])],
            }
        return self._jobs[job]

    def _parents(self, spec: Json) -> list[Json] | None:
        """The tasks that `spec` waits for, or None if they did not end as it asks."""
        parents = []
        for option in ("after", "after_failure", "after_any"):
            for job in map(self._find, spec.get(option, [])):
                states = {task["state"] for task in job["tasks"]}
                is_met = {"after": states == {"succeeded"}, "after_failure": "failed" in states}
                if not is_met.get(option, True):
                    return None
                parents += [{**task, "name": job["name"]} for task in job["tasks"]]
        return parents

    def _run_task(self, spec: Json, job: str, number: int, args: Any) -> Json:
        task = self._app._tasks[spec["module"]]
        row: Json = dict.fromkeys(TaskStatus.__annotations__)
        row.update(id=f"{job}/{number}", task=number, host="localhost", item=to_json(args))
        row.update(stdout="", truncated=False, overdue=False, starts=[], errors=[])
        parents = self._parents(spec)
        if parents is None:
            return {
                **row,
                "state": "skipped",
                "reason": "a parent did not end as asked",
                "stderr": "",
            }
        for attempt in range(1, spec.get("retries", 0) + 2):
            row.update(attempts=attempt, started_at=_now())
            start = {"attempt": attempt, "host": row["host"]}
            row["starts"].append({**start, "started_at": row["started_at"]})
            context = Context(
                job=job,
                task=number,
                attempt=attempt,
                host=row["host"],
                module=task.name,
                env={**spec.get("env", {}), **spec.get("secret_env", {})},
                traceparent=spec.get("traceparent"),
                parents=parents,
                on_progress=lambda *_: None,
                cancel_event=threading.Event(),
            )
            try:
                result = contextvars.copy_context().run(self._attempt, task, context, row["item"])
            except Exception as error:  # noqa: BLE001 (it is the task's failure)
                reason, stderr = f"{type(error).__name__}: {error}", traceback.format_exc()
                end = {"state": "failed", "reason": reason, "stderr": stderr, "finished_at": _now()}
                row.update(end)
                row["errors"].append({**start, **end})
                if isinstance(error, Permanent):
                    break
            else:
                row.update(state="succeeded", reason=None, stderr="", finished_at=_now())
                row.update(result=json.loads(to_json(result)))
                break
        return row

    def _attempt(self, task: Task[..., Any, Any], context: Context, call: str) -> Any:
        CURRENT.set(context)
        args, kwargs = task._decode_call(json.loads(call))
        hooks, values = self._app._hooks.around_task, []

        async def run_async() -> None:
            async with AsyncExitStack() as stack:
                for manager in (hook(context) for hook in hooks):
                    if isinstance(manager, AbstractAsyncContextManager):
                        await stack.enter_async_context(manager)
                    else:
                        stack.enter_context(manager)
                values.append(await task.function(*args, **kwargs))

        if task.is_async:
            # The submitter's thread may have a loop already, which cannot be run from inside.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(contextvars.copy_context().run, asyncio.run, run_async()).result()
        else:
            with ExitStack() as stack:
                for hook in hooks:
                    stack.enter_context(hook(context))
                values.append(task.function(*args, **kwargs))
        if not values:
            raise RuntimeError("the task raised an exception, and an around_task hook swallowed it")
        return task._encode_result(values[0])


def _now() -> str:
    return datetime.now(timezone.utc).isoformat()
