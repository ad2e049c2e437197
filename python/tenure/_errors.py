"""Carries a call's exception from its worker to the reader of its result."""

import contextlib
import pickle
import traceback
from typing import Any, NoReturn

import cloudpickle

from tenure import exceptions
from tenure._cluster import get_node_ip_address
from tenure.exceptions import RayTaskError


def _rebuild_exception(
    exception_class: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]
) -> BaseException:
    error = exception_class.__new__(exception_class, *args)
    vars(error).update(state)
    return error


class _WithoutConstructor:
    """Pickles an exception whose `__init__` does not accept its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_exception, (type(self._error), self._error.args, vars(self._error))


def _pickle_cause(cause: BaseException) -> bytes:
    """Returns a pickle that has been shown to load, or none."""
    for candidate in (cause, _WithoutConstructor(cause)):
        with contextlib.suppress(Exception):
            pickled: bytes = cloudpickle.dumps(candidate)
            pickle.loads(pickled)
            return pickled
    return b""


def _build_task_error(
    function_name: str, traceback_text: str, pickled_cause: bytes, pid: int, address: str
) -> RayTaskError:
    try:
        cause = pickle.loads(pickled_cause)
    except Exception as error:
        reason = f"unpickled here ({error!r})" if pickled_cause else "pickled"
        cause = exceptions.UnserializableException(
            f"The exception cannot be {reason}. It was:\n{traceback_text}"
        )
    return RayTaskError(function_name, traceback_text, cause, pid=pid, ip=address)


def get_root_cause(error: BaseException) -> BaseException:
    """Returns the exception of the innermost task, if `error` came from a nested one."""
    return error.cause if isinstance(error, RayTaskError) else error


def format_traceback(error: BaseException) -> str:
    """Formats `error` without the frames that Tenure has below the user's function."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith("tenure._"):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def serialize_task_error(
    error: BaseException, function_name: str, traceback_text: str, pid: int
) -> bytes:
    """Returns a payload that `deserialize_error` turns into a `RayTaskError`."""
    pickled_cause = _pickle_cause(get_root_cause(error))
    return pickle.dumps((function_name, traceback_text, pickled_cause, pid, get_node_ip_address()))


def serialize_runtime_error(error: exceptions.RayError) -> bytes:
    """Returns a payload that `deserialize_error` turns into a copy of `error`."""
    return pickle.dumps(error)


def deserialize_error(payload: bytes) -> exceptions.RayError:
    contents = pickle.loads(payload)
    if isinstance(contents, exceptions.RayError):
        return contents
    return _build_task_error(*contents).as_instanceof_cause()


def raise_serialized_error(payload: bytes) -> NoReturn:
    raise deserialize_error(payload)


def translate_error(class_name: str, message: str, payload: bytes) -> BaseException:
    """Returns the exception for one of the core's. `class_name` is in `tenure.exceptions`."""
    if class_name == "CrossLanguageError" and payload:
        return deserialize_error(payload)
    error: BaseException = getattr(exceptions, class_name)(message)
    if isinstance(error, exceptions.RayActorError) and payload:
        cause = deserialize_error(payload)
        error.cause = cause if isinstance(cause, RayTaskError) else None
    return error
