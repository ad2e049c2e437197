"""Describes the job, the node, and the task or the actor that is running the calling code."""

import collections
import warnings
from typing import Any

from tenure import _cluster, _core, _runtime_env
from tenure._calls import load_worker_options
from tenure._execution import context
from tenure._ids import ActorID, JobID, NodeID, PlacementGroupID, TaskID
from tenure.actor import ActorHandle


def _warn_deprecated(replacement: str) -> None:
    warnings.warn(
        f"Deprecated property. Use {replacement}() instead.",
        DeprecationWarning,
        stacklevel=3,
    )


class RuntimeContext:
    """Each method describes its caller at the time of the call. IDs are hexadecimal strings."""

    def get_job_id(self) -> str:
        return _core.get_runtime_context().job_id

    def get_node_id(self) -> str:
        return _core.get_runtime_context().node_id

    def get_worker_id(self) -> str:
        return _core.get_runtime_context().worker_id

    def get_session_name(self) -> str:
        """Returns a name that is the same in every process of the job."""
        return f"job_{self.get_job_id()}"

    def get_task_id(self) -> str | None:
        """Returns None in a driver."""
        return _core.get_runtime_context().task_id

    def get_task_function_name(self) -> str | None:
        """Returns "module.function" or "module.Class.method", or None outside a call."""
        call = context.get_current_call()
        return call.function_name if call else None

    def get_task_name(self) -> str | None:
        """Returns the call's `name` option, or else the name of its function."""
        call = context.get_current_call()
        if call is None:
            return None
        return str(load_worker_options(call.worker_options).get("name", call.function_name))

    def get_actor_id(self) -> str | None:
        """Returns None outside an actor."""
        return _core.get_runtime_context().actor_id

    def get_actor_name(self) -> str | None:
        """Returns an empty string for an unnamed actor, and None outside an actor."""
        return context.current_actor.settings.name if context.current_actor else None

    def get_placement_group_id(self) -> str | None:
        group = _core.get_current_placement_group()
        return group.hex() if group else None

    def get_node_labels(self) -> dict[str, str]:
        node = _cluster.get_local_node()
        return {_cluster.NODE_ID_LABEL: node.id} | node.labels

    def get_assigned_resources(self) -> dict[str, float]:
        """Returns the resources that are reserved for the calling task or actor."""
        return _core.get_assigned_resources()

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        """Returns the reserved devices of each kind. Only GPUs are assigned by device."""
        return collections.defaultdict(list, GPU=_core.get_runtime_context().gpu_ids)

    def get_runtime_env_string(self) -> str:
        import json

        return json.dumps(self.runtime_env)

    def is_canceled(self) -> bool:
        """Returns whether `cancel` was called for the running task or synchronous method."""
        if context.current_actor and context.current_actor.metadata.is_async:
            raise RuntimeError(
                "is_canceled() was called in an async actor, which gets asyncio.CancelledError."
            )
        return _core.is_stop_requested()

    @property
    def namespace(self) -> str:
        return _core.get_job_namespace()

    @property
    def runtime_env(self) -> dict[str, Any]:
        return _runtime_env.get_current_runtime_env()

    @property
    def was_current_actor_reconstructed(self) -> bool:
        return _core.get_runtime_context().actor_restart_count > 0

    @property
    def current_actor(self) -> ActorHandle[Any]:
        """A handle to the calling actor. Raises `RuntimeError` outside an actor."""
        if context.current_actor is None:
            raise RuntimeError("current_actor is only available in an actor.")
        return ActorHandle(_core.get_current_actor(), context.current_actor.settings.metadata)

    def get(self) -> dict[str, Any]:
        """Returns the namespace and the typed IDs that apply to the caller."""
        values: dict[str, Any] = {
            "job_id": JobID.from_hex(self.get_job_id()),
            "node_id": NodeID.from_hex(self.get_node_id()),
            "namespace": self.namespace,
        }
        if task_id := self.get_task_id():
            values["task_id"] = TaskID.from_hex(task_id)
        if actor_id := self.get_actor_id():
            values["actor_id"] = ActorID.from_hex(actor_id)
        return values

    @property
    def job_id(self) -> JobID:
        _warn_deprecated("get_job_id")
        return JobID.from_hex(self.get_job_id())

    @property
    def node_id(self) -> NodeID:
        _warn_deprecated("get_node_id")
        return NodeID.from_hex(self.get_node_id())

    @property
    def task_id(self) -> TaskID | None:
        _warn_deprecated("get_task_id")
        return self.get().get("task_id")

    @property
    def actor_id(self) -> ActorID | None:
        _warn_deprecated("get_actor_id")
        return self.get().get("actor_id")

    @property
    def current_placement_group_id(self) -> PlacementGroupID:
        _warn_deprecated("get_placement_group_id")
        group_id = self.get_placement_group_id()
        return PlacementGroupID.from_hex(group_id) if group_id else PlacementGroupID.nil()


def get_runtime_context() -> RuntimeContext:
    """Returns the context of the calling driver, task or actor."""
    _core.ensure_session()
    return RuntimeContext()


def get_gpu_ids() -> list[int | str]:
    """Returns the devices that are reserved for the calling task or actor."""
    device_ids = _core.get_runtime_context().gpu_ids
    return [int(device_id) if device_id.isdigit() else device_id for device_id in device_ids]
