"""What the sandbox's server drives: chains, schedules, and rollouts."""

from datetime import datetime, timedelta, timezone

import pytest
from support import eventually, run_python

import hostq
from hostq.testing import in_place

LEAP_DAY = "0 0 29 2 *"


def test_a_chain_fans_out_and_joins_after_its_caller_has_gone(service, app):
    last = run_python("""
        from service import add, app, total
        first = add.options(start_after=1).step(1, 2)
        print(app.chain(first, [total.step(10), total.step(20)], [], total.step()).id)
    """)
    assert app.call(last.strip()).result() == 13 + 23


def test_a_failed_stage_skips_the_rest_and_a_call_can_wait_for_the_failure(service):
    failing = service.divide.submit(1, 0)
    after = service.add.options(after=failing).step(1, 1)
    for call in service.app.chain(after, [service.total.step(), service.total.step()]):
        with pytest.raises(hostq.TaskFailed, match="skipped"):
            call.result()
    assert service.add.options(after_failure=[failing]).run(2, 2) == 4
    with pytest.raises(TypeError, match="each stage"):
        service.app.chain(service.add)


def test_a_chain_runs_in_place_too(service):
    with in_place(service.app):
        steps = [service.add.step(1, 2), service.add.step(3, 4)]
        assert service.app.chain(steps, service.total.step()).result() == 10


def test_a_unique_call_is_shared_until_it_has_ended(service):
    tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
    first = service.add.options(unique="sum", start_at=tomorrow).submit(1, 2)
    assert service.add.options(unique="sum").submit(3, 4).id == first.id
    with pytest.raises(TypeError, match="unique"):
        service.add.options(unique="sum").map([(1, 2)])
    first.cancel()
    with pytest.raises(hostq.TaskFailed):
        first.result()
    assert service.add.options(unique="sum").run(3, 4) == 7


def test_a_schedule_is_declared_beside_its_task(service, app):
    @app.schedule(LEAP_DAY, tz="Europe/Berlin", args=[2], kwargs={"b": 3})
    @app.task(pool="service")
    def add(a: int, b: int) -> int: ...

    for _ in range(2):
        [added] = app.add_declared_schedules()
    assert (added.name, added.next[0].hour) == ("add", 23)
    assert app.run_schedule("add").wait().tasks[0].result == 5
    app.pause_schedule("add")
    [listed] = app.schedules()
    assert listed.paused and listed.runs[0].due_at < datetime.now(timezone.utc)
    app.remove_schedule("add")
    with pytest.raises(hostq.Error, match="never comes"):
        app.add_schedule("never", "0 0 30 2 *", "all", ["true"])
    assert app.schedules() == []


def test_a_detached_rollout_waits_for_its_approval(service, app):
    job = app.run("pool:service", ["true"], each=["a", "b"], serial=1, approval=True, detach=True)
    eventually(lambda: job.status().tasks[1].reason == "it waits for an approval")
    job.pause()
    job.approve()
    job.hand_over()
    done = job.wait()
    assert done.succeeded and done.approved_by and done.approved_at
