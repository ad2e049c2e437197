"""Remote functions: arguments, results, errors, retries, cancellation and definitions."""

import errno
import gc
import os
import pickle
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from helpers import wait_until

import tenure
from tenure import exceptions

pytestmark = pytest.mark.usefixtures("cluster")

MIB = 1 << 20


@tenure.remote
def collect_arguments(*args, **kwargs):
    return args, kwargs


@tenure.remote
def raise_error(make_error):
    raise make_error()


@tenure.remote
def fibonacci(n):
    return n if n < 2 else sum(tenure.get([fibonacci.remote(n - 1), fibonacci.remote(n - 2)]))


@tenure.remote
def sleep_forever(started_path):
    started_path.touch()
    time.sleep(3600)


def test_top_level_refs_are_resolved():
    ref = tenure.put(1)
    result = collect_arguments.remote(ref, [ref], self=ref, other=2)
    assert tenure.get(result) == ((1, [ref]), {"self": 1, "other": 2})


def test_wrong_arguments_are_rejected_at_the_call():
    add = tenure.remote(lambda a, b=1, *, c=0: a + b + c)
    assert tenure.get([add.remote(1), add.remote(1, c=2), add.remote(b=2, a=3)]) == [2, 4, 5]
    for args, kwargs in [((), {}), ((1, 2, 3), {}), ((1,), {"a": 1}), ((1,), {"d": 1})]:
        with pytest.raises(TypeError, match="<lambda>"):
            add.remote(*args, **kwargs)
    with pytest.raises(TypeError, match=r"\.remote"):
        add(1)


@pytest.mark.parametrize(
    ("options", "error_class", "message"),
    [
        ({"num_cpu": 1}, ValueError, "Invalid option 'num_cpu'"),
        ({"num_cpus": "1"}, TypeError, "num_cpus"),
        ({"num_cpus": -1}, ValueError, "-1"),
        ({"resources": {"CPU": 1}}, ValueError, "num_cpus"),
        ({"max_retries": -2}, ValueError, "-2"),
        ({"num_returns": "many"}, ValueError, "many"),
        ({"retry_exceptions": [1]}, ValueError, "list of exception classes"),
        ({"scheduling_strategy": "PACK"}, ValueError, "PACK"),
        ({"label_selector": {"zone": "in("}}, ValueError, "zone"),
        ({"object_store_memory": 1}, NotImplementedError, "object_store_memory"),
    ],
)
def test_invalid_option_is_named(options, error_class, message):
    with pytest.raises(error_class, match=message):
        collect_arguments.options(**options)


def test_num_returns_selects_the_refs():
    make_range = tenure.remote(lambda count: list(range(count)))
    assert make_range.options(num_returns=0).remote(0) is None
    assert tenure.get(make_range.options(num_returns=1).remote(2)) == [0, 1]
    assert tenure.get(make_range.options(num_returns=3).remote(3)) == [0, 1, 2]
    with pytest.raises(ValueError, match="num_returns=3, but .* 2 values"):
        tenure.get(make_range.options(num_returns=3).remote(2)[0])


def test_recursive_function_runs():
    assert tenure.get(fibonacci.remote(5)) == 5


def test_error_has_both_classes_and_the_remote_frames():
    @tenure.remote
    def call_nested():
        tenure.get(raise_error.remote(lambda: FileNotFoundError(errno.ENOENT, "absent", "a.txt")))

    with pytest.raises(FileNotFoundError) as caught:
        tenure.get(collect_arguments.remote(call_nested.remote()))
    for error in [caught.value, pickle.loads(pickle.dumps(caught.value))]:
        assert isinstance(error, exceptions.RayTaskError)
        assert type(error.cause) is FileNotFoundError
        assert (error.errno, error.filename) == (errno.ENOENT, "a.txt")
        assert "in call_nested" in str(error)
        assert "raise make_error()" in str(error)


def test_exception_with_its_own_constructor_keeps_its_class():
    class RequestError(Exception):
        def __init__(self, status, url):
            super().__init__(f"{status} for {url}")
            self.status = status

    with pytest.raises(RequestError, match="404 for /a") as caught:
        tenure.get(raise_error.remote(lambda: RequestError(404, "/a")))
    assert caught.value.status == 404


def test_unpicklable_exception_and_result_are_task_errors():
    with pytest.raises(exceptions.UnserializableException, match="ValueError"):
        tenure.get(raise_error.remote(lambda: ValueError(threading.Lock())))
    with pytest.raises(TypeError, match="Could not serialize"):
        tenure.get(tenure.remote(lambda: threading.Lock()).remote())


def test_missing_module_names_the_node():
    node_id = tenure.get_runtime_context().get_node_id()
    with pytest.raises(ModuleNotFoundError, match=f"(?s)absent_module.*node {node_id}"):
        tenure.get(tenure.remote(lambda: __import__("absent_module")).remote())


def test_system_exit_is_a_crash():
    with pytest.raises(exceptions.WorkerCrashedError):
        tenure.get(tenure.remote(max_retries=0)(lambda: sys.exit(3)).remote())


@pytest.mark.parametrize(
    ("retry_exceptions", "expected_attempts"),
    [(False, 1), (True, 3), ([LookupError], 3), ([OSError], 1)],
)
def test_retry_exceptions_selects_what_is_retried(tmp_path, retry_exceptions, expected_attempts):
    @tenure.remote(max_retries=2, retry_exceptions=retry_exceptions)
    def record_and_fail():
        with open(tmp_path / "attempts", "a") as attempts:
            attempts.write("x")
        raise KeyError

    with pytest.raises(KeyError):
        tenure.get(record_and_fail.remote())
    assert len((tmp_path / "attempts").read_text()) == expected_attempts


def test_definition_outlives_its_function_for_a_retry(tmp_path):
    captured = tenure.put("captured")

    def crash_once():
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return tenure.get(captured)

    result = tenure.remote(crash_once).remote()
    captured = None
    assert tenure.get(result) == "captured"


def test_worker_loads_a_function_once():
    calls = []

    @tenure.remote(num_cpus=4)
    def count_calls():
        calls.append(None)
        return os.getpid(), len(calls)

    results = [tenure.get(count_calls.options(name=str(i)).remote()) for i in range(20)]
    assert len(set(results)) == 20


def test_dropped_function_frees_its_definition_and_its_captured_refs():
    def call_recursive_function():
        captured = tenure.put(np.ones(8 * MIB, np.uint8))

        @tenure.remote
        def measure(depth):
            return tenure.get(measure.remote(0)) if depth else len(tenure.get(captured))

        assert tenure.get(measure.remote(1)) == 8 * MIB

    call_recursive_function()
    gc.collect()
    wait_until(lambda: tenure.cluster_memory().store_bytes < MIB)


def test_distinct_lambdas_do_not_accumulate():
    class Marker:
        pass

    def track_marker(marker):
        markers = vars(sys).setdefault("live_markers", weakref.WeakSet())
        if marker is not None:
            markers.add(marker)
        return len(markers)

    object_count = tenure.cluster_memory().objects
    for _ in range(300):
        tenure.get(tenure.remote(lambda marker=Marker(): track_marker(marker)).remote())  # noqa: B008
    wait_until(lambda: tenure.cluster_memory().objects <= object_count)
    wait_until(lambda: tenure.get(tenure.remote(track_marker).remote(None)) == 0)


def test_max_calls_replaces_the_worker():
    get_pid = tenure.remote(max_calls=1)(lambda: os.getpid())
    assert len(set(tenure.get([get_pid.remote() for _ in range(3)]))) == 3


@pytest.mark.parametrize("force", [False, True])
def test_cancel_interrupts_a_task_and_its_child(tmp_path, force):
    @tenure.remote(num_cpus=0)
    def wait_for_child():
        tenure.get(sleep_forever.options(num_cpus=4).remote(tmp_path / "started"))

    ref = wait_for_child.remote()
    wait_until((tmp_path / "started").exists)
    tenure.cancel(ref, force=force)
    with pytest.raises(exceptions.TaskCancelledError):
        tenure.get(ref)
    assert tenure.get(collect_arguments.options(num_cpus=4).remote()) == ((), {})


def test_cancelled_task_can_catch_the_interrupt(tmp_path):
    @tenure.remote
    def report_interrupt():
        try:
            (tmp_path / "started").touch()
            time.sleep(3600)
        except KeyboardInterrupt:
            return tenure.get_runtime_context().is_canceled()

    ref = report_interrupt.remote()
    wait_until((tmp_path / "started").exists)
    tenure.cancel(ref)
    assert tenure.get(ref) is True


def test_timeout_stops_a_task(tmp_path):
    with pytest.raises(exceptions.TaskTimeoutError):
        tenure.get(sleep_forever.options(timeout=0.05).remote(tmp_path / "started"))


def test_runtime_context_describes_the_task():
    @tenure.remote(num_cpus=2, name="label")
    def describe_context():
        context = tenure.get_runtime_context()
        names = (context.get_task_name(), context.get_task_function_name())
        return context.get(), context.get_assigned_resources(), names

    ref = describe_context.remote()
    ids, resources, names = tenure.get(ref)
    assert ids == tenure.get_runtime_context().get() | {"task_id": tenure.TaskID(ref.binary())}
    assert resources == {"CPU": 2}
    assert names == ("label", f"{__name__}.describe_context")


def test_cluster_queries_describe_the_node():
    (node,) = tenure.nodes()
    assert node["Alive"]
    assert node["NodeID"] == tenure.get_runtime_context().get_node_id()
    assert tenure.cluster_resources() == node["Resources"]
    node_resource = {f"node:{node['NodeManagerAddress']}": 0.5}
    query = tenure.remote(num_cpus=4, resources=node_resource)(tenure.available_resources)
    available = tenure.get(query.remote())
    assert "CPU" not in available
    assert node_resource.items() <= available.items()
