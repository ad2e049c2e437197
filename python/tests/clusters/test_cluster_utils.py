"""cluster_utils.Cluster."""

import os
import signal

import psutil
import pytest
from helpers import has_exited, run_script, wait_until

import tenure


def list_alive_node_ids():
    return {node["NodeID"] for node in tenure.nodes() if node["Alive"]}


@pytest.mark.parametrize("allow_graceful", [True, False])
def test_nodes_join_and_leave(node_cluster, allow_graceful):
    head = node_cluster.add_node(num_cpus=0)
    node_cluster.connect()
    node = node_cluster.add_node(resources={"far": 1}, labels={"zone": "b"})
    assert list_alive_node_ids() == {head.node_id, node.node_id}
    assert tenure.get(tenure.remote(lambda: os.getppid()).remote()) == node.raylet_pid

    node_cluster.remove_node(node, allow_graceful)
    node_cluster.wait_for_nodes()
    assert list_alive_node_ids() == {head.node_id}
    with pytest.raises(ValueError, match="connected"):
        node_cluster.remove_node(head)


def test_shutdown_stops_every_process(node_cluster):
    node_cluster.add_node()
    node_cluster.add_node()
    node_cluster.connect()
    node_cluster.shutdown()
    assert not tenure.is_initialized()
    assert not psutil.Process().children()


def test_invalid_argument_is_named(node_cluster):
    with pytest.raises(ValueError, match="--num-cpus"):
        node_cluster.add_node(num_cpus=-1)
    with pytest.raises(TypeError, match="cpus"):
        node_cluster.add_node(cpus=1)
    assert not psutil.Process().children()


def test_nodes_end_with_a_killed_owner():
    output = run_script(
        """
        import os, psutil
        from tenure.cluster_utils import Cluster
        Cluster(initialize_head=True).add_node()
        print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
        os.kill(os.getpid(), 9)
        """,
        expected_status=-signal.SIGKILL,
    ).stdout
    pids = [int(pid) for pid in output.split()]
    assert len(pids) >= 3
    wait_until(lambda: all(map(has_exited, pids)))
