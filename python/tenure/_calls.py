"""What remote functions, actor classes and actor methods have in common."""

import dataclasses
import functools
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import cloudpickle

from tenure import _core, _signature
from tenure._core import ReturnMode

_MAX_DEFINITION_BYTES = 95 * 2**20


class Definition:
    """A function or a class, which is pickled at its first call and stored as an object.

    Each call holds a ref to that object, so it lasts for retries and restarts. `key` survives
    pickling, so a worker loads a function once, whichever process calls it.
    """

    def __init__(self, target: Any, kind: str, name: str) -> None:
        self.target = target
        self.kind = kind
        self.name = name
        self.key = int.from_bytes(os.urandom(8))
        self._session_id = 0
        self._ref: _core.ObjectRef[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_session_id": 0, "_ref": None}

    def export_value(self, value: object) -> _core.ObjectRef[Any]:
        """Stores `value`, which the worker needs to run the target, once for each `init`."""
        session_id = _core.ensure_session()
        if self._ref is None or self._session_id != session_id:
            file, line = _locate_source(self.target)
            ref, size = _core.put_definition(value, file, line, _MAX_DEFINITION_BYTES)
            if ref is None:
                raise ValueError(
                    f"The {self.kind} {self.name} takes {size >> 20} MiB when pickled: expected at "
                    f"most {_MAX_DEFINITION_BYTES >> 20} MiB. Store the large values that it "
                    "captures with tenure.put, and capture or pass their refs."
                )
            self._ref = ref
            self._session_id = session_id
        return self._ref


def _locate_source(target: Any) -> tuple[str, int]:
    code = getattr(target, "__code__", None)
    if code is not None:
        return code.co_filename, code.co_firstlineno
    module = sys.modules.get(getattr(target, "__module__", ""))
    return getattr(module, "__file__", None) or "<python>", getattr(target, "__firstlineno__", 0)


@dataclasses.dataclass
class CallOptions:
    """The options of tasks and methods, which the extension module reads by name."""

    return_mode: ReturnMode
    return_count: int
    max_buffered: int  # -1 for no limit
    max_retries: int
    label: str
    timeout: float | None
    concurrency_group: int  # an index; zero is the default group
    worker_options: bytes  # see `load_worker_options`


def _select_return_mode(return_count: int | str | None, is_generator: bool) -> ReturnMode:
    if return_count is None:
        return ReturnMode.STREAM if is_generator else ReturnMode.SINGLE
    if isinstance(return_count, str):
        return ReturnMode.STREAM if return_count == "streaming" else ReturnMode.DYNAMIC
    if return_count == 0:
        return ReturnMode.NONE
    return ReturnMode.SINGLE if return_count == 1 and not is_generator else ReturnMode.SPLIT


def resolve_call_options(
    options: Mapping[str, Any], *, is_generator: bool, max_retries: int, concurrency_group: int = 0
) -> CallOptions:
    """Converts options that have been validated."""
    return_count = options.get("num_returns")
    worker_options = {
        name: options[name]
        for name in ("retry_exceptions", "concurrency_group", "name")
        if options.get(name)
    }
    return CallOptions(
        return_mode=_select_return_mode(return_count, is_generator),
        return_count=return_count if isinstance(return_count, int) else 0,
        max_buffered=options.get("_generator_backpressure_num_objects") or -1,
        max_retries=max_retries,
        label=options.get("name") or "",
        timeout=options.get("timeout"),
        concurrency_group=concurrency_group,
        worker_options=cloudpickle.dumps(worker_options) if worker_options else b"",
    )


@functools.lru_cache(maxsize=64)
def load_worker_options(pickled: bytes) -> dict[str, Any]:
    """Returns the options that a call carries to its worker, which reads them only on demand."""
    return pickle.loads(pickled) if pickled else {}


class RemoteCallable(_core.Submitter):
    """The base of `RemoteFunction` and `ActorMethod`. Its `remote` is implemented in C++.

    That calls `_check_arguments` when the number or the names of the arguments change, and
    `_configure` once for each `init`.
    """

    _name: str
    _parameters: _signature.Parameters

    def _check_arguments(self, positional_count: int, keyword_names: tuple[str, ...]) -> None:
        _signature.check_arguments(self._name, self._parameters, positional_count, keyword_names)

    def _configure(self) -> None:
        raise NotImplementedError

    def _install_invocation_decorator(self, decorator: Callable[..., Any], inner: Any) -> None:
        """Implements `__ray_invocation_decorator__`. `inner` is a copy that has no decorator."""
        invoke = decorator(lambda args, kwargs: inner.remote(*args, **kwargs))
        vars(self)["remote"] = lambda *args, **kwargs: invoke(args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self._name} is remote, and cannot be called directly. Call .remote(...) on it."
        )

    def bind(self, *args: Any, **kwargs: Any) -> NoReturn:
        reject_graph_api()


def reject_graph_api() -> NoReturn:
    raise NotImplementedError(
        "Tenure does not support .bind() and compiled graphs. Use .remote(), and pass refs."
    )
