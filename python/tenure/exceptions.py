"""The exceptions that Tenure raises. They have the names and the hierarchy of Ray's."""

import contextlib
import functools
import os
import types
from typing import Any


class RayError(Exception):
    """The base of every exception in this module."""


class RayTaskError(RayError):
    """A task or a method raised `cause`.

    `get` raises an instance of a class that derives from both this one and the class of `cause`.
    """

    def __init__(
        self,
        function_name: str,
        traceback_str: str,
        cause: BaseException,
        proctitle: str | None = None,
        pid: int | None = None,
        ip: str | None = None,
    ) -> None:
        self.function_name = function_name
        self.traceback_str = traceback_str
        self.cause = cause
        self.proctitle = proctitle or function_name
        self.pid = pid or os.getpid()
        self.ip = ip
        super().__init__(function_name, traceback_str, cause, self.proctitle, self.pid, ip)

    def __str__(self) -> str:
        return f"{self.proctitle}() (pid={self.pid}, ip={self.ip})\n{self.traceback_str.rstrip()}"

    def make_dual_exception_instance(self) -> "RayTaskError":
        """Returns this error as an instance of the cause's class too, or raises if it cannot."""
        cause = self.cause
        cause_class: type = type(cause)
        dual_class = _make_dual_class(cause_class)
        if isinstance(cause, BaseExceptionGroup):
            dual = BaseExceptionGroup.__new__(dual_class, cause.message, cause.exceptions)
        else:
            dual = _find_builtin_base(cause_class).__new__(dual_class)
        vars(dual).update(vars(self) | vars(cause), cause=cause, _task_error=self)
        for name in ["args", *_list_slot_names(cause_class)]:
            with contextlib.suppress(AttributeError, TypeError):  # it is unset or read-only
                setattr(dual, name, getattr(cause, name))
        assert isinstance(dual, RayTaskError)
        return dual

    def as_instanceof_cause(self) -> "RayTaskError":
        """Like `make_dual_exception_instance`, but returns this error if that fails."""
        if isinstance(self, type(self.cause)):
            return self
        try:
            return self.make_dual_exception_instance()
        except Exception:  # the class is final, or its layout or hooks conflict
            return self


def _find_builtin_base(cause_class: type[BaseException]) -> Any:
    """Returns the first base whose `__new__` is not user code, which may need any arguments."""
    return next(
        base
        for base in cause_class.__mro__
        if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    )


def _list_slot_names(cause_class: type[BaseException]) -> list[str]:
    """Returns the attributes that are stored outside `__dict__`, such as `OSError.errno`."""
    return [
        name
        for base in cause_class.__mro__
        for name, attribute in vars(base).items()
        if isinstance(attribute, types.MemberDescriptorType) and not name.startswith("__")
    ]


@functools.lru_cache(maxsize=256)
def _make_dual_class(cause_class: type[BaseException]) -> type[Any]:
    members = {
        "__module__": __name__,
        "__str__": lambda self: str(self._task_error),
        "__reduce__": lambda self: (RayTaskError.as_instanceof_cause, (self._task_error,)),
    }
    return types.new_class(
        f"RayTaskError({cause_class.__name__})",
        (RayTaskError, cause_class),
        exec_body=lambda namespace: namespace.update(members),
    )


class UnserializableException(RayError):
    """Replaces the cause of a `RayTaskError` if that cannot be pickled or unpickled."""


class TaskCancelledError(RayError):
    """The call, or one that it depends on, was cancelled."""


class TaskTimeoutError(RayError, TimeoutError):
    """The call ran for longer than its `timeout` option allows."""


class WorkerCrashedError(RayError):
    """The task's process died on every attempt."""


class OutOfMemoryError(RayError):
    """The task's process was killed because its node ran out of memory."""


class NodeDiedError(RayError):
    """For compatibility. The death of a task's node is a `WorkerCrashedError`."""


class LocalRayletDiedError(RayError):
    """For compatibility. The loss of the local raylet is a `ClusterConnectionError`."""


class RayActorError(RayError):
    """An actor did not finish the call. `cause` is its constructor's error, if that failed."""

    cause: RayTaskError | None = None
    preempted = False

    @property
    def actor_init_failed(self) -> bool:
        return self.cause is not None


class ActorDiedError(RayActorError):
    """The actor was killed, crashed, exited, or could not be constructed."""


class ActorUnavailableError(RayActorError):
    """For compatibility. A call that a restart interrupts gets `ActorDiedError`."""


class ActorAlreadyExistsError(ValueError, RayError):
    """A live actor in the namespace has the name."""


class ActorHandleNotFoundError(ValueError, RayError):
    """The handle belongs to an earlier `init`."""


class AsyncioActorExit(RayError):
    """`exit_actor` raises it in an async actor, to end the calling coroutine."""


class GetTimeoutError(RayError, TimeoutError):
    """The value was not ready before the timeout. The ref stays valid."""


class ObjectStoreFullError(RayError):
    """The store is full of objects that are in use. The message names the largest holders."""


class OutOfDiskError(RayError):
    """Spilling would exceed its limit, or the disk is full."""


class ObjectLostError(RayError):
    """The object's value no longer exists."""


class OwnerDiedError(ObjectLostError):
    """The process that created the ref has died."""


class ObjectReconstructionFailedError(ObjectLostError):
    """Every copy of the object is lost, and it cannot be reconstructed."""


class ObjectFetchTimedOutError(ObjectLostError):
    """For compatibility. A transfer ends only with the value or with another error."""


class ObjectFreedError(ObjectLostError):
    """For compatibility. An object is never freed while a ref to it exists."""


class ReferenceCountingAssertionError(ObjectLostError, AssertionError):
    """For compatibility. An object is never freed while a ref to it exists."""


class TaskUnschedulableError(RayError):
    """No node can run the task."""


class ActorUnschedulableError(RayError):
    """No node can run the actor."""


class TaskPlacementGroupRemoved(RayError):
    """The task's placement group was removed."""


class ActorPlacementGroupRemoved(RayError):
    """The actor's placement group was removed."""


class UnschedulableError(TaskUnschedulableError, ActorUnschedulableError):
    """The node that a task or an actor requires is dead, or lacks a resource."""


class PlacementGroupRemovedError(TaskPlacementGroupRemoved, ActorPlacementGroupRemoved):
    """The call's placement group was removed."""


class RuntimeEnvSetupError(RayError):
    """A runtime environment could not be prepared."""


class PendingCallsLimitExceeded(RayError):
    """For compatibility. Submission waits when too many calls are pending."""


class ObjectRefStreamEndOfStreamError(RayError):
    """For compatibility. The end of a generator is `StopIteration`."""


class CrossLanguageError(RayError):
    """A C++ function threw an exception."""


class UserCodeException(RayError):
    """For compatibility. An error in user code is a `RayTaskError`."""


class RaySystemError(RayError):
    """Tenure could not perform the operation."""


class UsageError(RaySystemError, ValueError):
    """An argument is invalid, or Tenure cannot be used in this process now."""


class ClusterConnectionError(RaySystemError, ConnectionError):
    """The cluster cannot be reached."""
