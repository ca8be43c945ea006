"""The options of tasks, jobs and lists, and their JSON forms."""

from __future__ import annotations

import base64
import difflib
import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any, Protocol, TypedDict
from uuid import UUID

from ._rows import State

# Seconds, or text such as "1h30m".
Duration = float | timedelta | str


class HasId(Protocol):
    @property
    def id(self) -> str: ...


# Calls, jobs or their IDs.
Parents = HasId | str | Iterable[HasId | str]


class _CommonOptions(TypedDict, total=False):
    retries: int
    retry_delay: Duration | None
    timeout: Duration | None
    start_after: Duration | None
    start_within: Duration | None
    priority: int
    lock: str | None
    tags: Mapping[str, str]
    env: Mapping[str, str]
    secret_env: Mapping[str, str]
    skip_offline: bool
    even_if_drained: bool


class TaskOptions(_CommonOptions, total=False):
    pool: str
    host: str


class _OneJobOptions(TypedDict, total=False):
    id: str | UUID | None
    name: str | None
    traceparent: str | None
    start_at: datetime | str | None
    unique: str | None
    after: Parents
    after_failure: Parents
    after_any: Parents


class CallOptions(TaskOptions, _OneJobOptions, total=False):
    pass


class RunOptions(_CommonOptions, _OneJobOptions, total=False):
    shell: str
    script: str | bytes
    module: str
    args: Any
    each: Iterable[str]
    each_args: Iterable[Any]
    executable: str
    cwd: str | os.PathLike[str]
    user: str
    stdin: str | bytes
    serial: int | str | Sequence[int | str]
    max_failures: int | str
    approval: bool
    until: str
    until_tries: int
    until_every: Duration
    reboot: bool
    reboot_if: str


class Filters(TypedDict, total=False):
    states: Collection[State]
    host: str | None
    pool: str | None
    module: str | None
    name: str | None
    tags: Mapping[str, str]
    since: datetime | timedelta | None
    until: datetime | timedelta | None
    limit: int | None


_DURATIONS = ("retry_delay", "timeout", "start_after", "start_within", "until_every", "catch_up")
_PARENTS = ("after", "after_failure", "after_any")
_LISTS = ("command", "each", "each_args", "states")
_FROM_CELERY = {
    "queue": "pool",
    "countdown": "start_after",
    "eta": "start_at",
    "expires": "start_within",
    "task_id": "id",
    "time_limit": "timeout",
    "soft_time_limit": "timeout",
}


def check_names(options: Mapping[str, Any], known: Any) -> None:
    for name in options.keys() - known.__optional_keys__:
        nearest = difflib.get_close_matches(
            _FROM_CELERY.get(name, name), known.__optional_keys__, n=1
        )
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise TypeError(f"there is no option {name!r}{hint}")


def fields_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the protocol has them. hostq itself judges their values."""
    return {name: _field(name, value) for name, value in options.items() if value is not None}


def _field(name: str, value: Any) -> Any:
    if name in _DURATIONS:
        return value if isinstance(value, str) else f"{_seconds(name, value):f}"
    if name in _LISTS:
        if isinstance(value, (str, bytes)):
            raise TypeError(f"{name} must be a list, not the {type(value).__name__} {value!r}")
        return [os.fspath(it) if isinstance(it, os.PathLike) else it for it in value]
    if name in _PARENTS:
        parents = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return [str(getattr(parent, "id", parent)) for parent in parents]
    if name == "start_at":
        is_text = isinstance(value, str)
        moment = datetime.fromisoformat(value.replace("Z", "+00:00")) if is_text else value
        return moment.astimezone(timezone.utc).isoformat()
    if name in ("since", "until") and isinstance(value, (datetime, timedelta)):
        moment = datetime.now(timezone.utc) - value if isinstance(value, timedelta) else value
        return moment.astimezone(timezone.utc).isoformat()
    if name in ("script", "stdin") and isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, (UUID, os.PathLike)):
        return str(value)
    return dict(value) if isinstance(value, Mapping) else value


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be seconds or a timedelta, not {value!r}")
    return value


def time_limit(timeout: float | timedelta | None) -> float | None:
    """The seconds of a wait. What is left of a deadline may be negative, and then means none left."""
    if timeout is None:
        return None
    return max(0.0, min(_seconds("timeout", timeout), threading.TIMEOUT_MAX, 99 * 365 * 86400.0))


def time_limit_text(timeout: float | timedelta | None) -> str | None:
    return None if timeout is None else f"{time_limit(timeout):f}"
