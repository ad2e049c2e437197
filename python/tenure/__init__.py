"""Tasks, actors and shared objects, with the API of Ray Core.

import tenure

@tenure.remote
def square(x):
    return x * x

assert tenure.get([square.remote(i) for i in range(3)]) == [0, 1, 4]
"""

import importlib
from typing import Any

from tenure import actor, exceptions, remote_function, runtime_context
from tenure._api import cancel, get_actor, kill, remote
from tenure._array_builder import ArrayBuilder
from tenure._bootstrap import init, shutdown
from tenure._cluster import available_resources, cluster_memory, cluster_resources, nodes
from tenure._core import ObjectRef, get, is_initialized, put, wait
from tenure._generators import DynamicObjectRefGenerator, ObjectRefGenerator
from tenure._ids import ActorID, JobID, NodeID, PlacementGroupID, TaskID, WorkerID
from tenure._interop import load_library, lookup, publish, unpublish
from tenure._unsupported import install_unsupported_module_importer
from tenure._version import __version__
from tenure.actor import method
from tenure.runtime_context import get_gpu_ids, get_runtime_context

install_unsupported_module_importer()

ObjectID = ObjectRef

__all__ = [
    "ActorID",
    "ArrayBuilder",
    "DynamicObjectRefGenerator",
    "JobID",
    "NodeID",
    "ObjectID",
    "ObjectRef",
    "ObjectRefGenerator",
    "PlacementGroupID",
    "TaskID",
    "WorkerID",
    "__version__",
    "actor",
    "available_resources",
    "cancel",
    "cluster_memory",
    "cluster_resources",
    "exceptions",
    "get",
    "get_actor",
    "get_gpu_ids",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "load_library",
    "lookup",
    "method",
    "nodes",
    "publish",
    "put",
    "remote",
    "remote_function",
    "runtime_context",
    "shutdown",
    "unpublish",
    "wait",
]


def __getattr__(name: str) -> Any:
    """Imports a submodule, such as `tenure.util`, at its first use."""
    if not name.startswith("__"):
        try:
            return importlib.import_module(f"tenure.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"tenure.{name}":
                raise
    raise AttributeError(f"module 'tenure' has no attribute {name!r}")
