"""Forks workers from a preloaded interpreter. See raylet/workers/fork_server_pool.h."""

import contextlib
import gc
import importlib
import os
import resource
import signal
import socket
import sys
from collections.abc import Iterable
from typing import NoReturn

SOCKET_VARIABLE = "TENURE_FORK_SERVER_FD"

_RLIMIT_LOCKS = 10  # holds the tag by which the raylet finds a worker's descendants
_MAX_REQUEST_BYTES = 32
_MAX_DESCRIPTOR_COUNT = 3


def serve_forks(descriptor: int, module_names: Iterable[str]) -> None:
    """Imports `module_names`, and serves the socket `descriptor`. Returns only in a new worker."""
    for name in module_names:
        # A task that needs the module reports the error.
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    # A child would inherit the locks of other threads, and not the threads.
    if len(os.listdir("/proc/self/task")) > 1:
        os._exit(1)
    # Otherwise a worker's first full collection would copy most of the shared pages.
    gc.freeze()

    raylet = socket.socket(fileno=descriptor)
    while True:
        tag, descriptors, _, _ = socket.recv_fds(raylet, _MAX_REQUEST_BYTES, _MAX_DESCRIPTOR_COUNT)
        if len(descriptors) != _MAX_DESCRIPTOR_COUNT:
            os._exit(0)
        intermediate_pid = os.fork()
        if intermediate_pid == 0:
            _fork_worker(raylet)
            raylet.close()
            _initialize_worker(int(tag), descriptors)
            return
        for received in descriptors:
            os.close(received)
        if os.waitpid(intermediate_pid, 0)[1] != 0:
            os._exit(1)


def _fork_worker(raylet: socket.socket) -> None:
    """Runs in the intermediate process. Returns in the worker, once the raylet has its PID."""
    read_end, write_end = os.pipe()
    worker_pid = os.fork()
    if worker_pid != 0:
        _report_worker(raylet, worker_pid, write_end)
    os.close(write_end)
    if not os.read(read_end, 1):
        signal.raise_signal(signal.SIGKILL)  # the raylet starts another
    os.close(read_end)


def _report_worker(raylet: socket.socket, worker_pid: int, write_end: int) -> NoReturn:
    exit_status = 1
    try:
        raylet.send(b"%d" % worker_pid)
        os.write(write_end, b"\0")
        exit_status = 0
    finally:
        os._exit(exit_status)


def _initialize_worker(tag: int, descriptors: list[int]) -> None:
    os.setpgid(0, 0)
    _, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
    if hard_limit == resource.RLIM_INFINITY:
        resource.setrlimit(_RLIMIT_LOCKS, (tag, hard_limit))
    for target, descriptor in enumerate(descriptors, start=1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    # Unlike the random module, NumPy does not reseed itself after a fork.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
