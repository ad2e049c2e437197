"""The command and environment with which every node starts the workers of this driver's job."""

import json
import os
import site
import sys
from collections.abc import Mapping
from typing import Any, TypedDict

from tenure._platform.programs import PACKAGE_DIRECTORY
from tenure._runtime_env import select_literal_variables
from tenure.job_config import JobConfig

JOB_VARIABLE = "TENURE_PYTHON_JOB"

# It runs before `import tenure`, which would fail obscurely under another version of Python.
_WORKER_CODE = """\
import sys
version = "%d.%d" % sys.version_info[:2]
if version != {version!r}:
    sys.exit("The driver runs Python {version}, but %s is Python %s." % (sys.executable, version))
sys.path = [path for path in sys.path if path] + {package_paths!r}
from tenure._platform.worker_main import main
main()"""


class JobSettings(TypedDict):
    runtime_env: dict[str, Any]
    leading_paths: list[str]  # for sys.path, before and after the installation's own entries
    trailing_paths: list[str]
    default_actor_lifetime: str
    uses_asyncio: bool
    uses_numpy: bool
    uses_compat: bool


def _is_installation_path(path: str) -> bool:
    standard_library = os.path.dirname(os.__file__)
    roots = [standard_library, *site.getsitepackages(), site.getusersitepackages()]
    return any(path == root or path.startswith(root + os.sep) for root in roots)


def _list_import_paths(working_dir: str | None) -> tuple[list[str], list[str]]:
    """Splits the program's own entries of sys.path at the first entry of the installation."""
    leading_paths: list[str] = []
    trailing_paths: list[str] = []
    destination = leading_paths
    entries = sys.path if working_dir else [*sys.path, os.curdir]
    for path in dict.fromkeys(map(os.path.abspath, entries)):
        if _is_installation_path(path):
            destination = trailing_paths
        elif os.path.exists(path) and not (working_dir and os.path.samefile(path, working_dir)):
            destination.append(path)
    return leading_paths, trailing_paths


def make_worker_command(runtime_env: Mapping[str, Any]) -> list[str]:
    package_parent = os.path.dirname(PACKAGE_DIRECTORY)
    code = _WORKER_CODE.format(
        version=f"{sys.version_info.major}.{sys.version_info.minor}",
        package_paths=[] if _is_installation_path(package_parent) else [package_parent],
    )
    return [runtime_env.get("py_executable", sys.executable), "-c", code]


def make_worker_environment(runtime_env: Mapping[str, Any], config: JobConfig) -> dict[str, str]:
    leading_paths, trailing_paths = _list_import_paths(runtime_env.get("working_dir"))
    settings = JobSettings(
        runtime_env=dict(runtime_env),
        leading_paths=[*map(os.path.abspath, config.code_search_path), *leading_paths],
        default_actor_lifetime=config.default_actor_lifetime,
        trailing_paths=trailing_paths,
        uses_asyncio="asyncio" in sys.modules,
        uses_numpy="numpy" in sys.modules,
        uses_compat=sys.modules.get("ray") is sys.modules["tenure"],
    )
    inherited = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
    variables = select_literal_variables(runtime_env.get("env_vars", {}))
    return {**inherited, **variables, JOB_VARIABLE: json.dumps(settings)}
