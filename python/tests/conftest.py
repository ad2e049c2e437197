"""Fixtures that start and stop clusters."""

import os
import tempfile

import pytest

import tenure
from tenure.cluster_utils import Cluster

STORE_BYTES = 256 << 20


@pytest.fixture(scope="session", autouse=True)
def run_directory():
    """Keeps the tests from finding, or being found by, other clusters on this machine."""
    with tempfile.TemporaryDirectory(prefix="tenure-py-") as directory:
        os.environ["TENURE_TMPDIR"] = directory
        os.environ.pop("TENURE_ADDRESS", None)
        os.environ.pop("RAY_ADDRESS", None)
        yield directory


@pytest.fixture(scope="module")
def cluster():
    """A private cluster with 4 CPUs, which the tests of one file share."""
    tenure.shutdown()
    with tenure.init(num_cpus=4, object_store_memory=STORE_BYTES) as context:
        yield context


@pytest.fixture
def shutdown_only():
    """For a test that calls `init` itself. A file cannot use both this and `cluster`."""
    tenure.shutdown()
    yield
    tenure.shutdown()


@pytest.fixture
def node_cluster(shutdown_only):
    """A Cluster with no node yet."""
    nodes = Cluster()
    yield nodes
    nodes.shutdown()
