"""A first-in, first-out queue that tasks, actors and drivers share."""

from __future__ import annotations

import asyncio
import queue
from collections.abc import Iterable
from typing import Any

import tenure


class Empty(queue.Empty):
    """The queue has too few items."""


class Full(queue.Full):
    """The queue has too little capacity."""


class _QueueActor:
    def __init__(self, maxsize: int) -> None:
        self.maxsize = maxsize
        self.queue: asyncio.Queue[Any] = asyncio.Queue(maxsize)

    def qsize(self) -> int:
        return self.queue.qsize()

    def empty(self) -> bool:
        return self.queue.empty()

    def full(self) -> bool:
        return self.queue.full()

    async def put(self, item: Any, timeout: float | None = None) -> None:
        if not self.queue.full():
            self.queue.put_nowait(item)
            return
        try:
            await asyncio.wait_for(self.queue.put(item), timeout)
        except asyncio.TimeoutError:  # noqa: UP041 (it differs from TimeoutError in Python 3.10)
            raise Full(f"The queue has its maxsize of {self.maxsize} items.") from None

    async def get(self, timeout: float | None = None) -> Any:
        if not self.queue.empty():
            return self.queue.get_nowait()
        try:
            return await asyncio.wait_for(self.queue.get(), timeout)
        except asyncio.TimeoutError:  # noqa: UP041
            raise Empty("The queue has no item.") from None

    def put_nowait_batch(self, items: list[Any]) -> None:
        if 0 < self.maxsize < self.qsize() + len(items):
            raise Full(
                f"Cannot add {len(items)} items: the queue has {self.qsize()}, and its maxsize is "
                f"{self.maxsize}."
            )
        for item in items:
            self.queue.put_nowait(item)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        if num_items > self.qsize():
            raise Empty(f"Cannot take {num_items} items: the queue has {self.qsize()}.")
        return [self.queue.get_nowait() for _ in range(num_items)]


def _resolve_timeout(block: bool, timeout: float | None) -> float | None:
    if not block:
        return 0
    if timeout is not None and timeout < 0:
        raise ValueError(f"Invalid timeout {timeout}: expected a non-negative number or None.")
    return timeout


class Queue:
    """Has the methods of `queue.Queue`, and can be passed to tasks and actors.

    The items are in an actor, which is created with `actor_options`. A `maxsize` of 0 or less means
    no limit.
    """

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        self.maxsize = maxsize
        self.actor: Any = tenure.remote(_QueueActor).options(**actor_options or {}).remote(maxsize)

    def __len__(self) -> int:
        return self.qsize()

    def qsize(self) -> int:
        """Returns the number of items."""
        return int(tenure.get(self.actor.qsize.remote()))

    size = qsize

    def empty(self) -> bool:
        """Returns whether there is no item."""
        return bool(tenure.get(self.actor.empty.remote()))

    def full(self) -> bool:
        """Returns whether there are `maxsize` items."""
        return bool(tenure.get(self.actor.full.remote()))

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        """Appends `item`. Raises `Full` after `timeout` seconds, or at once unless `block`."""
        tenure.get(self.actor.put.remote(item, _resolve_timeout(block, timeout)))

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        """Like `put`, for a coroutine."""
        await self.actor.put.remote(item, _resolve_timeout(block, timeout))

    def put_nowait(self, item: Any) -> None:
        """Equivalent to `put(item, block=False)`."""
        self.put(item, block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        """Appends all of `items`, or raises `Full` and appends none."""
        tenure.get(self.actor.put_nowait_batch.remote(list(items)))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Takes the oldest item. Raises `Empty` after `timeout` seconds, or unless `block`."""
        return tenure.get(self.actor.get.remote(_resolve_timeout(block, timeout)))

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        """Like `get`, for a coroutine."""
        return await self.actor.get.remote(_resolve_timeout(block, timeout))

    def get_nowait(self) -> Any:
        """Equivalent to `get(block=False)`."""
        return self.get(block=False)

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        """Takes the oldest `num_items` items, or raises `Empty` and takes none."""
        if not isinstance(num_items, int):
            raise TypeError(f"Invalid num_items {num_items!r}: expected an int.")
        if num_items < 0:
            raise ValueError(f"Invalid num_items {num_items}: expected 0 or more.")
        return list(tenure.get(self.actor.get_nowait_batch.remote(num_items)))

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        """Stops the actor. Unless `force`, its queued calls first get `grace_period_s` seconds."""
        actor, self.actor = self.actor, None
        if actor is None:
            return
        if not force:
            tenure.wait([actor.__ray_terminate__.remote()], timeout=grace_period_s)
        tenure.kill(actor)
