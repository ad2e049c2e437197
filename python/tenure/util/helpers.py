"""Iteration over results in the order of completion."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tenure


def as_completed(
    refs: Sequence[tenure.ObjectRef[Any]], *, chunk_size: int = 10, yield_obj_refs: bool = False
) -> Iterator[Any]:
    """Yields the values of `refs` as they become ready, or with `yield_obj_refs` the refs.

    It waits for `chunk_size` of them at a time.
    """
    return _iterate_completed(iter(refs), None, chunk_size, yield_obj_refs)


def map_unordered(
    fn: Any,
    items: Iterable[Any],
    *,
    backpressure_size: int | None = 100,
    chunk_size: int = 10,
    yield_obj_refs: bool = False,
) -> Iterator[Any]:
    """Like `as_completed`, for `fn.remote(item)` of each of `items`.

    At most `backpressure_size + chunk_size` calls are pending, or any number if it is None.
    """
    if backpressure_size is not None and backpressure_size <= 0:
        raise ValueError(f"Invalid backpressure_size {backpressure_size}: expected 1 or more.")
    window_size = None if backpressure_size is None else backpressure_size + chunk_size
    return _iterate_completed(map(fn.remote, items), window_size, chunk_size, yield_obj_refs)


def _iterate_completed(
    refs: Iterator[tenure.ObjectRef[Any]],
    window_size: int | None,
    chunk_size: int,
    yield_refs: bool,
) -> Iterator[Any]:
    if chunk_size < 1:
        raise ValueError(f"Invalid chunk_size {chunk_size}: expected 1 or more.")
    pending = list(itertools.islice(refs, window_size))
    while pending:
        ready, pending = tenure.wait(pending, num_returns=min(chunk_size, len(pending)))
        pending.extend(itertools.islice(refs, len(ready)))
        yield from ready if yield_refs else tenure.get(ready)
