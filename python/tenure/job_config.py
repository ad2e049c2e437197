"""The `job_config` argument of `init`."""

from collections.abc import Mapping, Sequence
from typing import Any

__all__ = ["JobConfig"]

# Of the job that this driver or worker belongs to.
current_actor_lifetime = "non_detached"


class JobConfig:
    """Holds defaults for the `runtime_env` and `namespace` of `init`, and for actors' `lifetime`.

    Workers import from the directories in `code_search_path` first. `metadata` is only stored.
    """

    def __init__(
        self,
        *,
        runtime_env: Mapping[str, Any] | None = None,
        metadata: Mapping[str, str] | None = None,
        ray_namespace: str | None = None,
        default_actor_lifetime: str = "non_detached",
        code_search_path: Sequence[str] | None = None,
    ) -> None:
        self.set_default_actor_lifetime(default_actor_lifetime)
        self.code_search_path = list(code_search_path or ())
        self.runtime_env = runtime_env
        self.metadata = dict(metadata or {})
        self.ray_namespace = ray_namespace

    def set_runtime_env(self, runtime_env: Mapping[str, Any] | None) -> None:
        self.runtime_env = runtime_env

    def set_default_actor_lifetime(self, default_actor_lifetime: str) -> None:
        if default_actor_lifetime not in ("detached", "non_detached"):
            raise ValueError(
                f"Invalid default_actor_lifetime {default_actor_lifetime!r}: expected 'detached' "
                "or 'non_detached'."
            )
        self.default_actor_lifetime = default_actor_lifetime

    def set_ray_namespace(self, ray_namespace: str) -> None:
        self.ray_namespace = ray_namespace

    def set_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value
