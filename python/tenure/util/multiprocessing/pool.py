"""The Pool and its worker actors."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import itertools
import math
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tenure
from tenure.util.multiprocessing.results import (
    AsyncResult,
    Callback,
    ChunkFuture,
    IMapIterator,
    PoolTaskError,
)

Function = Callable[..., Any]
Chunk = list[tuple[Any, ...]]  # the positional arguments of each call

# As in multiprocessing.Pool, so that chunks of unequal duration are balanced.
_CHUNKS_PER_PROCESS = 4


class _PoolWorker:
    def __init__(self, initializer: Function | None, initargs: Iterable[Any]) -> None:
        if initializer is not None:
            initializer(*initargs)

    def run_chunk(self, function: Function, chunk: Chunk) -> tuple[list[Any], dict[int, str]]:
        """Returns each call's result, and by index the traceback of each call that raised."""
        results = []
        tracebacks = {}
        for index, arguments in enumerate(chunk):
            try:
                results.append(function(*arguments))
            except Exception as error:
                results.append(PoolTaskError(error))
                tracebacks[index] = traceback.format_exc()
        return results, tracebacks


class RemoteTraceback(Exception):  # noqa: N818 (multiprocessing's name)
    """The `__cause__` of a call's exception: its traceback in the worker, as text."""


@dataclasses.dataclass
class _Worker:
    actor: Any
    pending_chunk_count: int = 0
    submitted_chunk_count: int = 0


def _split_into_chunks(calls: Iterator[tuple[Any, ...]], chunksize: int) -> Iterator[Chunk]:
    if chunksize < 1:
        raise ValueError(f"Invalid chunksize {chunksize}: expected 1 or more.")
    return iter(lambda: list(itertools.islice(calls, chunksize)), [])


class Pool:
    """Has the methods of `multiprocessing.Pool`, and runs the calls in actors.

    It calls `init(address=ray_address)` unless Tenure is initialized. `processes` defaults to the
    cluster's CPUs. `ray_remote_args` are the actors' options. An actor is replaced after
    `maxtasksperchild` chunks. `context` has no effect.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Function | None = None,
        initargs: Iterable[Any] | None = None,
        maxtasksperchild: int | None = None,
        context: object = None,
        ray_address: str | None = None,
        ray_remote_args: Mapping[str, Any] | None = None,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError(f"Invalid processes {processes}: expected 1 or more.")
        if not tenure.is_initialized():
            tenure.init(address=ray_address)
        worker_class = tenure.remote(_PoolWorker).options(
            **{"scheduling_strategy": "SPREAD", **(ray_remote_args or {})}
        )
        self._create_actor = functools.partial(
            worker_class.remote, initializer, tuple(initargs or ())
        )
        self._max_chunks_per_worker = maxtasksperchild or math.inf
        self._process_count = processes or max(int(tenure.cluster_resources().get("CPU", 1)), 1)
        self._is_closed = False
        self._iterators: weakref.WeakSet[IMapIterator] = weakref.WeakSet()
        # It guards the members below, and is notified when a chunk finishes.
        self._condition = threading.Condition()
        self._pending_chunk_count = 0
        self._workers = [_Worker(self._create_actor()) for _ in range(self._process_count)]
        tenure.get([worker.actor.__ray_ready__.remote() for worker in self._workers])

    def __enter__(self) -> Pool:
        self._check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def apply(
        self,
        func: Function,
        args: Iterable[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        """Returns `func(*args, **kwargs)`."""
        return self.apply_async(func, args, kwargs).get()

    def apply_async(
        self,
        func: Function,
        args: Iterable[Any] | None = None,
        kwargs: dict[str, Any] | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
        *,
        kwds: dict[str, Any] | None = None,
    ) -> AsyncResult:
        """Starts `func(*args, **kwargs)`. `kwds` is multiprocessing's name for `kwargs`."""
        self._check_open()
        function = functools.partial(func, **(kwargs or {}), **(kwds or {}))
        chunk = self._submit_chunk(function, [() if args is None else tuple(args)])
        return AsyncResult([chunk], True, callback, error_callback)

    def map(self, func: Function, iterable: Iterable[Any], chunksize: int | None = None) -> Any:
        """Returns the list of `func(item)` for each item."""
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: Function,
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        """Starts `map`."""
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(
        self, func: Function, iterable: Iterable[Iterable[Any]], chunksize: int | None = None
    ) -> Any:
        """Returns the list of `func(*item)` for each item."""
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Function,
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult:
        """Starts `starmap`."""
        self._check_open()
        calls = [tuple(arguments) for arguments in iterable]
        if chunksize is None:
            chunksize = max(math.ceil(len(calls) / (_CHUNKS_PER_PROCESS * self._process_count)), 1)
        # While it is held no chunk counts as finished, so the workers get equal shares.
        with self._condition:
            chunks = [
                self._submit_chunk(func, chunk)
                for chunk in _split_into_chunks(iter(calls), chunksize)
            ]
        return AsyncResult(chunks, False, callback, error_callback)

    def imap(self, func: Function, iterable: Iterable[Any], chunksize: int = 1) -> IMapIterator:
        """Like `map`, but reads `iterable` lazily, and yields each result when it is ready."""
        return self._start_iterator(func, iterable, chunksize, is_ordered=True)

    def imap_unordered(
        self, func: Function, iterable: Iterable[Any], chunksize: int = 1
    ) -> IMapIterator:
        """Like `imap`, in the order of completion."""
        return self._start_iterator(func, iterable, chunksize, is_ordered=False)

    def close(self) -> None:
        """Refuses further calls. Those already submitted still run."""
        self._is_closed = True

    def terminate(self) -> None:
        """Closes the pool and kills its actors. Unfinished calls fail."""
        self.close()
        self._iterators.clear()
        for worker in self._workers:
            tenure.kill(worker.actor)

    def join(self) -> None:
        """Waits for all submitted calls, and releases the actors. The pool must be closed."""
        if not self._is_closed:
            raise ValueError("Cannot join a Pool that is still running: call close() first.")
        for iterator in list(self._iterators):
            while iterator.submit_chunk():
                pass
        with self._condition:
            self._condition.wait_for(lambda: self._pending_chunk_count == 0)
        self.terminate()

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("Pool not running: it has been closed.")

    def _start_iterator(
        self, function: Function, items: Iterable[Any], chunksize: int, is_ordered: bool
    ) -> IMapIterator:
        self._check_open()
        chunks = _split_into_chunks(zip(items), chunksize)
        futures = (self._submit_chunk(function, chunk) for chunk in chunks)
        iterator = IMapIterator(futures, _CHUNKS_PER_PROCESS * self._process_count, is_ordered)
        self._iterators.add(iterator)
        return iterator

    def _submit_chunk(self, function: Function, chunk: Chunk) -> ChunkFuture:
        with self._condition:
            worker = min(
                self._workers,
                key=lambda worker: (worker.pending_chunk_count, worker.submitted_chunk_count),
            )
            ref = worker.actor.run_chunk.remote(function, chunk)
            worker.pending_chunk_count += 1
            worker.submitted_chunk_count += 1
            self._pending_chunk_count += 1
            if worker.submitted_chunk_count % self._max_chunks_per_worker == 0:
                worker.actor = self._create_actor()
        future: ChunkFuture = concurrent.futures.Future()
        on_done = functools.partial(self._finish_chunk, worker, len(chunk), future)
        ref.future().add_done_callback(on_done)
        return future

    def _finish_chunk(
        self,
        worker: _Worker,
        call_count: int,
        future: ChunkFuture,
        reply: concurrent.futures.Future[Any],
    ) -> None:
        if (error := reply.exception()) is not None:
            results = [PoolTaskError(error)] * call_count
        else:
            results, tracebacks = reply.result()
            for index, text in tracebacks.items():
                results[index].underlying.__cause__ = RemoteTraceback(f"\n{text}")
        with self._condition:
            worker.pending_chunk_count -= 1
        future.set_result(results)  # runs the user's callbacks, which join() must wait for
        with self._condition:
            self._pending_chunk_count -= 1
            self._condition.notify_all()
