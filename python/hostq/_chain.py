"""Calls that wait for each other on the server."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._call import Call
from ._rpc.waiting import Steps
from ._task import Step

if TYPE_CHECKING:
    from ._app import App

Stage = Step[Any] | Sequence[Step[Any]]
_LONG_AGO = "1970-01-01T00:00:00Z"


def submit_chain(app: App, stages: Sequence[Stage]) -> Steps[Any]:
    """Gives the call of the last stage, or its list of calls."""
    lists = [[stage] if isinstance(stage, Step) else stage for stage in stages]
    are_steps = all(
        isinstance(it, Sequence) and all(isinstance(s, Step) for s in it) for it in lists
    )
    if not lists or not are_steps:
        raise TypeError("each stage of a chain is task.step(...), or a list of those")
    calls: list[Call[Any]] = []
    # A stage with no steps, as from an empty list of files, leaves the next to wait for the one before.
    for steps in filter(None, lists):
        parents, calls = [call.id for call in calls], []
        for step in steps:
            # The first stage goes through the server too, so that without one nothing starts.
            spec = {"start_at": _LONG_AGO, **step._spec}
            spec["after"] = [*parents, *spec.get("after", [])]
            job = (yield from app._client.ask("submit", spec=spec))["id"]
            calls.append(Call(app, f"{job}/0", step._task))
    if isinstance(stages[-1], Step):
        return calls[0]
    return calls if stages[-1] else []
