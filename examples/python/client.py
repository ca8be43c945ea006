#!/usr/bin/env python3
"""Use a hostq fleet with pika and cryptography, and no hostq code. See docs/protocol.md.

client.py run HOST TEXT       run shell text on a host, and print its result
client.py submit POOL DATA    give a pool a ping, print the job's ID, and leave
client.py fetch JOB           ask a collector for that result, until there is one

It reads HOSTQ_URL, HOSTQ_KEY and HOSTQ_NAMESPACE.
"""

import base64
import json
import os
import secrets
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pika
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import UnroutableError

Json = dict[str, Any]

NAMESPACE = os.environ.get("HOSTQ_NAMESPACE", "hostq")
PATIENCE_SECONDS = 60
FINAL = {"succeeded", "failed", "timed_out", "cancelled", "lost", "expired", "rejected"}


def new_job_id() -> str:
    """A UUIDv7, whose time tells readers where in the history to look."""
    time_and_version = (time.time_ns() // 1_000_000) << 80 | 7 << 76
    return str(uuid.UUID(int=time_and_version | 2 << 62 | secrets.randbits(62)))


def seal(body: bytes) -> Json:
    """The two headers that sign exactly this body."""
    key_file = Path(os.environ["HOSTQ_KEY"]).read_bytes()
    key = serialization.load_ssh_private_key(key_file, password=None)
    if not isinstance(key, Ed25519PrivateKey):
        sys.exit("HOSTQ_KEY is not an Ed25519 key")
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    signature = base64.b64encode(key.sign(b"hostq-v1\0" + body))
    return {"x-hostq-key": public.decode(), "x-hostq-signature": signature.decode()}


def send_order(channel: BlockingChannel, job: str, target: str, action: Json) -> None:
    order = {
        "v": 1,
        "kind": "order",
        "namespace": NAMESPACE,
        "target": target,
        "job": job,
        "deadline": (datetime.now(UTC) + timedelta(hours=1)).isoformat(),
        "work": {"action": action},
        "tasks": [{"task": 0}],
    }
    body = json.dumps(order).encode()
    properties = pika.BasicProperties(delivery_mode=2, headers=seal(body))
    channel.basic_publish(
        f"{NAMESPACE}.tasks", target, body, properties, mandatory=True
    )


def listen(channel: BlockingChannel, exchange: str, key: str) -> Iterator[Json]:
    """Binds a queue at once, and yields what it gets until it falls silent."""
    queue = f"{NAMESPACE}.reply.{uuid.uuid4().hex}"
    channel.queue_declare(queue, exclusive=True)
    channel.queue_bind(queue, f"{NAMESPACE}.{exchange}", key)
    inbox = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE_SECONDS)
    return (json.loads(body or sys.exit("no answer in time")) for _, _, body in inbox)


def result_in(message: Json) -> Json | None:
    events: list[Json] = message["events"] if message["kind"] == "events" else []
    results = (e for e in events if e["state"] in FINAL and "retry_at" not in e)
    return next(results, None)


def run(channel: BlockingChannel, host: str, text: str) -> Json:
    job = new_job_id()
    # Before the order, since an exchange keeps nothing.
    news = listen(channel, "results", f"{job}.#")
    send_order(channel, job, f"host.{host.lower()}", {"shell": text})
    return next(filter(None, map(result_in, news)))


def submit(channel: BlockingChannel, pool: str, data: str) -> str:
    job = new_job_id()
    ping = {"module": {"name": "ping", "args": {"data": data}}}
    send_order(channel, job, f"pool.{pool.lower()}", ping)
    return job


def fetch(channel: BlockingChannel, job: str) -> Json:
    reply, page = str(uuid.uuid4()), None
    answers = listen(channel, "replies", f"reply.{reply}")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        lookup = {"v": 1, "kind": "lookup", "job": job, "reply": reply, "page": page}
        body = json.dumps(lookup).encode()
        channel.basic_publish(f"{NAMESPACE}.replies", "lookup", body, mandatory=True)
        found = next(answer for answer in answers if answer.get("page") == page)
        for message in found["messages"]:
            if result := result_in(json.loads(message["body"])):
                return result
        if not (page := found.get("next")):
            time.sleep(0.2)
    sys.exit(f"the collector has no result of {job}")


def main() -> None:
    # Newer pikas deprecate this adapter, but it is the one that every pika 1.x has.
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    url = os.environ.get("HOSTQ_URL", "amqp://127.0.0.1:5672")
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        try:
            match sys.argv[1:]:
                case ["run", host, text]:
                    print(json.dumps(run(channel, host, text)))
                case ["submit", pool, data]:
                    print(submit(channel, pool, data))
                case ["fetch", job]:
                    print(json.dumps(fetch(channel, job)))
                case _:
                    sys.exit(__doc__)
        except UnroutableError:
            sys.exit("nobody takes that: no such host or pool, or no collector")


if __name__ == "__main__":
    main()
