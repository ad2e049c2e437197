"""The joblib backend, which runs batches in a `tenure.util.multiprocessing.Pool`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase

import tenure
from tenure.util.multiprocessing import AsyncResult, Pool, PoolTaskError
from tenure.util.multiprocessing.results import Callback

# Smaller arrays are sent with each call.
_MIN_SHARED_ARRAY_BYTES = 100 * 1024


class _SharedArgument:
    """An argument that is put once. It is unpickled as its value."""

    def __init__(self, value: object) -> None:
        self.value = value  # keeps its id() unique
        self.ref = tenure.put(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return tenure.get, (self.ref,)


class RayBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Uses all of the cluster's CPUs by default. `ray_remote_args` are its actors' options."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, ray_remote_args: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._actor_options = ray_remote_args
        self._pool: Pool | None = None
        self._process_count = 1
        self._shared_arguments: dict[int, _SharedArgument] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("Invalid n_jobs 0: expected a positive or a negative number.")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        cpu_count = int(tenure.cluster_resources().get("CPU", 1))
        return max(cpu_count + 1 + (n_jobs or -1), 1)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        self._process_count = self.effective_n_jobs(n_jobs)
        return self._process_count

    def submit(self, func: Any, callback: Callback = None) -> AsyncResult:
        if self._pool is None:
            self._pool = Pool(self._process_count, ray_remote_args=self._actor_options)
        batch = copy.copy(func)
        batch.items = [
            (
                function,
                [self._share_if_large(value) for value in args],
                {name: self._share_if_large(value) for name, value in kwargs.items()},
            )
            for function, args, kwargs in func.items
        ]
        error_callback = callback and (lambda error: callback(PoolTaskError(error)))
        return self._pool.apply_async(batch, callback=callback, error_callback=error_callback)

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, PoolTaskError):
            raise out.underlying
        return out

    def stop_call(self) -> None:
        self._shared_arguments.clear()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.terminate()

    def terminate(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.terminate()
        self.reset_batch_stats()

    def _share_if_large(self, value: object) -> object:
        byte_count = getattr(value, "nbytes", 0)
        if not isinstance(byte_count, int) or byte_count < _MIN_SHARED_ARRAY_BYTES:
            return value
        if id(value) not in self._shared_arguments:
            self._shared_arguments[id(value)] = _SharedArgument(value)
        return self._shared_arguments[id(value)]
