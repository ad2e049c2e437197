"""Python and C++ jobs on one started cluster."""

import os
import subprocess

import numpy as np
import pytest

import tenure
from tenure.util.scheduling_strategies import NodeAffinitySchedulingStrategy


@pytest.fixture
def address(node_cluster):
    node_cluster.add_node(num_cpus=1)
    node_cluster.add_node(num_cpus=1)
    return node_cluster.address


def run_cpp_job(build_directory, address, command):
    return subprocess.run(
        [build_directory / "interop_program", command],
        env={**os.environ, "TENURE_ADDRESS": address},
        stdout=subprocess.PIPE,
        text=True,
        timeout=60,
        check=True,
    ).stdout.splitlines()


def test_a_function_runs_on_each_node_and_in_each_job(address, library_path):
    tenure.init(address)
    library = tenure.load_library(library_path)
    node_ids = [node["NodeID"] for node in tenure.nodes()]
    assert len(node_ids) == 2
    array = np.ones(100_000, np.float32)
    for node_id in node_ids:
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}
        assert tenure.get(library.get_node_id.options(**options).remote()) == node_id
        array = library.scale.options(**options).remote(array, 2)
    assert tenure.get(array).sum() == 400_000
    tenure.shutdown()
    tenure.init(address)
    assert tenure.get(library.add.remote(1, 2)) == 3


def test_python_looks_up_what_cpp_published(address, build_directory):
    run_cpp_job(build_directory, address, "publish")
    tenure.init(address)
    weights = tenure.get(tenure.lookup("weights"))
    np.testing.assert_array_equal(weights, np.arange(1_000_000, dtype=np.float32), strict=True)
    assert tenure.get(tenure.lookup("weights")).ctypes.data == weights.ctypes.data
    assert tenure.get(tenure.get(tenure.lookup("shards"))["first"]) == [1, 2]
    with pytest.raises(TypeError, match="Point has no Python equivalent"):
        tenure.lookup("point")
    tenure.unpublish("weights")
    with pytest.raises(ValueError, match="weights"):
        tenure.lookup("weights")


def test_cpp_looks_up_what_python_published(address, build_directory):
    tenure.init(address)
    tenure.publish("weights", tenure.put(np.arange(100_000, dtype=np.float32)))
    tenure.publish("shards", tenure.put({"first": tenure.put([3, 4])}))
    tenure.shutdown()
    values, dtype_error, struct_error, nested_error = run_cpp_job(
        build_directory, address, "lookup"
    )
    assert values == "100000 99999 4"
    assert "float64 array, got a 1-dimensional float32 array" in dtype_error
    assert "Point has no Python equivalent" in struct_error
    assert nested_error == (
        'The object "shards" cannot be converted from Python to C++: expected std::string, got a '
        "list of length 2."
    )
    tenure.init(address)
    with pytest.raises(ValueError, match="shards"):
        tenure.lookup("shards")


def test_python_jobs_share_any_value_within_a_namespace(address):
    with tenure.init(address):
        tenure.publish("value", tenure.put(range(3)))
    with tenure.init(address, namespace="other"):
        with pytest.raises(ValueError, match="other"):
            tenure.unpublish("value")
        tenure.publish("value", tenure.put(1))
    with tenure.init(address):
        assert tenure.get(tenure.remote(lambda: tenure.get(tenure.lookup("value"))).remote()) == (
            range(3)
        )
        with pytest.raises(TypeError, match="ObjectRef"):
            tenure.publish("value", 1)
