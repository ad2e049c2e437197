"""Functions that run as tasks."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tenure import _options, _scheduling, _signature
from tenure._calls import CallOptions, Definition, RemoteCallable, resolve_call_options

_DEFAULT_MAX_RETRIES = 3


class RemoteFunction(RemoteCallable):
    """A function decorated with `tenure.remote`.

    `remote(*args, **kwargs)` submits a call and returns at once: a ref by default, a list of refs
    with `num_returns` above 1, and an `ObjectRefGenerator` for a generator. An argument that is a
    ref is replaced by its value before the task starts. Refs inside other arguments stay refs.
    """

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError(
                f"Invalid task {function!r}: expected a function that is not async. Call it with "
                "asyncio.run in a synchronous function, or make it a method of an actor."
            )
        _options.validate_task_options(options)
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._name = getattr(function, "__name__", type(function).__name__)
        module = getattr(function, "__module__", None)
        self._definition = Definition(function, "remote function", f"{module}.{self._name}")
        self._parameters = _signature.describe_parameters(function)
        self._is_generator = inspect.isgeneratorfunction(function)
        self._default_options = dict(options)
        self._apply_invocation_decorator()

    @property
    def _function(self) -> Any:
        return self._definition.target

    def options(self, **options: Any) -> "RemoteFunction":
        """Returns this function with `options` in place of those that it was decorated with."""
        _options.validate_task_options(options)
        if "max_calls" in options:
            raise ValueError("Invalid option max_calls in options(): give it to tenure.remote.")
        copy = self._copy_with_options(options)
        copy._apply_invocation_decorator()
        return copy

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def __reduce__(self) -> tuple[Any, ...]:
        # The state is separate from the construction, since the function may refer to this object.
        return _create_empty_function, (), vars(self)

    def __repr__(self) -> str:
        return f"RemoteFunction({self._definition.name})"

    def _copy_with_options(self, options: Mapping[str, Any]) -> "RemoteFunction":
        copy = _create_empty_function()
        vars(copy).update(vars(self), _default_options={**self._default_options, **options})
        vars(copy).pop("remote", None)
        return copy

    def _apply_invocation_decorator(self) -> None:
        if decorator := getattr(self._function, "__ray_invocation_decorator__", None):
            self._install_invocation_decorator(decorator, self._copy_with_options({}))

    def _configure(self) -> None:
        definition = self._definition
        ref = definition.export_value((definition.target, definition.name))
        call_options, scheduling = resolve_task_options(
            self._default_options, is_generator=self._is_generator
        )
        self._configure_task(self._name, ref, definition.key, call_options, scheduling)


def resolve_task_options(
    options: Mapping[str, Any], *, is_generator: bool
) -> tuple[CallOptions, _scheduling.Scheduling]:
    """Converts options that have been validated, and applies a task's defaults."""
    scheduling = _scheduling.resolve_scheduling(options, default_cpus=1)
    # By default a process that has used a GPU exits, which frees the device's memory.
    max_calls = options.get("max_calls")
    scheduling.max_calls = int("GPU" in scheduling.resources) if max_calls is None else max_calls
    max_retries = options.get("max_retries")
    call_options = resolve_call_options(
        options,
        is_generator=is_generator,
        max_retries=_DEFAULT_MAX_RETRIES if max_retries is None else max_retries,
    )
    return call_options, scheduling


def _create_empty_function() -> RemoteFunction:
    function = RemoteFunction.__new__(RemoteFunction)
    RemoteCallable.__init__(function)
    return function
