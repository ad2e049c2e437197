"""Adapts refs to `concurrent.futures` and `asyncio`."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from tenure import _core

if TYPE_CHECKING:
    import asyncio
    import concurrent.futures

T = TypeVar("T")


def _call_with_result(
    ref: _core.ObjectRef[Any], receive: Callable[[Any, BaseException | None], object]
) -> None:
    """Calls `receive(value, error)` on the core's callback thread, once `ref` is ready."""

    def read_result() -> None:
        try:
            value = _core.get(ref)
        except BaseException as error:
            receive(None, error.with_traceback(None))
        else:
            receive(value, None)

    _core.call_when_ready(ref, read_result)


def _complete_future(future: Any, value: Any, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


def create_future(ref: _core.ObjectRef[T]) -> "concurrent.futures.Future[T]":
    """Implements `ObjectRef.future`. Cancelling the future does not cancel the task."""
    import concurrent.futures

    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def receive(value: T, error: BaseException | None) -> None:
        if future.set_running_or_notify_cancel():
            _complete_future(future, value, error)

    _call_with_result(ref, receive)
    return future


def create_asyncio_future(ref: _core.ObjectRef[T]) -> "asyncio.Future[T]":
    """Implements `ObjectRef.as_future` and `await ref`."""
    import asyncio

    loop = asyncio.get_event_loop()
    future: asyncio.Future[T] = loop.create_future()

    def receive(value: T, error: BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(_complete_future, future, value, error)

    _call_with_result(ref, receive)
    return future
