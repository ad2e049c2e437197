"""Queries about the cluster's nodes and resources."""

import collections
from typing import Any, NamedTuple

from tenure import _core

NODE_ID_LABEL = "ray.io/node-id"

_addresses_by_session: dict[int, str] = {}


def _add_implicit_resources(node: _core.NodeInfo, resources: dict[str, float]) -> dict[str, float]:
    """Adds the store's size, and omits amounts of zero, as Ray does."""
    implicit = {"object_store_memory": float(node.object_store_bytes)}
    return {name: amount for name, amount in (implicit | resources).items() if amount > 0}


def nodes() -> list[dict[str, Any]]:
    """Returns a description of each live node, and of those that died most recently."""
    return [
        {
            "NodeID": node.id,
            "Alive": node.alive,
            "alive": node.alive,
            "NodeManagerAddress": node.address,
            "NodeManagerHostname": node.hostname,
            "NodeName": node.address,
            "DeathReasonMessage": node.death_cause,
            "Resources": _add_implicit_resources(node, node.resources) if node.alive else {},
            "Labels": {NODE_ID_LABEL: node.id} | node.labels,
        }
        for node in _core.get_nodes()
    ]


def _sum_resources(available: bool) -> dict[str, float]:
    totals: dict[str, float] = collections.defaultdict(float)
    for node in _core.get_nodes():
        if not node.alive or (available and node.draining):
            continue
        resources = node.available_resources if available else node.resources
        for name, amount in _add_implicit_resources(node, resources).items():
            totals[name] += amount
    return {name: round(amount, 4) for name, amount in totals.items()}


def cluster_resources() -> dict[str, float]:
    """Returns the total amount of each resource on the live nodes."""
    return _sum_resources(available=False)


def available_resources() -> dict[str, float]:
    """Returns the amounts that are not in use. A resource with none left is omitted."""
    return _sum_resources(available=True)


class MemoryStats(NamedTuple):
    objects: int  # live objects of any size, and actors
    store_bytes: int
    spilled_bytes: int  # on disk now
    total_spilled_bytes: int  # ever written


def cluster_memory() -> MemoryStats:
    """Returns the sums over all nodes."""
    return MemoryStats(*_core.get_memory_stats())


def get_local_node() -> _core.NodeInfo:
    node_id = _core.get_runtime_context().node_id
    return next(node for node in _core.get_nodes() if node.id == node_id)


def get_node_ip_address() -> str:
    """Returns the address by which the cluster knows this node, or 127.0.0.1 with no cluster."""
    if not _core.is_initialized():
        return "127.0.0.1"
    session_id = _core.ensure_session()
    if session_id not in _addresses_by_session:
        _addresses_by_session[session_id] = get_local_node().address
    return _addresses_by_session[session_id]
