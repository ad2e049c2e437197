"""Runs an actor's deferred calls on event loops, or on the threads of concurrency groups.

The core decides when a call may start, so these have no queues or limits of their own.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from tenure import _core, exceptions
from tenure._calls import load_worker_options
from tenure._core import Call, ReturnMode
from tenure._execution import context, results


class _PendingCall:
    """A call and its function, which is bound to the arguments."""

    def __init__(self, call: Call, function: Callable[[], Any]) -> None:
        self.call = call
        self._functions = [function]

    def invoke_function(self) -> Any:
        """Retains no argument afterwards, so that the caller sees them released at the reply."""
        _core.deferred_call.set(self.call)
        if self.call.is_stop_requested():
            raise exceptions.TaskCancelledError
        return self._functions.pop()()


class _ThreadGroup:
    def __init__(self, name: str, thread_count: int) -> None:
        self._pool = concurrent.futures.ThreadPoolExecutor(thread_count, f"tenure-{name}")

    def submit_call(self, pending: _PendingCall) -> None:
        self._pool.submit(contextvars.Context().run, self._run_call, pending)

    @staticmethod
    def _run_call(pending: _PendingCall) -> None:
        try:
            results.send_results(pending.call, pending.invoke_function())
        except BaseException as error:
            results.send_error(pending.call, error)
        finally:
            pending.call.finish()


async def _iterate_async(items: Iterator[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def _run_async_call(pending: _PendingCall) -> None:
    call = pending.call
    result = pending.invoke_function()
    if inspect.iscoroutine(result):
        result = await result
    if inspect.isasyncgen(result):
        await results.send_async_results(call, result)
    elif call.return_mode is ReturnMode.STREAM:
        await results.send_async_results(call, _iterate_async(iter(result)))
    else:
        results.send_results(call, result)


class _LoopGroup:
    """An event loop on a thread of its own."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._started_tasks: dict[str, asyncio.Task[Any]] = {}
        threading.Thread(target=self._run_loop, name=f"tenure-{name}", daemon=True).start()

    def submit_call(self, pending: _PendingCall) -> None:
        self.loop.call_soon_threadsafe(self.loop.create_task, self._run_call(pending))

    def cancel_calls(self, task_ids: list[str]) -> None:
        """A call that has not started finds its stop request when it does."""

        def cancel_started_tasks() -> None:
            for task_id in task_ids:
                if task_id in self._started_tasks:
                    self._started_tasks[task_id].cancel()

        self.loop.call_soon_threadsafe(cancel_started_tasks)

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self.loop)
        self.loop.run_forever()

    async def _run_call(self, pending: _PendingCall) -> None:
        task_id = pending.call.task_id
        task = asyncio.current_task()
        assert task is not None
        self._started_tasks[task_id] = task
        try:
            await _run_async_call(pending)
        except BaseException as error:
            results.send_error(pending.call, error)
        finally:
            del self._started_tasks[task_id]
            pending.call.finish()


class Dispatcher:
    def __init__(self, settings: context.ActorSettings, is_async: bool) -> None:
        limits = {"": settings.max_concurrency, **settings.concurrency_groups}
        self._loops = {name: _LoopGroup(name or "loop") for name in limits if is_async}
        self._groups: dict[str, _LoopGroup | _ThreadGroup] = {
            name: self._loops.get(name) or _ThreadGroup(name or "default", limit)
            for name, limit in limits.items()
        }
        if is_async:
            _core.wait_for_stop_requests(False)  # starts recording them
            threading.Thread(target=self._cancel_calls, name="tenure-cancel", daemon=True).start()

    def submit_call(self, call: Call, function: Callable[[], Any]) -> None:
        group = self._groups[load_worker_options(call.worker_options).get("concurrency_group", "")]
        call.defer()
        try:
            group.submit_call(_PendingCall(call, function))
        except Exception as error:  # such as a failure to start a thread
            results.send_error(call, error)
            call.finish()

    def run_on_loop(self, function: Callable[[], Any]) -> Any:
        """Calls `function` on the default event loop, awaits its coroutine, and waits for both."""

        async def run_function() -> tuple[Any, BaseException | None]:
            try:
                result = function()
                return (await result if inspect.iscoroutine(result) else result), None
            except BaseException as error:  # SystemExit would stop the loop
                return None, error

        future = asyncio.run_coroutine_threadsafe(run_function(), self._loops[""].loop)
        result, error = future.result()
        if error is not None:
            raise error
        return result

    def _cancel_calls(self) -> None:
        while True:
            task_ids = _core.wait_for_stop_requests(True)
            for group in self._loops.values():
                group.cancel_calls(task_ids)
