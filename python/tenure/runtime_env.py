"""The class form of the `runtime_env` option."""

from typing import Any

from tenure._runtime_env import validate_runtime_env

__all__ = ["RuntimeEnv"]


class RuntimeEnv(dict[str, Any]):
    """A `runtime_env` dict that is validated when it is constructed."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(validate_runtime_env(fields))

    def to_dict(self) -> dict[str, Any]:
        return dict(self)

    def env_vars(self) -> dict[str, str]:
        return dict(self.get("env_vars", {}))

    def working_dir(self) -> str:
        return str(self.get("working_dir", ""))

    def py_modules(self) -> list[Any]:
        return list(self.get("py_modules", []))
