"""Placement groups, pools, queues and the other utilities of Ray Core."""

from tenure._api import list_named_actors
from tenure._cluster import get_node_ip_address
from tenure._serialization import deregister_serializer, register_serializer
from tenure.util import accelerators, scheduling_strategies
from tenure.util.actor_pool import ActorPool
from tenure.util.helpers import as_completed, map_unordered
from tenure.util.placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

__all__ = [
    "ActorPool",
    "accelerators",
    "as_completed",
    "deregister_serializer",
    "get_current_placement_group",
    "get_node_ip_address",
    "get_placement_group",
    "list_named_actors",
    "map_unordered",
    "placement_group",
    "placement_group_table",
    "register_serializer",
    "remove_placement_group",
    "scheduling_strategies",
]
