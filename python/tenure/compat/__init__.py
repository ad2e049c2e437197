"""Makes `import ray` mean Tenure. Run a program with `python -m tenure.compat app.py`."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import tenure
from tenure._version import RAY_VERSION

__all__ = ["install_ray_alias"]

# It has a ray.py that installs the alias in child interpreters.
_IMPORT_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "import_path")


def _get_tenure_name(ray_name: str) -> str:
    return "tenure" + ray_name.removeprefix("ray")


def _alias_loaded_modules() -> None:
    # All at once, because importing an alias rebinds its name in the parent package. That would
    # replace a function, such as util.placement_group, by the module of the same name.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tenure":
            sys.modules["ray" + name.removeprefix("tenure")] = module


class _RayAliasImporter:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "ray" or not importlib.util.find_spec(_get_tenure_name(name)):
            return None
        return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        """Replaces the placeholder `module` in sys.modules."""
        importlib.import_module(_get_tenure_name(module.__name__))
        _alias_loaded_modules()

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """Answers importlib.metadata.version("ray"), by which libraries detect Ray."""
        if context.name != "ray":
            return
        from importlib import metadata

        class RayDistribution(metadata.Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: ray\nVersion: {RAY_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(_IMPORT_PATH, path)

        yield RayDistribution()


def install_ray_alias() -> None:
    """Makes `ray` and its submodules the same objects as `tenure` and its submodules.

    It applies to this interpreter, its child interpreters, and the workers of a job that it starts
    later. `__version__` becomes that of the Ray release that Tenure follows, since libraries check
    it. Raises RuntimeError if the real Ray has been imported.
    """
    if any(isinstance(finder, _RayAliasImporter) for finder in sys.meta_path):
        return
    if "ray" in sys.modules:
        raise RuntimeError(f"Cannot make `ray` mean Tenure: {sys.modules['ray']} is imported.")
    tenure.__version__ = RAY_VERSION
    sys.meta_path.insert(0, _RayAliasImporter())
    _alias_loaded_modules()
    python_path = os.environ.get("PYTHONPATH", "")
    if _IMPORT_PATH not in python_path.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_IMPORT_PATH, python_path]))
