"""The package's top-level functions that are not in the extension module."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from tenure import _core, _options
from tenure._generators import ObjectRefGenerator
from tenure.actor import ActorClass, ActorHandle
from tenure.remote_function import RemoteFunction

T = TypeVar("T")


class RemoteDecorator(Protocol):
    @overload
    def __call__(self, target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[..., Any], /) -> RemoteFunction: ...


@overload
def remote(target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
@overload
def remote(target: Callable[..., Any], /) -> RemoteFunction: ...
@overload
def remote(**options: Any) -> RemoteDecorator: ...
def remote(target: Any = None, /, **options: Any) -> Any:
    """Makes a function a task, or a class an actor: `@remote`, or `@remote(num_cpus=2)`.

    An unknown or invalid option raises `ValueError` or `TypeError`.
    """

    def decorate(target: Any) -> Any:
        if isinstance(target, type):
            return ActorClass(target, options)
        if callable(target) and not isinstance(target, RemoteFunction | ActorClass):
            return RemoteFunction(target, options)
        raise TypeError(f"tenure.remote must be applied to a function or a class, not {target!r}.")

    return decorate if target is None else decorate(target)


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """Returns a handle to the live actor `name`, or raises `ValueError`.

    The default `namespace` is the job's.
    """
    if name is None:
        raise ValueError("Invalid name None for get_actor(): expected a str.")
    _options.validate_actor_options({"name": name, "namespace": namespace})
    found = _core.find_actor(name, namespace)
    if found is None:
        namespace = namespace or _core.get_job_namespace()
        raise ValueError(f"No live actor is named {name!r} in the namespace {namespace!r}.")
    actor, metadata = found
    if not metadata:
        raise ValueError(f"The actor {name!r} was created by a C++ program.")
    return ActorHandle(actor, metadata)


def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    """Returns the names in the job's namespace, or a dict for each name in any namespace."""
    actors = _core.list_named_actors(bool(all_namespaces))
    if all_namespaces:
        return [{"name": name, "namespace": namespace} for name, namespace in actors]
    return [name for name, _ in actors]


def kill(actor: ActorHandle[Any], *, no_restart: bool = True) -> None:
    """Kills the actor's process at once. Its pending calls get `ActorDiedError`.

    With `no_restart=False`, the actor restarts if its `max_restarts` allows that.
    """
    if not isinstance(actor, ActorHandle):
        raise ValueError(
            f"Invalid actor {actor!r}: expected a handle. To end a task, use cancel()."
        )
    _core.kill_actor(actor._ray_ref, bool(no_restart))


def cancel(
    ray_waitable: _core.ObjectRef[Any] | ObjectRefGenerator[Any],
    *,
    force: bool = False,
    recursive: bool = True,
) -> None:
    """Cancels the call that produces `ray_waitable`, whose result becomes `TaskCancelledError`.

    A call that has not started never runs. A running task gets `KeyboardInterrupt`, or with `force`
    its worker is killed. A running async method's asyncio task is cancelled, and any other method
    can poll `get_runtime_context().is_canceled()`. With `recursive`, the calls that it submitted
    are cancelled too.
    """
    if isinstance(ray_waitable, ObjectRefGenerator):
        ray_waitable = ray_waitable.completed()
    if not isinstance(ray_waitable, _core.ObjectRef):
        raise TypeError(
            f"Invalid ref {ray_waitable!r}: expected an ObjectRef or an ObjectRefGenerator. To end "
            "an actor, use kill()."
        )
    _core.cancel_task(ray_waitable, bool(force), bool(recursive))
