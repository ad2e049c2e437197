"""The actor that lives in this worker."""

import functools
import gc
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

from tenure import _actor_metadata, _core
from tenure._execution import context


class ActorInstance:
    """Holds the user's object, resolves its methods, and destroys it."""

    def __init__(self, cls: type, settings: context.ActorSettings) -> None:
        self.settings = settings
        self.metadata = _actor_metadata.load_metadata(settings.metadata)
        # If so, each call goes to `dispatch_call`, and otherwise directly to its method.
        self.defers_calls = self.metadata.defers_calls
        self._class = cls
        self._object: Any = None
        if self.defers_calls:
            # Imported here, because asyncio would slow the start of every other actor.
            from tenure._execution.dispatcher import Dispatcher

            self._dispatcher = Dispatcher(settings, self.metadata.is_async)

    def construct_object(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._object = self._run_hook(functools.partial(self._class, *args, **kwargs))

    def resolve_method(self, name: str) -> tuple[Callable[..., Any], str]:
        """Returns the bound method and its full name. An attribute of the object cannot hide it."""
        built_in_methods: dict[str, Callable[..., Any]] = {
            "__ray_ready__": lambda: True,
            "__ray_terminate__": context.request_actor_exit,
            "__ray_call__": lambda fn, *args, **kwargs: fn(self._object, *args, **kwargs),
        }
        member = inspect.getattr_static(self._class, name, None)
        if member is None:
            method = built_in_methods[name]
        elif inspect.ismethod(member):
            method = member
        else:
            method = member.__get__(self._object, self._class)
        return method, f"{self.metadata.module}.{self.metadata.name}.{name}"

    def dispatch_call(
        self, call: _core.Call, method: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> None:
        self._dispatcher.submit_call(call, functools.partial(method, *args, **kwargs))

    def destroy(self) -> None:
        try:
            if hasattr(self._class, "__ray_shutdown__"):
                self._run_hook(self._object.__ray_shutdown__)
        except Exception:
            traceback.print_exc()
        is_in_cycle = sys.getrefcount(self._object) > 2
        self._object = None
        if is_in_cycle:
            gc.collect()  # this process may outlive the object, whose refs must be released

    def _run_hook(self, function: Callable[[], Any]) -> Any:
        """An async actor's hooks run on its event loop, so that they can create tasks."""
        return self._dispatcher.run_on_loop(function) if self.metadata.is_async else function()


def create_instance(
    call: _core.Call, cls: type, settings: context.ActorSettings, /, *args: Any, **kwargs: Any
) -> ActorInstance:
    if settings.concurrency_groups:
        limits = [settings.max_concurrency, *settings.concurrency_groups.values()]
        call.set_concurrency_groups(limits)
    instance = ActorInstance(cls, settings)
    context.current_actor = instance
    instance.construct_object(args, kwargs)
    return instance
