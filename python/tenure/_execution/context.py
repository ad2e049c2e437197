"""What this worker is running."""

from typing import TYPE_CHECKING, NamedTuple

from tenure import _core

if TYPE_CHECKING:
    from tenure._execution.actor_instance import ActorInstance

EXIT_CAUSE = "exited because exit_actor() was called."


class ActorSettings(NamedTuple):
    """The first argument of each constructor call."""

    metadata: bytes
    name: str
    max_concurrency: int
    concurrency_groups: dict[str, int]


current_actor: "ActorInstance | None" = None


def get_current_call() -> _core.Call | None:
    return _core.deferred_call.get() or _core.get_current_call()


def get_output_name(task_name: str | None) -> str | None:
    """Returns the name that precedes this worker's output."""
    if current_actor is not None:
        return current_actor.metadata.name
    return task_name and task_name.rpartition(".")[2]


def request_actor_exit() -> None:
    """Fails the current call, whatever it then returns, and the calls that have not started."""
    _core.exit_actor(EXIT_CAUSE)
    if call := get_current_call():
        call.exits_actor = True
