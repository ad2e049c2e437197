"""A cluster of several nodes on this machine, for tests."""

import atexit
import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

import tenure
from tenure import _bootstrap, _core
from tenure._platform import node_flags, programs

__all__ = ["Cluster", "Node", "cluster_not_supported"]

cluster_not_supported = False

_LOOPBACK = "127.0.0.1"
_DEFAULT_NODE_ARGUMENTS = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 150 << 20}
_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 0.02
_MAX_REPORT_BYTES = 8192
_INVALID_ARGUMENT_STATUS = 3
# Leads the services' process group. When its input closes, even because this process was killed,
# it stops them and removes the directory $0.
_SUPERVISOR_SCRIPT = 'trap "" TERM; read -r _; kill 0; rm -rf "$0"'


def _find_free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _stop_process(process: subprocess.Popen[bytes], allow_graceful: bool) -> None:
    if allow_graceful:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT_SECONDS)
    process.kill()
    process.wait()


class Node:
    """One node of a Cluster."""

    node_ip_address = _LOOPBACK

    def __init__(self, raylet: subprocess.Popen[bytes], node_id: str, address: str) -> None:
        self._raylet = raylet
        self.raylet_pid = raylet.pid
        self.node_id = node_id
        self.unique_id = node_id
        self.address = address
        self.gcs_address = address

    def __repr__(self) -> str:
        return f"Node(node_id={self.node_id!r}, raylet_pid={self.raylet_pid})"

    def kill_raylet(self) -> None:
        """Kills the node with SIGKILL. The cluster notices when its heartbeats time out."""
        _stop_process(self._raylet, allow_graceful=False)

    def any_processes_alive(self) -> bool:
        return self._raylet.poll() is None


class Cluster:
    """Starts and stops nodes that listen on loopback. The first node is the head.

    Args:
        initialize_head: Whether to add the head now, with `head_node_args`.
        connect: Whether to call `init` on the cluster too.
        shutdown_at_exit: Whether to wait for the nodes to stop when the interpreter exits. They
            never outlive this process.
    """

    def __init__(
        self,
        initialize_head: bool = False,
        connect: bool = False,
        head_node_args: Mapping[str, Any] | None = None,
        shutdown_at_exit: bool = True,
    ) -> None:
        if connect and not initialize_head:
            raise RuntimeError("connect=True requires initialize_head=True.")
        self.head_node: Node | None = None
        self.worker_nodes: set[Node] = set()
        self.connected = False
        self._shutdown_at_exit = shutdown_at_exit
        self._owner_pid = os.getpid()
        self._address: str | None = None
        self._gcs: subprocess.Popen[bytes] | None = None
        self._supervisor: subprocess.Popen[bytes] | None = None
        if initialize_head:
            self.add_node(**(head_node_args or {}))
        if connect:
            self.connect()

    @property
    def address(self) -> str | None:
        """The GCS's HOST:PORT, or None if the cluster has no head."""
        return self._address

    @property
    def gcs_address(self) -> str | None:
        return self._address

    def connect(self, namespace: str | None = None) -> None:
        """Calls `init` with this cluster's address."""
        if self._address is None:
            raise RuntimeError("The cluster has no node: call add_node() before connect().")
        tenure.init(self._address, namespace=namespace, ignore_reinit_error=True)
        self.connected = True

    def add_node(self, wait: bool = True, **node_args: Any) -> Node:
        """Starts a node, and returns once it has joined, whatever `wait` is.

        `node_args` are `num_cpus` (default 1), `num_gpus` (0), `object_store_memory` (150 MiB),
        `memory`, `resources`, `labels` and `object_spilling_directory`.
        """
        given_arguments = {name: value for name, value in node_args.items() if value is not None}
        flags = node_flags.make_node_flags("add_node", _DEFAULT_NODE_ARGUMENTS | given_arguments)
        if self.head_node is not None:
            node = self._start_node(*flags.values())
            self.worker_nodes.add(node)
            self._wait_until_visible(node)
            return node
        try:
            self._start_gcs()
            self.head_node = self._start_node("--head", *flags.values())
        except BaseException:
            self.shutdown()
            raise
        return self.head_node

    def remove_node(self, node: Node, allow_graceful: bool = True) -> None:
        """Stops `node` with SIGTERM, or else SIGKILL. Removing the head stops the whole cluster.

        Raises ValueError for the node that this process is connected to.
        """
        if node not in self.list_all_nodes():
            raise ValueError(f"{node} is not a node of this cluster.")
        if node.node_id == _bootstrap.get_driver_node_id():
            raise ValueError(f"Cannot remove {node}: this driver is connected to it.")
        _stop_process(node._raylet, allow_graceful)
        self.worker_nodes.discard(node)
        if node is self.head_node:
            self.shutdown()

    def list_all_nodes(self) -> list[Node]:
        return [*filter(None, [self.head_node]), *self.worker_nodes]

    def remaining_processes_alive(self) -> bool:
        return all(node.any_processes_alive() for node in self.list_all_nodes())

    def wait_for_nodes(self, timeout: float = 30) -> None:
        """Waits until a connected driver sees exactly this cluster's nodes as alive."""
        expected_ids = {node.node_id for node in self.list_all_nodes()}
        self._wait_for_node_ids(expected_ids.__eq__, timeout)

    def shutdown(self) -> None:
        """Stops every node and the GCS. A driver that is connected to them is shut down first."""
        if os.getpid() != self._owner_pid:
            return
        atexit.unregister(self.shutdown)
        if self._is_driver_connected():
            tenure.shutdown()
        for node in reversed(self.list_all_nodes()):
            _stop_process(node._raylet, allow_graceful=True)
        if self._gcs is not None:
            _stop_process(self._gcs, allow_graceful=True)
        if self._supervisor is not None:
            # A line, because a forked child may hold the pipe open.
            self._supervisor.communicate(b"\n")
        self.head_node = None
        self.worker_nodes = set()
        self.connected = False
        self._address = None
        self._gcs = None
        self._supervisor = None

    def _is_driver_connected(self) -> bool:
        node_id = _bootstrap.get_driver_node_id()
        return any(node.node_id == node_id for node in self.list_all_nodes())

    def _wait_until_visible(self, node: Node) -> None:
        self._wait_for_node_ids({node.node_id}.issubset, _START_TIMEOUT_SECONDS)

    def _wait_for_node_ids(self, predicate: Callable[[set[str]], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._is_driver_connected():
            alive_ids = {node["NodeID"] for node in tenure.nodes() if node["Alive"]}
            if predicate(alive_ids):
                return
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"After {timeout} s the live nodes are {sorted(alive_ids)}, expected those of "
                    f"{self.list_all_nodes()}."
                )
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _start_gcs(self) -> None:
        directory = tempfile.mkdtemp(prefix="tenure-cluster-")
        self._supervisor = subprocess.Popen(
            ["/bin/sh", "-c", _SUPERVISOR_SCRIPT, directory], stdin=subprocess.PIPE, process_group=0
        )
        if self._shutdown_at_exit:
            atexit.register(self.shutdown)
        port = _find_free_port()
        self._gcs = self._start_service(
            "tenure-gcs", f"--port={port}", f"--database={directory}/gcs.db"
        )
        self._address = f"{_LOOPBACK}:{port}"

    def _start_node(self, *flags: str) -> Node:
        raylet = self._start_service("tenure-raylet", f"--address={self._address}", *flags)
        for node_id, raylet_pid, address in _core.list_started_nodes():
            if raylet_pid == raylet.pid:
                return Node(raylet, node_id, address)
        raise RuntimeError(f"tenure-raylet exited with status {raylet.wait()} after it started.")

    def _start_service(self, name: str, *flags: str) -> subprocess.Popen[bytes]:
        assert self._supervisor is not None
        parent_end, child_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with parent_end:
            with child_end:
                process = subprocess.Popen(
                    [programs.get_program_path(name), *flags, f"--ready-fd={child_end.fileno()}"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    env=programs.make_service_environment(),
                    pass_fds=[child_end.fileno()],
                    process_group=self._supervisor.pid,
                )
            parent_end.settimeout(_START_TIMEOUT_SECONDS)
            report = parent_end.recv(_MAX_REPORT_BYTES)  # a status code, then its message
        if report == b"\0":
            return process
        _stop_process(process, allow_graceful=True)
        reason = report[1:].decode(errors="replace") or f"exit status {process.returncode}"
        is_invalid_argument = report.startswith(bytes([_INVALID_ARGUMENT_STATUS]))
        raise (ValueError if is_invalid_argument else RuntimeError)(
            f"Cannot start {name}: {reason}"
        )
