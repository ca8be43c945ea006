"""What both queue peers share: telling the submitter of each task, and timing them all.

A task reports by one datagram on a local socket. That costs the peers far less than a result
backend would, so they are measured at their best.
"""

import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

CALLERS = 8
PATIENCE_SECONDS = 120

_reporter = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


def report(address: str, number: int) -> None:
    _reporter.sendto(str(number).encode(), "\0" + address)


def time_tasks(send: Callable[[str, int], object], count: int) -> float:
    """The seconds from the first submit until every one of `count` tasks has reported."""
    address = f"hostq-bench-{time.time_ns()}"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
        ThreadPoolExecutor(CALLERS) as callers,
    ):
        listener.bind("\0" + address)
        listener.settimeout(PATIENCE_SECONDS)

        def run(tasks: int) -> float:
            def call(first: int) -> None:
                for number in range(first, tasks, CALLERS):
                    send(address, number)

            started = time.perf_counter()
            sending = [callers.submit(call, first) for first in range(CALLERS)]
            finished: set[bytes] = set()
            while len(finished) < tasks:
                finished.add(listener.recv(16))
            elapsed = time.perf_counter() - started
            for caller in sending:
                caller.result()
            return elapsed

        run(CALLERS * 4)  # Opens every caller's connection.
        return run(count)
