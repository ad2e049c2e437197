"""The objects through which a Pool's results are read."""

from __future__ import annotations

import collections
import concurrent.futures
import multiprocessing
import threading
from collections.abc import Callable, Iterator
from typing import Any


class PoolTaskError(Exception):
    """The result of a call that raised `underlying`."""

    def __init__(self, underlying: BaseException) -> None:
        super().__init__(underlying)
        self.underlying = underlying


# One result for each call of a chunk. The future itself never fails.
ChunkFuture = concurrent.futures.Future[list[Any]]
Callback = Callable[[Any], object] | None


class AsyncResult:
    """The result of `apply_async` or `map_async`, as `multiprocessing.pool.AsyncResult`."""

    def __init__(
        self,
        chunks: list[ChunkFuture],
        is_single: bool,
        callback: Callback,
        error_callback: Callback,
    ) -> None:
        self._chunks = chunks
        self._is_single = is_single
        self._callback = callback
        self._error_callback = error_callback
        self._value: Any = []
        self._error: BaseException | None = None
        self._ready = threading.Event()
        self._lock = threading.Lock()
        self._pending_count = len(chunks)
        if not chunks:
            self._finish()
        for chunk in chunks:
            chunk.add_done_callback(self._on_chunk_done)

    def ready(self) -> bool:
        """Returns whether every call has finished."""
        return self._ready.is_set()

    def successful(self) -> bool:
        """Returns whether no call raised. Raises `ValueError` unless `ready()`."""
        if not self.ready():
            raise ValueError(f"{self!r} is not ready.")
        return self._error is None

    def wait(self, timeout: float | None = None) -> None:
        """Waits until `ready()`, for at most `timeout` seconds."""
        self._ready.wait(timeout)

    def get(self, timeout: float | None = None) -> Any:
        """Returns the result, or raises the first error or `multiprocessing.TimeoutError`."""
        if not self._ready.wait(timeout):
            raise multiprocessing.TimeoutError(f"The result was not ready within {timeout} s.")
        if self._error is not None:
            raise self._error
        return self._value

    def _on_chunk_done(self, _: ChunkFuture) -> None:
        with self._lock:
            self._pending_count -= 1
            if self._pending_count > 0:
                return
        self._finish()

    def _finish(self) -> None:
        results = [result for chunk in self._chunks for result in chunk.result()]
        self._chunks = []
        errors = (result.underlying for result in results if isinstance(result, PoolTaskError))
        self._error = next(errors, None)
        self._value = results[0] if self._is_single else results
        try:
            if self._error is None and self._callback is not None:
                self._callback(self._value)
            if self._error is not None and self._error_callback is not None:
                self._error_callback(self._error)
        finally:
            self._ready.set()


class IMapIterator:
    """The results of `imap` or `imap_unordered`. A call that raised yields a `PoolTaskError`."""

    def __init__(self, chunks: Iterator[ChunkFuture], window_size: int, is_ordered: bool) -> None:
        """Advancing `chunks` submits one. At most `window_size` are submitted but unread."""
        self._unsubmitted_chunks = chunks
        self._is_ordered = is_ordered
        self._unread_count = 0
        # Ordered: every unread chunk. Unordered: those that have finished.
        self._chunks: collections.deque[ChunkFuture] = collections.deque()
        self._chunk_done = threading.Condition()
        self._results: collections.deque[Any] = collections.deque()
        for _ in range(window_size):
            self.submit_chunk()

    def __iter__(self) -> IMapIterator:
        return self

    def __next__(self) -> Any:
        return self.next()

    def next(self, timeout: float | None = None) -> Any:
        """Returns the next result. Raises `multiprocessing.TimeoutError` at the timeout."""
        if not self._results:
            if self._unread_count == 0:
                raise StopIteration
            with self._chunk_done:
                if not self._chunk_done.wait_for(self._has_finished_chunk, timeout):
                    raise multiprocessing.TimeoutError(f"No result was ready within {timeout} s.")
                self._results.extend(self._chunks.popleft().result())
            self._unread_count -= 1
            self.submit_chunk()
        return self._results.popleft()

    def submit_chunk(self) -> bool:
        """Submits the next chunk of the input. Returns False if there is none."""
        chunk = next(self._unsubmitted_chunks, None)
        if chunk is None:
            return False
        self._unread_count += 1
        if self._is_ordered:
            self._chunks.append(chunk)
        chunk.add_done_callback(self._on_chunk_done)
        return True

    def _has_finished_chunk(self) -> bool:
        return bool(self._chunks) and self._chunks[0].done()

    def _on_chunk_done(self, chunk: ChunkFuture) -> None:
        with self._chunk_done:
            if not self._is_ordered:
                self._chunks.append(chunk)
            self._chunk_done.notify_all()
