"""Placement groups: bundles of resources that are reserved together, or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tenure
from tenure import _core, _scheduling
from tenure._ids import PlacementGroupID

Bundle = dict[str, float]

VALID_PLACEMENT_GROUP_STRATEGIES = {strategy.name for strategy in _core.PlacementStrategy}

# As in Ray, a group that has a name needs no handle: its creator holds one until it is removed.
_named_groups: dict[str, PlacementGroup] = {}


class PlacementGroup:
    """A handle to a reservation, which can be passed to tasks and actors.

    The reservation ends when it is removed, or when it has no name, handle, task or actor.
    """

    def __init__(
        self, ref: _core.ObjectRef[Any] | None, bundles: list[Bundle] | None = None
    ) -> None:
        self._ref = ref
        self._bundles = bundles

    @staticmethod
    def empty() -> PlacementGroup:
        """Returns the handle that stands for no group."""
        return PlacementGroup(None, [])

    @property
    def is_empty(self) -> bool:
        return self._ref is None

    @property
    def id(self) -> PlacementGroupID:
        return PlacementGroupID.from_hex(self._ref.hex()) if self._ref else PlacementGroupID.nil()

    @property
    def bundle_specs(self) -> list[Bundle]:
        if self._bundles is None:
            self._bundles = _core.get_placement_group_info(self._ref).bundles
        return self._bundles

    @property
    def bundle_count(self) -> int:
        return len(self.bundle_specs)

    def ready(self) -> _core.ObjectRef[PlacementGroup]:
        """Returns a ref whose value is this handle, once every bundle is reserved."""
        ref: _core.ObjectRef[PlacementGroup] = _return_when_reserved.remote(
            self, _core.get_placement_group_ready_ref(self._ref)
        )
        return ref

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Returns whether every bundle is reserved within `timeout_seconds`."""
        try:
            tenure.get(_core.get_placement_group_ready_ref(self._ref), timeout=timeout_seconds)
        except tenure.exceptions.GetTimeoutError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other._ref == self._ref

    def __hash__(self) -> int:
        return hash(self._ref)

    def __repr__(self) -> str:
        return f"PlacementGroup({self.id.hex()})"


def _return_group(group: PlacementGroup, _reserved: None) -> PlacementGroup:
    return group


_return_when_reserved = tenure.remote(num_cpus=0, scheduling_strategy="DEFAULT")(_return_group)


def placement_group(
    bundles: list[Bundle],
    strategy: str = "PACK",
    name: str = "",
    lifetime: str | None = None,
    _soft_target_node_id: str | None = None,
    bundle_label_selector: list[dict[str, str]] | None = None,
) -> PlacementGroup:
    """Starts reserving `bundles`, such as `[{"CPU": 2, "GPU": 1}]`, and returns at once.

    `strategy` is "PACK", "SPREAD", "STRICT_PACK" or "STRICT_SPREAD". With `lifetime="detached"` the
    group outlives its job. `bundle_label_selector` has a `label_selector` for each bundle. A group
    that does not fit the cluster waits for nodes. Raises `ValueError` for an invalid argument.
    """
    validate_placement_group(
        bundles, strategy, lifetime, _soft_target_node_id, bundle_label_selector
    )
    amounts = [{key: float(value) for key, value in bundle.items() if value} for bundle in bundles]
    ref = _core.create_placement_group(
        amounts,
        _core.PlacementStrategy[strategy],
        name or "",
        lifetime == "detached",
        _scheduling.parse_node_id(_soft_target_node_id or "0"),
        [_scheduling.parse_label_selector(selector) for selector in bundle_label_selector or []],
    )
    group = PlacementGroup(ref, amounts)
    if name and lifetime != "detached":
        _named_groups[name] = group
    return group


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Ends the reservation, and kills the group's tasks and actors."""
    _core.remove_placement_group(placement_group._ref)
    name = _core.get_placement_group_info(placement_group._ref).name
    if _named_groups.get(name) == placement_group:
        del _named_groups[name]


def get_placement_group(placement_group_name: str) -> PlacementGroup:
    """Returns the group of this namespace with that name, or raises `ValueError`."""
    ref = _core.find_placement_group(placement_group_name) if placement_group_name else None
    if ref is None:
        raise ValueError(f"No placement group has the name {placement_group_name!r}.")
    return PlacementGroup(ref)


def get_current_placement_group() -> PlacementGroup | None:
    """Returns the group of the calling task or actor, or None."""
    ref = _core.get_current_placement_group()
    return PlacementGroup(ref) if ref else None


def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """Returns the state of `placement_group`, or that of every group by hexadecimal ID."""
    if placement_group is not None:
        return _describe_group(_core.get_placement_group_info(placement_group._ref))
    return {info.id: _describe_group(info) for info in _core.list_placement_groups()}


def _describe_group(info: _core.PlacementGroupInfo) -> dict[str, Any]:
    pending_state = "INFEASIBLE" if info.infeasible else "NO_RESOURCES"
    scheduling_states = {"CREATED": "FINISHED", "REMOVED": "REMOVED"}
    return {
        "placement_group_id": info.id,
        "name": info.name,
        "bundles": dict(enumerate(info.bundles)),
        "bundles_to_node_id": dict(enumerate(info.bundle_nodes)),
        "strategy": info.strategy.name,
        "state": info.state.name,
        "stats": {"scheduling_state": scheduling_states.get(info.state.name, pending_state)},
    }


def validate_placement_group(
    bundles: list[Bundle],
    strategy: str = "PACK",
    lifetime: str | None = None,
    _soft_target_node_id: str | None = None,
    bundle_label_selector: list[dict[str, str]] | None = None,
) -> None:
    """Raises `ValueError` if `placement_group` would reject these arguments."""
    _validate_bundles(bundles)
    if strategy not in VALID_PLACEMENT_GROUP_STRATEGIES:
        expected = ", ".join(sorted(VALID_PLACEMENT_GROUP_STRATEGIES))
        raise ValueError(f"Invalid placement group strategy {strategy!r}: expected {expected}.")
    if lifetime not in (None, "detached"):
        raise ValueError(f"Invalid lifetime {lifetime!r}: expected None or 'detached'.")
    if _soft_target_node_id and strategy != "STRICT_PACK":
        raise ValueError(f"_soft_target_node_id needs STRICT_PACK, but the strategy is {strategy}.")
    if bundle_label_selector is not None:
        _validate_bundle_label_selector(bundle_label_selector)
        if len(bundle_label_selector) != len(bundles):
            raise ValueError(
                f"bundle_label_selector has {len(bundle_label_selector)} selectors for "
                f"{len(bundles)} bundles: expected one for each."
            )


def _validate_bundles(bundles: list[Bundle]) -> None:
    if not isinstance(bundles, list | tuple) or not bundles:
        raise ValueError(f"Invalid bundles {bundles!r}: expected a non-empty list.")
    for index, bundle in enumerate(bundles):
        is_well_formed = isinstance(bundle, Mapping) and all(
            isinstance(name, str) and isinstance(amount, int | float) and amount >= 0
            for name, amount in bundle.items()
        )
        if not is_well_formed or not any(bundle.values()):
            raise ValueError(
                f"Invalid bundle {bundle!r} at index {index}: expected a dict from resource names "
                "to non-negative amounts, of which at least one is positive."
            )


def _validate_bundle_label_selector(selectors: list[dict[str, str]]) -> None:
    if not isinstance(selectors, list) or not all(isinstance(item, dict) for item in selectors):
        raise ValueError(f"Invalid bundle_label_selector {selectors!r}: expected a list of dicts.")
    for selector in selectors:
        _scheduling.parse_label_selector(selector)
