"""What the holder of an actor's handle knows of its class."""

import dataclasses
import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any

from tenure import _signature

# Where `tenure.method` keeps a method's options.
OPTIONS_ATTRIBUTE = "__tenure_options__"


@dataclasses.dataclass(frozen=True)
class MethodMetadata:
    parameters: _signature.Parameters = None
    is_generator: bool = False
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    invocation_decorator: Callable[..., Any] | None = None


@dataclasses.dataclass(frozen=True)
class ClassMetadata:
    name: str
    module: str
    is_async: bool
    methods: dict[str, MethodMetadata]
    concurrency_groups: tuple[str, ...]
    max_task_retries: int = 0

    @property
    def defers_calls(self) -> bool:
        """Whether its calls run on event loops or threads of the Python layer."""
        return self.is_async or bool(self.concurrency_groups)

    def find_group_index(self, method_name: str, group: str | None) -> int:
        """Returns the core's index of a concurrency group. The default group is 0."""
        if not group:
            return 0
        if group not in self.concurrency_groups:
            raise ValueError(
                f"Invalid concurrency_group {group!r} for {self.name}.{method_name}: expected one "
                f"of the class's concurrency_groups, {list(self.concurrency_groups)}."
            )
        return self.concurrency_groups.index(group) + 1


def _describe_method(cls: type, name: str, method: Any) -> MethodMetadata:
    is_static = isinstance(inspect.getattr_static(cls, name, None), staticmethod)
    takes_self = not is_static and not inspect.ismethod(method)
    return MethodMetadata(
        parameters=_signature.describe_parameters(method, skip_first=takes_self),
        is_generator=inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method),
        options=getattr(method, OPTIONS_ATTRIBUTE, {}),
        invocation_decorator=getattr(method, "__ray_invocation_decorator__", None),
    )


def _is_method(member: object) -> bool:
    # `__wrapped__` admits decorators that are implemented in C, such as functools.cache.
    return (
        inspect.isfunction(member)
        or inspect.ismethod(member)
        or (inspect.ismethoddescriptor(member) and callable(member) and _is_wrapper(member))
    )


def _is_wrapper(member: object) -> bool:
    return hasattr(member, "__wrapped__") or type(member).__name__ == "cython_function_or_method"


def describe_class(cls: type, concurrency_groups: tuple[str, ...]) -> ClassMetadata:
    members = inspect.getmembers(cls, _is_method)
    has_constructor = any({"__init__", "__new__"} & vars(base).keys() for base in cls.__mro__[:-1])
    methods = {
        "__init__": MethodMetadata(None if has_constructor else ()),
        "__ray_ready__": MethodMetadata(()),
        "__ray_terminate__": MethodMetadata(()),
        "__ray_call__": MethodMetadata(),
    }
    methods.update((name, _describe_method(cls, name, method)) for name, method in members)
    is_async = any(
        inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        for _, method in members
    )
    return ClassMetadata(cls.__name__, cls.__module__, is_async, methods, concurrency_groups)


@functools.lru_cache(maxsize=256)
def load_metadata(pickled: bytes) -> ClassMetadata:
    metadata: ClassMetadata = pickle.loads(pickled)
    return metadata
