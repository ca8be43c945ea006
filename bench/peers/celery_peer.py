"""Celery: `work` runs its worker, and `submit N` prints the seconds that N no-ops took."""

import os
import sys

from celery import Celery
from stopwatch import report, time_tasks

app = Celery("peer", broker=os.environ["HOSTQ_URL"])
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_default_queue=os.environ["HOSTQ_NAMESPACE"] + "-celery",
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=128,
)
nothing = app.task(report, name="nothing")

if __name__ == "__main__":
    if sys.argv[1] == "work":
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        app.worker_main(["worker", "--concurrency=2", "--loglevel=ERROR", *quiet])
    else:
        print(time_tasks(nothing.delay, int(sys.argv[2])))
