"""Dramatiq: `work` runs its worker, and `submit N` prints the seconds that N no-ops took."""

import os
import sys
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from stopwatch import report, time_tasks

QUEUE = os.environ["HOSTQ_NAMESPACE"] + "-dramatiq"

dramatiq.set_broker(RabbitmqBroker(url=os.environ["HOSTQ_URL"], confirm_delivery=True))
nothing = dramatiq.actor(report, actor_name="nothing", queue_name=QUEUE)

if __name__ == "__main__":
    if sys.argv[1] == "work":
        os.environ["dramatiq_queue_prefetch"] = "256"
        folder = str(Path(__file__).parent)
        options = ["--path", folder, "--processes", "2", "--threads", "8"]
        os.execvp("dramatiq", ["dramatiq", "dramatiq_peer", *options])
    print(time_tasks(nothing.send, int(sys.argv[2])))
