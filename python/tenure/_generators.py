"""The results of generator tasks."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any, Generic, NoReturn, Self, TypeVar

from tenure import _core
from tenure._core import ObjectRef
from tenure.exceptions import GetTimeoutError, RaySystemError

T = TypeVar("T")

_MAX_DISCARD_BATCH = 1000


def _discard_items(stream: ObjectRef[None]) -> None:
    """Drops each item as it arrives, and never waits. Closing the stream would cancel its task."""
    with contextlib.suppress(RaySystemError):  # the session has ended
        with contextlib.suppress(GetTimeoutError):
            for _ in range(_MAX_DISCARD_BATCH):
                if _core.read_stream(stream, 0) is None:
                    _core.close_stream(stream)
                    return
        ready_ref = _core.get_stream_ready_ref(stream)
        _core.call_when_ready(ready_ref, functools.partial(_discard_items, stream))


class ObjectRefGenerator(Generic[T]):
    """Yields a ref to each item of a generator task, as soon as the task has yielded it.

    If the task fails, the last ref has its error. Dropping this object frees the unread items, and
    the task continues, as in Ray.
    """

    def __init__(self, stream: ObjectRef[None]) -> None:
        self._stream = stream
        self._peeked: ObjectRef[T] | None = None

    def __del__(self) -> None:
        if not sys.is_finalizing():
            _discard_items(self._stream)

    def __reduce__(self) -> NoReturn:
        raise TypeError("An ObjectRefGenerator cannot be serialized. Pass the refs that it yields")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ObjectRef[T]:
        ref = self._read_item(timeout=None)
        if ref is None:
            raise StopIteration
        return ref

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ObjectRef[T]:
        while True:
            try:
                ref = self._read_item(timeout=0)
            except GetTimeoutError:
                await self._get_ready_ref()
                continue
            if ref is None:
                raise StopAsyncIteration
            return ref

    def completed(self) -> ObjectRef[None]:
        """Returns a ref that is ready when the task has finished, and has its error, if any."""
        return self._stream

    def next_ready(self) -> bool:
        """Returns whether `next` would return a ref without waiting."""
        return self._peek_item() and self._peeked is not None

    def is_finished(self) -> bool:
        """Returns whether the task has finished and every ref has been read."""
        return self._peek_item() and self._peeked is None

    def _read_item(self, timeout: float | None) -> ObjectRef[T] | None:
        peeked = self._peeked
        self._peeked = None
        return peeked or _core.read_stream(self._stream, timeout)

    def _peek_item(self) -> bool:
        """Returns whether the next item, or the end, has arrived."""
        try:
            self._peeked = self._read_item(timeout=0)
        except GetTimeoutError:
            return False
        return True

    def _get_ready_ref(self) -> ObjectRef[Any]:
        return _core.put(None) if self._peeked else _core.get_stream_ready_ref(self._stream)


class DynamicObjectRefGenerator:
    """The value of a task with `num_returns="dynamic"`: a ref to each item that it yielded."""

    def __init__(self, refs: list[ObjectRef[Any]]) -> None:
        self._refs = refs

    def __iter__(self) -> Iterator[ObjectRef[Any]]:
        return iter(self._refs)

    def __len__(self) -> int:
        return len(self._refs)


def get_generator(argument: object) -> ObjectRefGenerator[Any]:
    """Implements `get` for an argument that is neither a ref nor a list."""
    if isinstance(argument, ObjectRefGenerator):
        return argument
    raise ValueError(
        f"Invalid argument of type {type(argument).__name__} for get(): expected an ObjectRef or a "
        "list of them."
    )


def wait_with_generators(
    waitables: list[Any], num_returns: int, timeout: float | None, fetch_local: bool
) -> tuple[list[Any], list[Any]]:
    """Implements `wait` for a list that has more than refs."""
    for waitable in waitables:
        if not isinstance(waitable, ObjectRef | ObjectRefGenerator):
            raise TypeError(
                f"Invalid element of type {type(waitable).__name__} for wait(): expected an "
                "ObjectRef or an ObjectRefGenerator."
            )
    if len(set(waitables)) != len(waitables):
        raise ValueError("Invalid list for wait(): expected no duplicate elements.")
    refs = [item if isinstance(item, ObjectRef) else item._get_ready_ref() for item in waitables]
    ready_refs, _ = _core.wait(
        refs, num_returns=num_returns, timeout=timeout, fetch_local=fetch_local
    )
    ready = set(ready_refs)
    pairs = list(zip(waitables, refs, strict=True))
    return (
        [waitable for waitable, ref in pairs if ref in ready],
        [waitable for waitable, ref in pairs if ref not in ready],
    )
