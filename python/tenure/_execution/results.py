"""Sends a call's results, or its exception, for every `num_returns`."""

import contextlib
import inspect
import itertools
import os
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from tenure import _core, _errors, _worker, exceptions
from tenure._calls import load_worker_options
from tenure._core import Call, ReturnMode, StreamStatus
from tenure._execution import context
from tenure._generators import DynamicObjectRefGenerator

_END = object()


def send_results(call: Call, result: Any) -> None:
    """Sends what the function returned. An exception must be passed to `send_error`."""
    mode = call.return_mode
    if call.exits_actor:
        _send_exit_error(call)
    elif _core.is_actor_call_cancelled():
        raise exceptions.TaskCancelledError
    elif mode is ReturnMode.SINGLE:
        call.return_value(result)
    elif mode is ReturnMode.STREAM:
        _send_stream(call, iter(result))
    elif mode is ReturnMode.DYNAMIC:
        _send_dynamic(call, iter(result))
    elif inspect.isgenerator(result) or mode is ReturnMode.SPLIT:
        _send_split(call, result)
    else:
        call.return_value(None)


def _send_stream(call: Call, items: Iterator[Any]) -> None:
    while call.wait_for_stream() is StreamStatus.WRITABLE:
        item = next(items, _END)
        if item is _END:
            return
        call.write_item(item)
        del item  # so that the objects that only it refers to become the caller's
    if inspect.isgenerator(items):
        items.close()


def _send_dynamic(call: Call, items: Iterator[Any]) -> None:
    refs = []
    try:
        for item in items:
            refs.append(_core.put(item))
    except Exception as error:
        if _should_retry(call, error):
            raise
        refs.append(_core.put_error(_serialize_error(call, error)))
    call.return_value(DynamicObjectRefGenerator(refs))


def _describe_count_mismatch(count: int | str, expected_count: int) -> str:
    return f"The call has num_returns={expected_count}, but its function produced {count} values."


def _send_split(call: Call, result: Any) -> None:
    if call.return_mode is ReturnMode.NONE:
        for _ in result:
            pass
        call.return_value(None)
        return
    expected_count = call.return_count
    if hasattr(result, "__len__") and len(result) != expected_count:
        raise ValueError(_describe_count_mismatch(len(result), expected_count))
    items = iter(result)
    try:
        for item in itertools.islice(items, expected_count):
            call.return_value(item)
            del item  # a generator's items need not fit in memory together
        if call.returned_count < expected_count:
            raise ValueError(_describe_count_mismatch(call.returned_count, expected_count))
    except Exception as error:
        if call.returned_count == 0 or _should_retry(call, error):
            raise
        # The items that a generator has yielded keep their values.
        call.return_error(_serialize_error(call, error))
        return
    if next(items, _END) is not _END:
        raise ValueError(_describe_count_mismatch("more", expected_count))


async def send_async_results(call: Call, items: AsyncIterator[Any]) -> None:
    """As `send_results`, for an async generator. It never blocks the event loop on the reader."""
    if call.return_mode is not ReturnMode.STREAM:
        send_results(call, iter([item async for item in items]))
        return
    while (status := call.flush_stream()) is not StreamStatus.CLOSED:
        if status is StreamStatus.SUSPENDED:
            await call.get_resume_ref()
            continue
        item = await anext(items, _END)
        if item is _END:
            return
        call.write_item(item)
        del item
    if inspect.isasyncgen(items):
        await items.aclose()


def _should_retry(call: Call, error: BaseException) -> bool:
    retry_exceptions = load_worker_options(call.worker_options).get("retry_exceptions", False)
    if isinstance(retry_exceptions, bool):
        return retry_exceptions
    return isinstance(_errors.get_root_cause(error), tuple(retry_exceptions))


def _serialize_error(call: Call, error: BaseException) -> bytes:
    traceback_text = _errors.format_traceback(error)
    return _errors.serialize_task_error(error, call.function_name, traceback_text, os.getpid())


def _send_exit_error(call: Call) -> None:
    message = f"The actor {context.EXIT_CAUSE}"
    payload = _errors.serialize_runtime_error(exceptions.ActorDiedError(message))
    if call.return_mode is ReturnMode.STREAM or call.is_constructor:
        call.set_failure("ActorDiedError", message, message, payload, False, False)
    else:
        call.return_error(payload)  # as a value, so that it is never reported as unread


def _is_interruption(error: BaseException) -> bool:
    asyncio = sys.modules.get("asyncio")
    return isinstance(error, KeyboardInterrupt | exceptions.TaskCancelledError) or (
        asyncio is not None and isinstance(error, asyncio.CancelledError)
    )


def send_error(call: Call, error: BaseException) -> None:
    """Fails `call`, whose function raised `error`."""
    if call.exits_actor:
        _send_exit_error(call)
        return
    if isinstance(error, SystemExit) and not isinstance(error, exceptions.RayTaskError):
        _worker.exit_process(error)
    if isinstance(error, ImportError):
        error.add_note(f"The import ran on node {_core.get_runtime_context().node_id}.")
    cause = _errors.get_root_cause(error)
    message = ""
    with contextlib.suppress(Exception):
        message = str(cause)
    traceback_text = _errors.format_traceback(error)
    payload = _errors.serialize_task_error(error, call.function_name, traceback_text, os.getpid())
    is_cancelled = _is_interruption(error) and call.is_stop_requested()
    should_retry = not is_cancelled and _should_retry(call, error)
    call.set_failure(
        type(cause).__name__, message, traceback_text.rstrip(), payload, should_retry, is_cancelled
    )
