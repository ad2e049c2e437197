"""Actors: handles, names, restarts, exits, threads, asyncio and concurrency groups."""

import asyncio
import atexit
import os
import threading
import time

import pytest
from helpers import has_exited, wait_until

import tenure
from tenure import exceptions

pytestmark = pytest.mark.usefixtures("cluster")


@tenure.remote
class Counter:
    STEP = 1

    def __init__(self, count=0):
        self.count = count
        self.get_pid = "an attribute does not hide a method"

    def add(self, amount=1):
        self.count += amount * Counter.STEP
        return self.count

    def get_pid(self):
        return os.getpid()

    @tenure.method(num_returns=2)
    def split(self):
        return self.count, -self.count

    @staticmethod
    def double(number):
        return 2 * number

    def exit(self):
        tenure.actor.exit_actor()


def test_calls_run_in_order_on_one_instance():
    counter = Counter.remote(tenure.put(10))
    assert tenure.get([counter.add.remote(i) for i in range(4)]) == [10, 11, 13, 16]
    assert tenure.get(counter.split.remote()) == [16, -16]
    assert tenure.get(counter.split.options(num_returns=1).remote()) == (16, -16)
    assert tenure.get(counter.double.remote(4)) == 8
    assert tenure.get(counter.__ray_ready__.remote()) is True
    assert tenure.get(counter.__ray_call__.remote(lambda self, x: self.count + x, x=1)) == 17


def test_misuse_is_rejected_at_the_call():
    counter = Counter.remote()
    with pytest.raises(TypeError, match="Counter.remote"):
        Counter()
    with pytest.raises(TypeError, match="too many"):
        Counter.remote(1, 2)
    with pytest.raises(TypeError, match="Counter.add"):
        counter.add.remote(step=1)
    with pytest.raises(AttributeError, match="no method 'subtract'"):
        counter.subtract.remote()
    with pytest.raises(ValueError, match="max_retries"):
        Counter.options(max_retries=1)
    with pytest.raises(TypeError, match="Cannot derive"):

        class Derived(Counter):
            pass


def test_handle_in_a_value_keeps_the_actor_until_it_is_dropped():
    counter = Counter.remote()
    pid = tenure.get(counter.get_pid.remote())
    holder = tenure.put({"counter": counter})
    assert tenure.get(holder)["counter"] == counter
    del counter
    add = tenure.remote(lambda value: tenure.get(value["counter"].add.remote()))
    assert tenure.get(add.remote(holder)) == 1
    del holder
    wait_until(lambda: has_exited(pid))


def test_constructor_error_is_the_cause():
    @tenure.remote
    class Broken:
        def __init__(self):
            raise KeyError("setting")

    with pytest.raises(exceptions.ActorDiedError, match="KeyError: 'setting'") as caught:
        tenure.get(Broken.remote().__ray_ready__.remote())
    assert caught.value.actor_init_failed
    assert isinstance(caught.value.cause, KeyError)


def test_names_are_scoped_by_namespace():
    first = Counter.options(name="counter").remote(1)
    second = Counter.options(name="counter", namespace="other").remote(2)
    assert tenure.get_actor("counter") == first
    assert tenure.get_actor("counter", namespace="other") == second
    assert tenure.get(tenure.get_actor("counter").split.remote()) == [1, -1]
    assert Counter.options(name="counter", get_if_exists=True).remote(9) == first
    with pytest.raises(ValueError, match="already exists"):
        Counter.options(name="counter").remote()
    with pytest.raises(ValueError, match="No live actor is named 'absent'"):
        tenure.get_actor("absent")


def test_restart_reloads_a_class_that_the_creator_has_dropped():
    def create_actor():
        captured = tenure.put("captured")

        @tenure.remote(max_restarts=1, max_task_retries=1)
        class Reader:
            def read_after_restart(self):
                if not tenure.get_runtime_context().was_current_actor_reconstructed:
                    os._exit(1)
                return tenure.get(captured)

        return Reader.remote()

    reader = create_actor()
    assert tenure.get(reader.read_after_restart.remote()) == "captured"
    tenure.kill(reader)
    with pytest.raises(exceptions.ActorDiedError):
        tenure.get(reader.__ray_ready__.remote())


def test_kill_with_restart_spends_one_before_the_actor_has_started():
    counter = Counter.options(max_restarts=1).remote()
    tenure.kill(counter, no_restart=False)
    assert tenure.get(counter.add.remote()) == 1
    tenure.kill(counter, no_restart=False)
    with pytest.raises(exceptions.ActorDiedError):
        tenure.get(counter.add.remote())


def test_exit_actor_fails_the_call_and_later_ones():
    counter = Counter.options(max_restarts=1).remote()
    exit_ref, later_ref = counter.exit.remote(), counter.add.remote()
    with pytest.raises(exceptions.ActorDiedError, match=r"exit_actor\(\)"):
        tenure.get(exit_ref)
    with pytest.raises(exceptions.ActorDiedError):
        tenure.get(later_ref)
    with pytest.raises(TypeError, match="outside an actor"):
        tenure.actor.exit_actor()


@pytest.mark.parametrize("terminates", [False, True])
def test_graceful_exit_runs_the_hooks(tmp_path, terminates):
    @tenure.remote
    class Recorder:
        def __init__(self):
            atexit.register((tmp_path / "atexit").touch)

        def __ray_shutdown__(self):
            (tmp_path / "shutdown").touch()

        def __del__(self):
            (tmp_path / "del").touch()

    recorder = Recorder.remote()
    tenure.get(recorder.__ray_ready__.remote())
    if terminates:
        recorder.__ray_terminate__.remote()
    else:
        del recorder
    wait_until(lambda: sorted(os.listdir(tmp_path)) == ["atexit", "del", "shutdown"])


def test_threaded_actor_overlaps_calls():
    @tenure.remote(max_concurrency=3)
    class Rendezvous:
        def __init__(self):
            self.barrier = threading.Barrier(3)

        def arrive(self):
            return self.barrier.wait()

    rendezvous = Rendezvous.remote()
    assert sorted(tenure.get([rendezvous.arrive.remote() for _ in range(3)])) == [0, 1, 2]


@tenure.remote
class AsyncWaiter:
    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.event = asyncio.Event()
        self.waiter_count = 0

    async def wait(self):
        self.waiter_count += 1
        try:
            await self.event.wait()
        finally:
            self.waiter_count -= 1
        return tenure.get_runtime_context().get_task_id()

    def release(self):
        self.event.set()

    def count_waiters(self):
        assert asyncio.get_running_loop() is self.loop
        return self.waiter_count

    async def call_self(self):
        return await tenure.get_runtime_context().current_actor.count_waiters.remote()

    async def fail(self):
        await asyncio.sleep(0)
        raise KeyError("async")


def test_async_calls_interleave_and_keep_their_contexts():
    waiter = AsyncWaiter.remote()
    refs = [waiter.wait.remote() for _ in range(200)]
    wait_until(lambda: tenure.get(waiter.call_self.remote()) == 200)
    waiter.release.remote()
    assert tenure.get(refs) == [ref.hex() for ref in refs]
    with pytest.raises(KeyError, match="in fail"):
        tenure.get(waiter.fail.remote())


def test_cancel_reaches_only_its_asyncio_task():
    waiter = AsyncWaiter.remote()
    cancelled, other = waiter.wait.remote(), waiter.wait.remote()
    wait_until(lambda: tenure.get(waiter.count_waiters.remote()) == 2)
    tenure.cancel(cancelled)
    with pytest.raises(exceptions.TaskCancelledError):
        tenure.get(cancelled)
    wait_until(lambda: tenure.get(waiter.count_waiters.remote()) == 1)
    waiter.release.remote()
    assert tenure.get(other) == other.hex()


def test_cancelled_method_can_poll_and_loses_its_result(tmp_path):
    def poll_for_cancellation(_):
        (tmp_path / "started").touch()
        while not tenure.get_runtime_context().is_canceled():
            time.sleep(0.01)

    counter = Counter.remote()
    ref = counter.__ray_call__.remote(poll_for_cancellation)
    wait_until((tmp_path / "started").exists)
    tenure.cancel(ref)
    with pytest.raises(exceptions.TaskCancelledError):
        tenure.get(ref)
    assert tenure.get(counter.add.remote()) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_full_concurrency_group_delays_no_other(is_async):
    class Server:
        def __init__(self):
            self.event = threading.Event()

        @tenure.method(concurrency_group="slow")
        def block(self):
            return self.event.wait()

        def release(self):
            self.event.set()

    class AsyncServer(Server):
        async def make_async(self):
            pass

    server_class = tenure.remote(concurrency_groups={"slow": 1})(
        AsyncServer if is_async else Server
    )
    server = server_class.remote()
    blocked = [server.block.remote() for _ in range(3)]
    server.release.remote()
    assert tenure.get(blocked) == [True] * 3
    with pytest.raises(ValueError, match="'fast'"):
        server.release.options(concurrency_group="fast").remote()


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {}), ({"memory": 1000}, {"memory": 1000}), ({"num_gpus": 0}, {"CPU": 1})],
)
def test_actor_holds_a_cpu_only_if_it_requests_a_resource(options, expected):
    counter = Counter.options(**options).remote()
    query = counter.__ray_call__.remote(
        lambda _: tenure.get_runtime_context().get_assigned_resources()
    )
    assert tenure.get(query) == expected
