"""The tasks that the client's tests call."""

import asyncio
import logging
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import hostq

app = hostq.App()
task = app.task(pool="service")


@dataclass
class Invoice:
    id: UUID
    due: datetime
    amounts: list[Decimal]


@task
def add(a: int, b: int) -> int:
    return a + b


@task
def add_elsewhere(a: int, b: int) -> int:
    return add.run(a, b)


@task
async def shout(text: str) -> str:
    await asyncio.sleep(0)
    return text.upper()


@task
def doubled(invoice: Invoice) -> Invoice:
    return Invoice(invoice.id, invoice.due, [2 * amount for amount in invoice.amounts])


@task
def divide(a: int, b: int) -> float:
    return a / b


@task
def refuse() -> None:
    raise hostq.Permanent("out of stock")


@task
def read(path: Path) -> str:
    return path.read_text()


@task
def describe() -> dict[str, str | None]:
    context = hostq.current()
    return {"id": context.id, "traceparent": context.traceparent, **context.env}


@task
def gated(gate: Path) -> str:
    """Runs until the file exists."""
    print("at the gate", flush=True)
    hostq.current().progress(1, 2, "at the gate")
    while not gate.exists() and not hostq.current().cancelled:
        time.sleep(0.01)
    print("through")
    return "through"


@task
def chatter(lines: int) -> None:
    sys.stdout.write("".join(f"{number:>99}\n" for number in range(lines)))


@task
def log_and_fail() -> None:
    try:
        {}["handled"]
    except KeyError:
        logging.getLogger("service").exception("went on")
    try:
        int("first")
    except ValueError as error:
        raise OSError("second") from error


@task
def id_in_a_thread() -> str:
    with ThreadPoolExecutor() as threads:
        return threads.submit(hostq.current).result().id


@task
def total(start: int = 0) -> int:
    return start + sum(parent.result for parent in hostq.current().parents)
