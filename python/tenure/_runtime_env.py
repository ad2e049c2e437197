"""Validates `runtime_env` options, and tracks the one that this process runs under."""

import copy
import json
import os
import re
import types
from collections.abc import Mapping
from typing import Any

# The JSON of the env_vars that a worker's task or actor set or inherited, without the job's.
TASK_VARIABLES_VARIABLE = "TENURE_TASK_ENV_VARS"

_JOB_FIELDS = ("working_dir", "py_modules", "excludes", "py_executable")
# `config` holds the timeouts of installers, which have nothing to do here.
_FIELDS = ("env_vars", *_JOB_FIELDS, "config")
_INSTALLER_FIELDS = ("pip", "conda", "uv", "container", "image_uri")
_VARIABLE_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
# Linux limits one variable to 128 KiB, and one variable holds them all.
_MAX_ENV_VARS_BYTES = 100_000

_job_runtime_env: dict[str, Any] = {}
_task_variables: dict[str, str] = {}


def _check_type(name: str, value: object, expected: tuple[type, ...], description: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(f"{name} must be {description}, got {type(value).__name__}: {value!r}.")


def _check_env_vars(env_vars: Any) -> None:
    _check_type("runtime_env['env_vars']", env_vars, (Mapping,), "a dict of str to str")
    for name, value in env_vars.items():
        _check_type("Each name in runtime_env['env_vars']", name, (str,), "a str")
        _check_type(f"runtime_env['env_vars'][{name!r}]", value, (str,), "a str")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(
                f"Invalid variable {name!r} in runtime_env['env_vars']: a name must be non-empty "
                f"and have no '=', and neither it nor its value may have a NUL character."
            )
    if (size := len(json.dumps(dict(env_vars)))) > _MAX_ENV_VARS_BYTES:
        raise ValueError(
            f"runtime_env['env_vars'] has {size} bytes, and the limit is {_MAX_ENV_VARS_BYTES}."
        )


def validate_runtime_env(runtime_env: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns the fields that are set. Raises TypeError or ValueError. Reads no file."""
    if runtime_env is None:
        return {}
    _check_type("runtime_env", runtime_env, (Mapping,), "a dict")
    fields = {name: value for name, value in runtime_env.items() if value not in (None, [], {})}
    for name in fields:
        if name in _INSTALLER_FIELDS:
            raise ValueError(
                f"runtime_env[{name!r}] is not supported: Tenure installs no packages. Install "
                f"them on each node, or send local ones with runtime_env['py_modules']."
            )
        if name not in _FIELDS:
            raise ValueError(
                f"runtime_env[{name!r}] is not supported. The fields are {', '.join(_FIELDS)}."
            )
    _check_env_vars(fields.get("env_vars", {}))
    for name in ("py_modules", "excludes"):
        _check_type(f"runtime_env[{name!r}]", fields.get(name, []), (list, tuple), "a list")
    for pattern in fields.get("excludes", []):
        _check_type("Each pattern in runtime_env['excludes']", pattern, (str,), "a str")
    return fields


def _resolve_path(field: str, value: Any, file_suffixes: tuple[str, ...]) -> str:
    name = f"runtime_env[{field!r}]"
    _check_type(name, value, (str, os.PathLike), "a path")
    if "://" in os.fspath(value):
        raise ValueError(f"{name} is {value!r}, but URIs are not supported: give a local path.")
    path: str = os.path.abspath(os.path.expanduser(value))
    if not os.path.isdir(path) and not (os.path.isfile(path) and path.endswith(file_suffixes)):
        raise ValueError(
            f"{name} is {path!r}, expected an existing directory or a "
            f"{' or '.join(file_suffixes)} file."
        )
    return path


def _resolve_module_path(module: Any) -> str:
    if isinstance(module, types.ModuleType):
        paths = list(getattr(module, "__path__", [getattr(module, "__file__", None)]))
        if len(paths) != 1 or paths[0] is None:
            raise ValueError(
                f"runtime_env['py_modules'] has the module {module.__name__}, which is not one "
                f"file or directory."
            )
        module = paths[0]
    return _resolve_path("py_modules", module, (".py", ".whl", ".zip"))


def resolve_job_runtime_env(runtime_env: Mapping[str, Any] | None) -> dict[str, Any]:
    """Validates the argument of `init`, and returns it as JSON values with absolute paths."""
    fields = validate_runtime_env(runtime_env)
    fields.pop("config", None)
    if "env_vars" in fields:
        fields["env_vars"] = dict(fields["env_vars"])
    if "excludes" in fields:
        fields["excludes"] = list(fields["excludes"])
    if "working_dir" in fields:
        fields["working_dir"] = _resolve_path("working_dir", fields["working_dir"], (".zip",))
    if "py_modules" in fields:
        fields["py_modules"] = [_resolve_module_path(module) for module in fields["py_modules"]]
    if "py_executable" in fields:
        fields["py_executable"] = os.fspath(fields["py_executable"])
    return fields


def set_current_runtime_env(job_runtime_env: dict[str, Any], variables: dict[str, str]) -> None:
    global _job_runtime_env, _task_variables
    _job_runtime_env = job_runtime_env
    _task_variables = variables


def get_current_runtime_env() -> dict[str, Any]:
    """Returns a copy of the job's runtime_env, with the env_vars of this worker merged in."""
    runtime_env = copy.deepcopy(_job_runtime_env)
    if _task_variables:
        runtime_env.setdefault("env_vars", {}).update(_task_variables)
    return runtime_env


def get_task_environment(runtime_env: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the variables of a task or actor that this process submits with `runtime_env`."""
    fields = validate_runtime_env(runtime_env)
    for name in _JOB_FIELDS:
        if name in fields and fields[name] != _job_runtime_env.get(name):
            raise ValueError(
                f"runtime_env[{name!r}] applies to a whole job: pass it to init(), and not to a "
                f"task or an actor."
            )
    variables = {**_task_variables, **fields.get("env_vars", {})}
    if not variables:
        return {}
    encoded = json.dumps(variables, sort_keys=True)
    return {**select_literal_variables(variables), TASK_VARIABLES_VARIABLE: encoded}


def select_literal_variables(env_vars: Mapping[str, str]) -> dict[str, str]:
    """Returns those that refer to no other variable. A worker expands the rest itself."""
    return {name: text for name, text in env_vars.items() if not _VARIABLE_REFERENCE.search(text)}


def expand_variables(env_vars: Mapping[str, str]) -> dict[str, str]:
    """Returns the others, expanded. If NAME is unset, ${NAME} is removed and $NAME stays."""

    def get_value(reference: re.Match[str]) -> str:
        return os.environ.get(reference[1] or reference[2], "" if reference[1] else reference[0])

    return {
        name: _VARIABLE_REFERENCE.sub(get_value, text)
        for name, text in env_vars.items()
        if _VARIABLE_REFERENCE.search(text)
    }
