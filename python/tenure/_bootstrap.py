"""Connects this process to a cluster as a driver, and disconnects it."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tenure import _core, _runtime_env
from tenure import job_config as job_defaults
from tenure._platform import node_flags, programs, worker_command
from tenure._version import __version__
from tenure.job_config import JobConfig

# Lets address="auto" in a child process find the private cluster of this one.
_PRIVATE_ADDRESS_VARIABLE = "TENURE_PRIVATE_ADDRESS"


class RayContext(Mapping[str, Any]):
    """The result of `init`: a mapping with `address` and `node_id`, and a context manager."""

    dashboard_url = None
    python_version = "{}.{}.{}".format(*sys.version_info)
    ray_version = __version__

    def __init__(self, address: str, node_id: str) -> None:
        self.address_info = {
            "address": address,
            "gcs_address": address,
            "node_id": node_id,
            "webui_url": None,
        }

    def __getitem__(self, key: str) -> Any:
        return self.address_info[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.address_info)

    def __len__(self) -> int:
        return len(self.address_info)

    def __repr__(self) -> str:
        return f"RayContext(address={self['address']!r}, node_id={self['node_id']!r})"

    def __enter__(self) -> "RayContext":
        return self

    def __exit__(self, *exception_info: object) -> None:
        shutdown()

    def disconnect(self) -> None:
        shutdown()


_lock = threading.RLock()
_context: RayContext | None = None


def _resolve_address(address: str | None, has_node_flags: bool) -> str:
    """Returns the address to join, or an empty string to start a private cluster."""
    if address is not None and not isinstance(address, str):
        raise TypeError(f"address must be a str, got {address!r}.")
    if not address or address == "auto":
        address = os.environ.get("TENURE_ADDRESS") or os.environ.get("RAY_ADDRESS") or address
    if address and "://" in address:
        raise ValueError(
            f"The address {address!r} is not supported: Tenure has no Ray Client (ray://). Run "
            f"the program on a node of the cluster, with address='auto' or 'HOST:PORT'."
        )
    if address == "local" or (not address and has_node_flags):
        return ""
    if address and address != "auto":
        return address
    if started_nodes := _core.list_started_nodes():
        return started_nodes[0][2]
    return os.environ.get(_PRIVATE_ADDRESS_VARIABLE, address) if address else ""


@contextlib.contextmanager
def _open_attachment(runtime_env: Mapping[str, Any]) -> Iterator[int]:
    """Yields the descriptor of an archive of the job's files, or -1 if it has none."""
    if "working_dir" not in runtime_env and "py_modules" not in runtime_env:
        yield -1
        return
    from tenure._platform.job_files import pack_job_files  # most jobs need not import it

    with open(os.memfd_create("tenure-job-files"), "wb") as archive:
        pack_job_files(runtime_env, archive)
        yield archive.fileno()


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
    object_store_memory: int | None = None,
    namespace: str | None = None,
    runtime_env: Mapping[str, Any] | None = None,
    job_config: JobConfig | None = None,
    ignore_reinit_error: bool = False,
    log_to_driver: bool | None = True,
    local_mode: bool = False,
    **other_arguments: Any,
) -> RayContext | None:
    """Starts a job, on a started cluster or on a private one that ends with this process.

    Args:
        address: "HOST:PORT" or "auto" joins a cluster that has a node on this machine, and "local"
            starts a private one. The default is $TENURE_ADDRESS or $RAY_ADDRESS, else a started
            cluster if there is one and no argument sizes the node, else a private cluster.
        num_cpus, num_gpus, resources, labels, object_store_memory: The node of a private cluster.
        namespace: The namespace of actors' names. By default the job has one of its own.
        runtime_env: `env_vars`, `working_dir`, `py_modules`, `excludes` and `py_executable`.
        job_config: Defaults for `namespace` and `runtime_env`.
        ignore_reinit_error: Makes a second call do nothing. In a worker it then returns None.
        log_to_driver: Whether the workers' output is printed here.
        other_arguments: `_memory` and `object_spilling_directory` apply to a private cluster. Ray's
            arguments for its dashboard, logging and Redis are ignored.

    Raises:
        RuntimeError: This process is already connected.
        ConnectionError: No node of the cluster at `address` runs on this machine.
        TypeError, ValueError: An argument is invalid or unsupported.
    """
    global _context
    with _lock:
        if _core.is_initialized():
            if ignore_reinit_error:
                return _context
            raise RuntimeError(
                "init() was called twice. Call shutdown() first, or pass ignore_reinit_error=True. "
                "The first remote call also calls init()."
            )
        if local_mode:
            raise ValueError("local_mode=True is not supported: tasks always run in workers.")
        node_arguments = {
            "num_cpus": num_cpus,
            "num_gpus": num_gpus,
            "resources": resources,
            "labels": labels,
            "object_store_memory": object_store_memory,
        }
        flags = node_flags.make_node_flags("init", node_arguments | other_arguments)
        address = _resolve_address(address, has_node_flags=bool(flags))
        if address and flags:
            raise ValueError(
                f"When connecting to an existing cluster, {' and '.join(flags)} must not be "
                f"provided: the cluster at {address!r} already has its nodes."
            )
        job_config = job_config or JobConfig()
        namespace = job_config.ray_namespace if namespace is None else namespace
        _check_namespace(namespace)
        job_env = _runtime_env.resolve_job_runtime_env(runtime_env or job_config.runtime_env)

        # Other threads may submit tasks as soon as the runtime has started.
        _runtime_env.set_current_runtime_env(job_env, {})
        job_defaults.current_actor_lifetime = job_config.default_actor_lifetime
        environment = worker_command.make_worker_environment(job_env, job_config)
        with _open_attachment(job_env) as attachment:
            node_id = _core.start_runtime(
                address=address,
                raylet_flags=list(map(os.fsencode, flags.values())),
                worker_command=list(map(os.fsencode, worker_command.make_worker_command(job_env))),
                environment=[os.fsencode("=".join(item)) for item in environment.items()],
                interpreter_variable=programs.INTERPRETER_VARIABLE,
                attachment=attachment,
                namespace=namespace or _core.ANONYMOUS_NAMESPACE_PREFIX + os.urandom(16).hex(),
                log_to_driver=log_to_driver is None or bool(log_to_driver),
            )
        if not address:
            address = f"node:{node_id}"
            os.environ[_PRIVATE_ADDRESS_VARIABLE] = address
        _context = RayContext(address, node_id)
        return _context


def _check_namespace(namespace: object) -> None:
    if namespace is not None and not isinstance(namespace, str):
        raise TypeError(f"namespace must be None or a str, got {namespace!r}.")
    if namespace == "":
        raise ValueError('"" is not a valid namespace. Pass None for an anonymous one.')


def get_driver_node_id() -> str | None:
    """Returns the ID of the node that `init` connected to, or None."""
    return None if _context is None else str(_context["node_id"])


def ensure_initialized() -> None:
    """Calls `init` with its defaults, unless this process is connected."""
    init(ignore_reinit_error=True)


def shutdown(_exiting_interpreter: bool = False) -> None:
    """Ends the job, and stops a private cluster. Does nothing in a worker, or with no job."""
    global _context
    with _lock:
        if _core.is_worker():
            return
        if os.environ.get(_PRIVATE_ADDRESS_VARIABLE) == f"node:{get_driver_node_id()}":
            del os.environ[_PRIVATE_ADDRESS_VARIABLE]
        _context = None
        _core.shutdown(at_exit=_exiting_interpreter)
        _runtime_env.set_current_runtime_env({}, {})


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


atexit.register(shutdown, _exiting_interpreter=True)
os.register_at_fork(after_in_child=_reset_lock)
