"""The values of the `scheduling_strategy` option, besides "DEFAULT" and "SPREAD"."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenure.util.placement_group import PlacementGroup


@dataclasses.dataclass(eq=False)
class PlacementGroupSchedulingStrategy:
    """Takes the resources from one bundle of `placement_group`, or from any if the index is -1.

    With `placement_group_capture_child_tasks`, the tasks and actors that it creates do so too.
    """

    placement_group: PlacementGroup | None
    placement_group_bundle_index: int = -1
    placement_group_capture_child_tasks: bool | None = None


@dataclasses.dataclass(eq=False)
class NodeAffinitySchedulingStrategy:
    """Runs on the node whose hexadecimal ID is `node_id`.

    If that node is dead or too small the call fails, or with `soft` runs on another node.
    """

    node_id: str
    soft: bool

    def __post_init__(self) -> None:
        if not isinstance(self.node_id, str):
            self.node_id = self.node_id.hex()
        if not re.fullmatch("[0-9a-fA-F]+", self.node_id):
            raise ValueError(f"Invalid node_id {self.node_id!r}: expected a NodeID from nodes().")


class _ValueSet:
    def __init__(self, *values: str) -> None:
        if not values or not all(isinstance(value, str) for value in values):
            raise ValueError(
                f"Invalid values {values!r} for {type(self).__name__}: expected 1 or more strings."
            )
        self.values = list(values)


class In(_ValueSet):
    """The node has the label, with one of the values."""


class NotIn(_ValueSet):
    """The node does not have the label with one of the values."""


class Exists:
    """The node has the label."""


class DoesNotExist:
    """The node does not have the label."""


LabelOperator = In | NotIn | Exists | DoesNotExist


@dataclasses.dataclass(frozen=True)
class _LabelExpression:
    key: str
    operator: LabelOperator


def _parse_label_expressions(
    operators: Mapping[str, LabelOperator] | None, parameter: str
) -> list[_LabelExpression]:
    if operators is None:
        return []
    if not isinstance(operators, Mapping) or not all(
        isinstance(key, str) and isinstance(operator, LabelOperator)
        for key, operator in operators.items()
    ):
        raise ValueError(
            f"Invalid {parameter} {operators!r}: expected a dict from label keys to instances of "
            "In, NotIn, Exists or DoesNotExist."
        )
    return [_LabelExpression(key, operator) for key, operator in operators.items()]


class NodeLabelSchedulingStrategy:
    """Runs on a node whose labels match `hard`, and preferably also `soft`."""

    def __init__(
        self,
        hard: Mapping[str, LabelOperator] | None,
        *,
        soft: Mapping[str, LabelOperator] | None = None,
    ) -> None:
        self.hard = _parse_label_expressions(hard, "hard")
        self.soft = _parse_label_expressions(soft, "soft")
        if not self.hard and not self.soft:
            raise ValueError("A NodeLabelSchedulingStrategy needs a condition in `hard` or `soft`.")


SchedulingStrategyT = (
    None
    | str
    | PlacementGroupSchedulingStrategy
    | NodeAffinitySchedulingStrategy
    | NodeLabelSchedulingStrategy
)
