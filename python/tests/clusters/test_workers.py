"""How workers start: the fork server, their environment, and their interpreter."""

import os
import random
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from helpers import has_exited, run_python, wait_until, write_files

import tenure

pytestmark = pytest.mark.usefixtures("shutdown_only")


def create_probe(**options):
    @tenure.remote
    class Probe:
        def call(self, function):
            return function()

    return Probe.options(**options).remote()


def call_in_new_worker(function, **options):
    return tenure.get(create_probe(**options).call.remote(function))


def call_in_two_workers(function):
    probes = [create_probe(), create_probe()]
    return tenure.get([probe.call.remote(function) for probe in probes])


def find_fork_server():
    [raylet] = psutil.Process().children()
    # A forked worker has the server's initial environment, and a pipe as its output.
    [server] = [
        child
        for child in raylet.children()
        if "TENURE_FORK_SERVER_FD" in child.environ()
        and os.readlink(f"/proc/{child.pid}/fd/1") == os.devnull
    ]
    return server


def test_workers_are_forks_whose_parent_is_the_raylet():
    tenure.init(num_cpus=1)
    [raylet] = psutil.Process().children()
    # Separate interpreters would have different hash seeds.
    first, second = call_in_two_workers(
        lambda: (hash("text"), os.getppid(), os.getpgrp() == os.getpid())
    )
    assert first == second
    assert first[1:] == (raylet.pid, True)


def test_forks_draw_different_random_numbers(monkeypatch):
    monkeypatch.setenv("TENURE_PRELOAD_MODULES", "random,numpy.random")
    tenure.init(num_cpus=1)
    first, second = call_in_two_workers(lambda: (hash("text"), random.random(), np.random.rand()))
    assert first[0] == second[0]
    assert first[1] != second[1]
    assert first[2] != second[2]


def test_workers_are_spawned_if_a_preloaded_module_starts_a_thread(tmp_path, monkeypatch):
    source = "import threading\nthreading.Thread(target=threading.Event().wait).start()"
    write_files(tmp_path, {"threaded.py": source})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TENURE_PRELOAD_MODULES", "threaded")
    tenure.init(num_cpus=1)
    assert call_in_two_workers(lambda: "threaded" in sys.modules) == [False, False]


@pytest.mark.parametrize("is_request_pending", [False, True])
def test_workers_survive_the_fork_server(is_request_pending):
    tenure.init(num_cpus=1)
    first_probe = create_probe()
    first_pid = tenure.get(first_probe.call.remote(os.getpid))
    server = find_fork_server()
    if is_request_pending:
        server.suspend()
        pid_ref = create_probe().call.remote(os.getpid)
        assert not tenure.wait([pid_ref], timeout=0.2)[0]
        server.kill()
        assert tenure.get(pid_ref) != first_pid
    else:
        server.kill()
    assert call_in_new_worker(os.getpid) != first_pid
    assert tenure.get(first_probe.call.remote(os.getpid)) == first_pid


def test_death_of_a_fork_is_reported_and_kills_its_descendants():
    tenure.init(num_cpus=1)
    probe = create_probe()
    child_pid = tenure.get(
        probe.call.remote(lambda: subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    )
    with pytest.raises(tenure.exceptions.RayActorError, match="SIGKILL"):
        tenure.get(probe.call.remote(lambda: signal.raise_signal(signal.SIGKILL)))
    wait_until(lambda: has_exited(child_pid))


def test_each_worker_has_its_own_gpus_and_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tenure.init(num_cpus=4, num_gpus=2)
    probes = [create_probe(num_gpus=1, num_cpus=cpu_count) for cpu_count in (1, 3)]
    first, second = tenure.get([probe.call.remote(lambda: dict(os.environ)) for probe in probes])
    assert {first["CUDA_VISIBLE_DEVICES"], second["CUDA_VISIBLE_DEVICES"]} == {"0", "1"}
    assert (first["OMP_NUM_THREADS"], second["OMP_NUM_THREADS"]) == ("1", "3")


def test_fork_server_ends_with_its_job(node_cluster):
    raylet = psutil.Process(node_cluster.add_node().raylet_pid)
    initial_children = raylet.children()
    with tenure.init(node_cluster.address):
        assert call_in_new_worker(os.getppid) == raylet.pid
    wait_until(lambda: raylet.children() == initial_children)


def test_script_directory_and_current_directory_are_importable(tmp_path):
    script = """
        import tenure

        @tenure.remote
        def import_both():
            import beside_script, in_current_directory
            return beside_script.VALUE + in_current_directory.VALUE

        print(tenure.get(import_both.remote()))
        """
    write_files(
        tmp_path,
        {
            "app/main.py": script,
            "app/beside_script.py": "VALUE = 1",
            "in_current_directory.py": "VALUE = 2",
        },
    )
    assert run_python("app/main.py", cwd=tmp_path).stdout == "3\n"


def test_other_python_version_is_named_with_the_node(tmp_path):
    write_files(tmp_path, {"sitecustomize.py": "import sys; sys.version_info = (3, 99, 0)"})
    context = tenure.init(num_cpus=1, runtime_env={"env_vars": {"PYTHONPATH": str(tmp_path)}})
    with pytest.raises(tenure.exceptions.RayError, match="is Python 3.99") as error:
        tenure.get(tenure.remote(lambda: 0).remote())
    assert context["node_id"] in str(error.value)


def test_missing_module_is_named_with_the_node(tmp_path, monkeypatch):
    context = tenure.init(num_cpus=1)
    write_files(tmp_path, {"driver_only.py": "VALUE = 1"})
    monkeypatch.syspath_prepend(tmp_path)
    import driver_only

    with pytest.raises(tenure.exceptions.RayError, match="driver_only") as error:
        tenure.get(tenure.remote(lambda: driver_only.VALUE).remote())
    assert context["node_id"] in str(error.value)


def test_missing_interpreter_is_named(monkeypatch):
    monkeypatch.delenv("TENURE_PYTHON", raising=False)
    with pytest.raises(ValueError, match="/missing/python.*TENURE_PYTHON"):
        tenure.init(num_cpus=1, runtime_env={"py_executable": "/missing/python"})


def test_node_without_the_drivers_interpreter_uses_its_own(node_cluster, monkeypatch):
    node_cluster.add_node()
    monkeypatch.setenv("TENURE_PYTHON", "/missing/node/python")
    far_node = node_cluster.add_node(resources={"far": 1})
    tenure.init(node_cluster.address, runtime_env={"py_executable": "/missing/python"})
    assert call_in_new_worker(lambda: sys.executable, num_cpus=0) == sys.executable
    with pytest.raises(tenure.exceptions.RayError, match=f"{far_node.node_id}.*/missing/node"):
        call_in_new_worker(os.getpid, resources={"far": 1})
