"""A fixed set of actors that share a queue of calls."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tenure
from tenure.actor import ActorHandle

# Submits a call for a value to an actor, and returns its ref, or its list of refs.
SubmitFunction = Callable[[ActorHandle[Any], Any], Any]


class ActorPool:
    """Gives each submitted value to an idle actor, one call for each actor at a time.

    It is not thread-safe. An actor becomes idle when its result is taken.
    """

    def __init__(self, actors: Iterable[ActorHandle[Any]]) -> None:
        self._idle_actors = list(actors)
        self._pending_submits: collections.deque[tuple[SubmitFunction, Any]] = collections.deque()
        # The actor and the refs of each call by its first ref, in the order of submission.
        self._running_calls: dict[tenure.ObjectRef[Any], tuple[ActorHandle[Any], Any]] = {}
        # Calls from before the latest map(), whose results are discarded.
        self._abandoned_calls: dict[tenure.ObjectRef[Any], ActorHandle[Any]] = {}

    def submit(self, fn: SubmitFunction, value: Any) -> None:
        """Calls `fn(actor, value)` as soon as an actor is idle."""
        if not self._idle_actors:
            self._pending_submits.append((fn, value))
            return
        refs = fn(self._idle_actors[-1], value)
        first_ref = refs[0] if isinstance(refs, list) else refs
        self._running_calls[first_ref] = (self._idle_actors.pop(), refs)

    def map(self, fn: SubmitFunction, values: Iterable[Any]) -> Iterator[Any]:
        """Submits each of `values`, and returns their results in order.

        The results of earlier submissions that have not been taken are discarded.
        """
        return self._map(fn, values, self.get_next)

    def map_unordered(self, fn: SubmitFunction, values: Iterable[Any]) -> Iterator[Any]:
        """Like `map`, but returns the results in the order of completion."""
        return self._map(fn, values, self.get_next_unordered)

    def has_next(self) -> bool:
        """Returns whether a submitted value's result has not been taken."""
        return bool(self._running_calls or self._pending_submits)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """Returns the result of the oldest submission.

        Raises `TimeoutError` after `timeout` seconds, and with `ignore_if_timedout` also discards
        that submission. Raises `StopIteration` if there is none.
        """
        self._wait_for_running_call(timeout)
        return self._take_result([next(iter(self._running_calls))], timeout, ignore_if_timedout)

    def get_next_unordered(
        self, timeout: float | None = None, ignore_if_timedout: bool = False
    ) -> Any:
        """Like `get_next`, but returns the result of any finished submission."""
        self._wait_for_running_call(timeout)
        return self._take_result(list(self._running_calls), timeout, ignore_if_timedout)

    def has_free(self) -> bool:
        """Returns whether a submission would start immediately."""
        self._reclaim_actors(timeout=0)
        return bool(self._idle_actors)

    def pop_idle(self) -> ActorHandle[Any] | None:
        """Removes and returns an idle actor, or returns None."""
        return self._idle_actors.pop() if self.has_free() else None

    def push(self, actor: ActorHandle[Any]) -> None:
        """Adds `actor`. Raises `ValueError` if it is in the pool already."""
        running_actors = [running_actor for running_actor, _ in self._running_calls.values()]
        if actor in (*self._idle_actors, *running_actors, *self._abandoned_calls.values()):
            raise ValueError(f"{actor!r} is already in this ActorPool.")
        self._release_actor(actor)

    def _map(
        self, fn: SubmitFunction, values: Iterable[Any], get_result: Callable[[], Any]
    ) -> Iterator[Any]:
        self._pending_submits.clear()
        for ref in list(self._running_calls):
            self._abandon_call(ref)
        self._reclaim_actors(timeout=0)
        for value in values:
            self.submit(fn, value)

        def iterate_results() -> Iterator[Any]:
            while self.has_next():
                yield get_result()

        return iterate_results()

    def _wait_for_running_call(self, timeout: float | None) -> None:
        if not self.has_next():
            raise StopIteration("The ActorPool has no more results.")
        self._reclaim_actors(timeout=0 if self._running_calls else timeout)
        if self._running_calls:
            return
        if self._abandoned_calls:
            raise TimeoutError(f"No actor of the ActorPool became idle within {timeout} s.")
        raise ValueError("The ActorPool has submitted values, but no actor.")

    def _take_result(
        self,
        candidates: list[tenure.ObjectRef[Any]],
        timeout: float | None,
        discard_on_timeout: bool,
    ) -> Any:
        ready, _ = tenure.wait(candidates, timeout=timeout)
        if not ready:
            if discard_on_timeout:
                self._abandon_call(candidates[0])
            raise TimeoutError(f"No result of the ActorPool was ready within {timeout} s.")
        actor, refs = self._running_calls.pop(ready[0])
        self._release_actor(actor)
        return tenure.get(refs)

    def _abandon_call(self, ref: tenure.ObjectRef[Any]) -> None:
        self._abandoned_calls[ref], _ = self._running_calls.pop(ref)

    def _reclaim_actors(self, timeout: float | None) -> None:
        """Releases the actors of finished abandoned calls, waiting `timeout` for the first."""
        while self._abandoned_calls:
            ready, _ = tenure.wait(list(self._abandoned_calls), timeout=timeout, fetch_local=False)
            if not ready:
                return
            self._release_actor(self._abandoned_calls.pop(ready[0]))
            timeout = 0

    def _release_actor(self, actor: ActorHandle[Any]) -> None:
        self._idle_actors.append(actor)
        if self._pending_submits:
            self.submit(*self._pending_submits.popleft())
