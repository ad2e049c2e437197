"""Classes whose instances run in processes of their own."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NoReturn, TypeVar

import cloudpickle

from tenure import _actor_metadata, _core, _options, _scheduling, _signature, exceptions, job_config
from tenure._calls import Definition, RemoteCallable, reject_graph_api, resolve_call_options
from tenure._execution import context
from tenure._ids import ActorID

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_DEFAULT_ASYNC_CONCURRENCY = 1000
# pickle and copy look these up on an instance, where they must not resolve to the user's methods.
_PICKLE_HOOKS = frozenset({"__setstate__", "__deepcopy__", "__getnewargs__", "__getnewargs_ex__"})


class ActorClassInheritanceException(TypeError):
    """A class derives from an actor class."""


def method(function: F | None = None, /, **options: Any) -> Any:
    """Sets the default options of an actor's method: `@tenure.method(num_returns=2)`."""
    _options.validate_method_options(options)

    def annotate_method(target: F) -> F:
        setattr(target, _actor_metadata.OPTIONS_ATTRIBUTE, options)
        return target

    return annotate_method if function is None else annotate_method(function)


def exit_actor() -> NoReturn:
    """Ends the calling actor, without a restart. Its exit handlers and `__ray_shutdown__` run.

    This call and those that have not started get `ActorDiedError`.
    """
    actor = context.current_actor
    if actor is None:
        raise TypeError("exit_actor() was called outside an actor.")
    context.request_actor_exit()
    if actor.metadata.is_async:
        raise exceptions.AsyncioActorExit
    raise SystemExit(0)


class ActorMethod(RemoteCallable):
    """A method of one actor, which it keeps alive. `remote` is as `RemoteFunction`'s."""

    def __init__(
        self,
        actor: _core.ObjectRef[Any],
        pickled_metadata: bytes,
        method_name: str,
        options: Mapping[str, Any],
        is_decorated: bool = True,
    ) -> None:
        super().__init__()
        self._class_metadata = _actor_metadata.load_metadata(pickled_metadata)
        self._arguments = (actor, pickled_metadata, method_name)
        self._metadata = self._class_metadata.methods[method_name]
        self._name = f"{self._class_metadata.name}.{method_name}"
        self._parameters = self._metadata.parameters
        self._options = options
        self._is_decorated = is_decorated
        decorator = self._metadata.invocation_decorator
        if decorator is not None and is_decorated:
            inner = ActorMethod(*self._arguments, options, is_decorated=False)
            self._install_invocation_decorator(decorator, inner)

    def options(self, **options: Any) -> "ActorMethod":
        """Returns this method with `options` in place of those of `tenure.method`."""
        _options.validate_method_options(options)
        return ActorMethod(*self._arguments, {**self._options, **options})

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorMethod, (*self._arguments, self._options, self._is_decorated)

    def __repr__(self) -> str:
        return f"ActorMethod({self._name})"

    def _configure(self) -> None:
        actor, _, method_name = self._arguments
        if not _core.is_in_current_session(actor):
            raise exceptions.ActorHandleNotFoundError(
                f"Cannot call {self._name}: the handle of actor {actor.hex()} was created before "
                "the last tenure.shutdown()."
            )
        merged = [*self._metadata.options.items(), *self._options.items()]
        options = {name: value for name, value in merged if value is not None}
        class_metadata = self._class_metadata
        group = options.get("concurrency_group")
        call_options = resolve_call_options(
            options,
            is_generator=self._metadata.is_generator,
            max_retries=options.get("max_task_retries", class_metadata.max_task_retries),
            concurrency_group=class_metadata.find_group_index(method_name, group),
        )
        self._configure_method(self._name, actor, method_name, call_options)


class ActorHandle(Generic[T]):
    """A counted reference to an actor, whose methods are its attributes.

    The actor exits once it has no handle and no pending call, unless it is detached.
    """

    def __init__(self, actor: _core.ObjectRef[Any], pickled_metadata: bytes) -> None:
        self._ray_ref = actor
        self._ray_pickled_metadata = pickled_metadata
        self._ray_metadata = _actor_metadata.load_metadata(pickled_metadata)

    @property
    def _actor_id(self) -> ActorID:
        return ActorID(self._ray_ref.binary())

    _ray_actor_id = _actor_id

    def __getattr__(self, name: str) -> ActorMethod:
        if name == "_ray_metadata" or name in _PICKLE_HOOKS:
            raise AttributeError(name)
        if name not in self._ray_metadata.methods:
            raise AttributeError(f"The actor {self._ray_metadata.name} has no method {name!r}.")
        # The method does not refer to this handle, so caching it creates no cycle.
        actor_method = ActorMethod(self._ray_ref, self._ray_pickled_metadata, name, {})
        vars(self)[name] = actor_method
        return actor_method

    def __dir__(self) -> list[str]:
        return list(self._ray_metadata.methods)

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, (self._ray_ref, self._ray_pickled_metadata)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and other._ray_ref == self._ray_ref

    def __hash__(self) -> int:
        return hash(self._ray_ref)

    def __repr__(self) -> str:
        return f"Actor({self._ray_metadata.name}, {self._ray_ref.hex()})"


ActorProxy = ActorHandle


@dataclasses.dataclass
class _CreationOptions:
    """The fields of the core's ActorOptions, which the extension module reads by name."""

    scheduling: _scheduling.Scheduling
    name: str
    namespace: str | None
    is_detached: bool
    get_if_exists: bool
    max_restarts: int
    defers_calls: bool
    max_concurrency: int
    metadata: bytes


class _ClassDefinition(Definition):
    def __init__(self, cls: type, concurrency_groups: tuple[str, ...]) -> None:
        super().__init__(cls, "actor", cls.__name__)
        self.metadata = _actor_metadata.describe_class(cls, concurrency_groups)
        for name, method in self.metadata.methods.items():
            self.metadata.find_group_index(name, method.options.get("concurrency_group"))
        self._pickled_metadata: dict[int, bytes] = {}

    def pickle_metadata(self, max_task_retries: int) -> bytes:
        if max_task_retries not in self._pickled_metadata:
            metadata = dataclasses.replace(self.metadata, max_task_retries=max_task_retries)
            self._pickled_metadata[max_task_retries] = cloudpickle.dumps(metadata)
        return self._pickled_metadata[max_task_retries]


class ActorClass(Generic[T]):
    """A class decorated with `tenure.remote`. The class's own attributes are visible on it."""

    def __init__(self, cls: type[T], options: Mapping[str, Any]) -> None:
        _options.validate_actor_options(options)
        self._definition = _ClassDefinition(cls, tuple(options.get("concurrency_groups") or ()))
        self._default_options = dict(options)
        self.__doc__ = cls.__doc__
        self.__module__ = cls.__module__

    @property
    def __ray_actor_class__(self) -> Any:
        """The class that was decorated."""
        return self._definition.target

    def remote(self, /, *args: Any, **kwargs: Any) -> ActorHandle[T]:
        """Constructs an actor with these arguments. The handle is usable at once."""
        definition = self._definition
        class_name = definition.name
        parameters = definition.metadata.methods["__init__"].parameters
        _signature.check_arguments(class_name, parameters, len(args), tuple(kwargs))
        concurrency = self._resolve_concurrency()
        ref = definition.export_value((definition.target, f"{class_name}.__init__"))
        options = self._resolve_creation_options(concurrency)
        groups = self._default_options.get("concurrency_groups") or {}
        settings = context.ActorSettings(options.metadata, options.name, concurrency, groups)
        arguments = (settings, *args, *kwargs.values())
        try:
            actor, metadata = _core.create_actor(class_name, ref, options, arguments, tuple(kwargs))
        except exceptions.ActorAlreadyExistsError as error:
            raise exceptions.ActorAlreadyExistsError(
                f"An actor named {options.name!r} already exists in this namespace. Choose another "
                f"name, pass get_if_exists=True, or call tenure.get_actor({options.name!r})."
            ) from error
        return ActorHandle(actor, metadata)

    def options(self, **options: Any) -> "ActorClass[T]":
        """Returns this class with `options` in place of those that it was decorated with."""
        _options.validate_actor_options(options)
        if "concurrency_groups" in options:
            raise ValueError(
                "Invalid option concurrency_groups in options(): give it to tenure.remote."
            )
        copy: ActorClass[T] = ActorClass.__new__(ActorClass)
        vars(copy).update(vars(self), _default_options=self._default_options | options)
        return copy

    def bind(self, *args: Any, **kwargs: Any) -> NoReturn:
        reject_graph_api()

    def _remote(self, args: Any = None, kwargs: Any = None, **options: Any) -> ActorHandle[T]:
        return self.options(**options).remote(*(args or ()), **(kwargs or {}))

    def _resolve_concurrency(self) -> int:
        options = self._default_options
        is_async = self._definition.metadata.is_async
        default = _DEFAULT_ASYNC_CONCURRENCY if is_async else 1
        concurrency: int = options.get("max_concurrency") or default
        if options.get("allow_out_of_order_execution") is False and (is_async or concurrency > 1):
            raise ValueError(
                "Invalid allow_out_of_order_execution False: expected True or None for an async "
                "actor, or one with max_concurrency above 1."
            )
        return concurrency

    def _resolve_creation_options(self, concurrency: int) -> _CreationOptions:
        options = self._default_options
        if options.get("get_if_exists") and not options.get("name"):
            raise ValueError("Invalid name None: get_if_exists=True needs a name.")
        holds_resources = any(options.get(name) is not None for name in ("num_gpus", "resources"))
        scheduling = _scheduling.resolve_scheduling(options, default_cpus=int(holds_resources))
        _scheduling.spread_if_unconstrained(scheduling)
        group_limits = (options.get("concurrency_groups") or {}).values()
        return _CreationOptions(
            scheduling=scheduling,
            name=options.get("name") or "",
            namespace=options.get("namespace"),
            is_detached=(options.get("lifetime") or job_config.current_actor_lifetime)
            == "detached",
            get_if_exists=bool(options.get("get_if_exists")),
            max_restarts=options.get("max_restarts") or 0,
            defers_calls=self._definition.metadata.defers_calls,
            max_concurrency=concurrency + sum(group_limits),
            metadata=self._definition.pickle_metadata(options.get("max_task_retries") or 0),
        )

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, this object has no definition yet.
        if name == "_definition" or name in _PICKLE_HOOKS:
            raise AttributeError(name)
        return getattr(self._definition.target, name)

    def __dir__(self) -> list[str]:
        return [*dir(self._definition.target), "bind", "options", "remote"]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self._definition.name
        raise TypeError(f"{name} is an actor class. Construct it with {name}.remote(...).")

    def __mro_entries__(self, bases: tuple[object, ...]) -> NoReturn:
        raise ActorClassInheritanceException(
            f"Cannot derive from the actor class {self._definition.name}. Derive from an "
            "undecorated class, and decorate the result with tenure.remote."
        )

    def __repr__(self) -> str:
        return f"ActorClass({self._definition.name})"
