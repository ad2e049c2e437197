"""Translates Ray's arguments for a node into the flags of tenure-raylet."""

import json
import numbers
from collections.abc import Mapping
from typing import Any

# Arguments of Ray that configure its dashboard, logging, ports and Redis. None changes a result.
_IGNORED_ARGUMENTS = frozenset(
    {
        "configure_logging",
        "dashboard_agent_listen_port",
        "dashboard_host",
        "dashboard_port",
        "driver_object_store_memory",
        "enable_object_reconstruction",
        "include_dashboard",
        "include_log_monitor",
        "logging_config",
        "logging_format",
        "logging_level",
        "max_worker_port",
        "metrics_export_port",
        "min_worker_port",
        "node_ip_address",
        "node_manager_port",
        "node_name",
        "object_manager_port",
        "plasma_directory",
        "redis_max_memory",
        "redis_password",
        "redis_username",
        "skip_env_hook",
        "system_config",
        "temp_dir",
    }
)
_FLAGS = {
    "num_cpus": "--num-cpus",
    "num_gpus": "--num-gpus",
    "memory": "--memory",
    "object_store_memory": "--object-store-memory",
    "object_spilling_directory": "--object-spilling-directory",
    "resources": "--resources",
    "labels": "--labels",
}


def _format_value(name: str, value: Any) -> str:
    if name == "object_spilling_directory":
        return str(value)
    if name in ("resources", "labels"):
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a dict, got {value!r}.")
        return json.dumps(dict(value), default=float)
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    number = float(value)
    return str(int(number) if name.endswith("memory") or number.is_integer() else number)


def make_node_flags(function_name: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Maps each argument that sizes a node to its flag. The raylet checks the values' ranges."""
    flags = {}
    for argument, value in arguments.items():
        name = argument.removeprefix("_")
        if name not in _FLAGS and name not in _IGNORED_ARGUMENTS:
            raise TypeError(f"{function_name}() got the unsupported argument {argument!r}.")
        if name in _FLAGS and value is not None:
            flags[argument] = f"{_FLAGS[name]}={_format_value(name, value)}"
    return flags
