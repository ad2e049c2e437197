"""The entry point of a worker process, and of the fork server that workers are forked from."""

import json
import os
import sys
from collections.abc import Mapping

from tenure import _runtime_env, _worker, job_config
from tenure._platform import fork_server, output
from tenure._platform.worker_command import JOB_VARIABLE, JobSettings

_EXPANDED_VARIABLE = "TENURE_ENV_VARS_EXPANDED"
# The extension module imports these at their first use.
_EXECUTION_MODULES = (
    "tenure._errors",
    "tenure._execution.actor_instance",
    "tenure._execution.results",
    "tenure._serialization",
)


def _expand_variables(env_vars: Mapping[str, str]) -> None:
    """Expands references such as ${PATH} on this node, and restarts so the loader sees them."""
    if os.environ.pop(_EXPANDED_VARIABLE, None):
        return
    if expanded := _runtime_env.expand_variables(env_vars):
        os.execve(
            sys.executable, sys.orig_argv, {**os.environ, **expanded, _EXPANDED_VARIABLE: "1"}
        )


def _install_job_files() -> None:
    archive_path = os.environ.pop("TENURE_JOB_ATTACHMENT", None)
    if archive_path is None:
        return
    from tenure._platform.job_files import unpack_job_files  # most jobs need not import it

    directory = unpack_job_files(archive_path, os.environ.pop("TENURE_JOB_DIRECTORY"))
    working_dir = os.path.join(directory, "working_dir")
    paths = list(filter(os.path.isdir, [working_dir, os.path.join(directory, "py_modules")]))
    if working_dir in paths:
        os.chdir(working_dir)
        os.environ["PWD"] = working_dir
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))


def _list_preloaded_modules(settings: JobSettings) -> list[str]:
    names = list(_EXECUTION_MODULES)
    if settings["uses_asyncio"]:
        names.append("tenure._execution.dispatcher")
    # With a higher count, OpenBLAS starts its threads when it is loaded.
    if settings["uses_numpy"] and os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        names.append("numpy")
    return names + os.environ.get("TENURE_PRELOAD_MODULES", "").replace(",", " ").split()


def main() -> None:
    settings: JobSettings = json.loads(os.environ[JOB_VARIABLE])
    task_variables = json.loads(os.environ.get(_runtime_env.TASK_VARIABLES_VARIABLE, "{}"))
    _runtime_env.set_current_runtime_env(settings["runtime_env"], task_variables)
    _expand_variables(_runtime_env.get_current_runtime_env().get("env_vars", {}))
    # A cluster that a task starts must not inherit these.
    del os.environ[JOB_VARIABLE]
    os.environ.pop(_runtime_env.TASK_VARIABLES_VARIABLE, None)

    job_config.current_actor_lifetime = settings["default_actor_lifetime"]
    if settings["uses_compat"]:
        from tenure import compat

        compat.install_ray_alias()
    paths = [*settings["leading_paths"], *sys.path, *settings["trailing_paths"]]
    sys.path[:] = dict.fromkeys(paths)
    _install_job_files()

    if descriptor := os.environ.pop(fork_server.SOCKET_VARIABLE, None):
        fork_server.serve_forks(int(descriptor), _list_preloaded_modules(settings))
    output.label_worker_output()
    _worker.main()
