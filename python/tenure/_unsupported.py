"""Makes the import of a part of Ray that Tenure lacks fail with the reason."""

import importlib.machinery
import sys
import types

UNSUPPORTED_MODULES = {
    "air": "Ray AIR",
    "dag": "Ray's DAG API, with compiled graphs,",
    "data": "Ray Data",
    "job_submission": "Ray's job submission API",
    "rllib": "RLlib",
    "serve": "Ray Serve",
    "train": "Ray Train",
    "tune": "Ray Tune",
    "util.client": "Ray Client",
    "workflow": "Ray Workflows",
}


class _UnsupportedModuleImporter:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, submodule = name.partition(".")
        if package != "tenure" or submodule not in UNSUPPORTED_MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        submodule = module.__name__.removeprefix("tenure.")
        raise ImportError(
            f"ray.{submodule} is not supported: Tenure implements Ray Core, and "
            f"{UNSUPPORTED_MODULES[submodule]} is not a part of it.",
            name=module.__name__,
        )


def install_unsupported_module_importer() -> None:
    sys.meta_path.append(_UnsupportedModuleImporter())
