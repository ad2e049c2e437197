"""init, shutdown, and the choice of a cluster."""

import os
import signal

import psutil
import pytest
from helpers import has_exited, run_script, wait_until

import tenure
from tenure.job_config import JobConfig

pytestmark = pytest.mark.usefixtures("shutdown_only")


def list_descendant_pids():
    return [child.pid for child in psutil.Process().children(recursive=True)]


def test_first_call_starts_a_cluster():
    assert not tenure.is_initialized()
    assert tenure.get(tenure.put(1)) == 1
    assert tenure.is_initialized()


def test_second_init_raises_unless_ignored():
    context = tenure.init(num_cpus=1)
    with pytest.raises(RuntimeError, match="twice"):
        tenure.init()
    assert tenure.init(ignore_reinit_error=True) is context


def test_shutdown_stops_every_process_and_allows_another_init():
    get_pid = tenure.remote(lambda: os.getpid())
    for _ in range(2):
        with tenure.init(num_cpus=1):
            assert tenure.get(get_pid.remote()) in list_descendant_pids()
            pids = list_descendant_pids()
        assert not tenure.is_initialized()
        assert all(map(has_exited, pids))


def test_killed_driver_leaves_no_process():
    output = run_script(
        """
        import os, psutil, tenure
        tenure.get(tenure.remote(lambda: 0).remote())
        print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
        os.kill(os.getpid(), 9)
        """,
        expected_status=-signal.SIGKILL,
    ).stdout
    pids = [int(pid) for pid in output.split()]
    assert len(pids) >= 3
    wait_until(lambda: all(map(has_exited, pids)))


def test_arguments_size_the_node():
    tenure.init(num_cpus=0, num_gpus=2, resources={"disk": 1.5}, include_dashboard=False)
    resources = tenure.cluster_resources()
    assert (resources.get("CPU", 0), resources["GPU"], resources["disk"]) == (0, 2, 1.5)


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"num_cpu": 1}, TypeError, "num_cpu"),
        ({"num_cpus": "two"}, TypeError, "num_cpus"),
        ({"num_cpus": -1}, ValueError, "num_cpus"),
        ({"resources": {"CPU": 1}}, ValueError, "num_cpus"),
        ({"namespace": ""}, ValueError, "namespace"),
        ({"local_mode": True}, ValueError, "local_mode"),
        ({"address": "ray://127.0.0.1:10001"}, ValueError, "ray://"),
        ({"address": "auto"}, ConnectionError, "tenure start"),
        ({"address": "auto", "num_cpus": 1}, ValueError, "existing cluster"),
    ],
)
def test_invalid_argument_is_named(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        tenure.init(**arguments)
    assert not tenure.is_initialized()
    assert not list_descendant_pids()


def test_started_cluster_is_joined_by_default(node_cluster):
    head = node_cluster.add_node()
    for arguments, joins in [({}, True), ({"address": "local"}, False), ({"num_cpus": 1}, False)]:
        with tenure.init(**arguments) as context:
            assert (context["address"] == head.address) == joins


def test_job_config_sets_the_lifetime_and_the_import_path(tmp_path):
    (tmp_path / "searched_module.py").write_text("VALUE = 7")
    config = JobConfig(default_actor_lifetime="detached", code_search_path=[str(tmp_path)])
    tenure.init(num_cpus=1, job_config=config)

    @tenure.remote
    class Reader:
        def read(self):
            return __import__("searched_module").VALUE

    tenure.get(tenure.remote(lambda: Reader.options(name="reader").remote() and None).remote())
    assert tenure.get(tenure.get_actor("reader").read.remote()) == 7


def test_actors_fill_bundles_without_gpus_first():
    tenure.init(num_cpus=2, num_gpus=1)
    group = tenure.util.placement_group([{"CPU": 1, "GPU": 1}, {"CPU": 1}])
    strategy = tenure.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    worker_class = tenure.remote(num_cpus=1, scheduling_strategy=strategy)(type("Worker", (), {}))
    workers = []
    for gpu_count in (0, 1):
        workers.append(worker_class.options(num_gpus=gpu_count).remote())
        assert tenure.get(workers[-1].__ray_ready__.remote())


def test_second_driver_joins_a_private_cluster():
    context = tenure.init(num_cpus=2, job_config=JobConfig(ray_namespace="shared"))

    @tenure.remote
    class Service:
        def get_message(self):
            return "hello"

    service = Service.options(name="service").remote()
    tenure.get(service.get_message.remote())
    for address in (context["address"], "auto"):
        result = run_script(
            f"""
            import tenure
            tenure.init({address!r}, namespace="shared")
            print(tenure.get(tenure.get_actor("service").get_message.remote()))
            print(tenure.get(tenure.remote(lambda: 42).remote()))
            """
        )
        assert result.stdout == "hello\n42\n"
