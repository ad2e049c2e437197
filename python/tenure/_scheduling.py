"""Translates Ray's resource, label and strategy options to the core's."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tenure import _cluster, _core, _runtime_env

_LABEL_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_LABEL_PREFIX = r"[A-Za-z0-9](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_ACCELERATOR_LABEL = "ray.io/accelerator-type"


class LabelRequirement(NamedTuple):
    """A node must have `key` with one of `values`, or with any value if there are none."""

    key: str
    values: list[str]
    negated: bool


@dataclasses.dataclass
class Scheduling:
    """The fields of the core's SchedulingOptions, which the extension module reads by name."""

    cpus: float
    resources: dict[str, float]
    environment: dict[str, str]
    labels: list[LabelRequirement]
    strategy: _core.SchedulingStrategy = _core.SchedulingStrategy.DEFAULT
    node_id: int = 0
    priority: int = 0
    max_calls: int = 0
    placement_group: _core.ObjectRef[Any] | None = None
    bundle_index: int = -1
    captures_child_tasks: bool = False
    inherits_placement_group: bool = True


def parse_label_selector(selector: Mapping[str, str]) -> list[LabelRequirement]:
    """Parses conditions of the forms "a", "!a", "in(a, b)" and "!in(a, b)"."""
    requirements = []
    for key, condition in selector.items():
        if not isinstance(key, str) or not re.fullmatch(f"(?:{_LABEL_PREFIX}/)?{_LABEL_NAME}", key):
            raise ValueError(
                f"Invalid label key {key!r}: expected an optional DNS prefix and '/', then 1 to 63 "
                "letters, digits, '-', '_' or '.' that start and end with a letter or a digit."
            )
        operand = str(condition).removeprefix("!")
        value_list = re.fullmatch(r"in\((.+)\)", operand)
        values = [value.strip() for value in value_list[1].split(",")] if value_list else [operand]
        if not isinstance(condition, str) or not (
            condition == "" or all(re.fullmatch(_LABEL_NAME, value) for value in values)
        ):
            raise ValueError(
                f"Invalid label selector value {condition!r} for key {key!r}: expected 'a', '!a', "
                "'in(a, b)' or '!in(a, b)', where each value is a valid label name."
            )
        requirements.append(LabelRequirement(key, values, negated=condition.startswith("!")))
    return requirements


def check_fallbacks(fallbacks: list[Any]) -> None:
    for fallback in fallbacks:
        if not isinstance(fallback, dict) or set(fallback) != {"label_selector"}:
            raise ValueError(
                f"Invalid fallback_strategy element {fallback!r}: expected a dict whose only key "
                "is 'label_selector'."
            )
        parse_label_selector(fallback["label_selector"] or {})


def check_strategy(strategy: object) -> None:
    from tenure.util import scheduling_strategies as strategies

    if strategy in ("DEFAULT", "SPREAD") or isinstance(
        strategy,
        strategies.PlacementGroupSchedulingStrategy
        | strategies.NodeAffinitySchedulingStrategy
        | strategies.NodeLabelSchedulingStrategy,
    ):
        return
    error_class = ValueError if isinstance(strategy, str) else TypeError
    raise error_class(
        f"Invalid scheduling_strategy {strategy!r}: expected 'DEFAULT', 'SPREAD', or an instance "
        "of a class in tenure.util.scheduling_strategies."
    )


def _convert_label_expressions(expressions: list[Any]) -> list[LabelRequirement]:
    from tenure.util.scheduling_strategies import DoesNotExist, NotIn

    return [
        LabelRequirement(
            expression.key,
            list(getattr(expression.operator, "values", [])),
            negated=isinstance(expression.operator, NotIn | DoesNotExist),
        )
        for expression in expressions
    ]


def _apply_placement_group(
    scheduling: Scheduling, group: Any, bundle_index: int | None, captures: bool | None
) -> None:
    if group is None or group.is_empty:
        scheduling.inherits_placement_group = False
        return
    scheduling.placement_group = group._ref
    scheduling.bundle_index = -1 if bundle_index is None else bundle_index
    scheduling.captures_child_tasks = bool(captures)


def _apply_strategy(scheduling: Scheduling, options: Mapping[str, Any]) -> None:
    strategy = options.get("scheduling_strategy")
    if strategy is None:
        if options.get("placement_group", "default") != "default":
            _apply_placement_group(
                scheduling,
                options["placement_group"],
                options.get("placement_group_bundle_index"),
                options.get("placement_group_capture_child_tasks"),
            )
        return
    scheduling.inherits_placement_group = False
    if strategy == "SPREAD":
        scheduling.strategy = _core.SchedulingStrategy.SPREAD
    elif hasattr(strategy, "placement_group"):
        _apply_placement_group(
            scheduling,
            strategy.placement_group,
            strategy.placement_group_bundle_index,
            strategy.placement_group_capture_child_tasks,
        )
    elif hasattr(strategy, "node_id"):
        kinds = _core.SchedulingStrategy
        scheduling.strategy = kinds.PREFER_NODE if strategy.soft else kinds.ON_NODE
        scheduling.node_id = parse_node_id(strategy.node_id)
    elif hasattr(strategy, "hard"):
        scheduling.labels += _convert_label_expressions(strategy.hard)


def parse_node_id(text: str) -> int:
    """An ID that is too long, such as one of Ray's, becomes one that no node has."""
    return min(int(text, 16), 2**32 - 1)


def _apply_node_id_label(scheduling: Scheduling) -> None:
    """Turns a selector for one node's implicit ID label into the core's strategy for that."""
    for label in [label for label in scheduling.labels if label.key == _cluster.NODE_ID_LABEL]:
        if label.negated or len(label.values) != 1:
            raise NotImplementedError(f"A selector for {label.key!r} must name exactly one node.")
        scheduling.labels.remove(label)
        scheduling.strategy = _core.SchedulingStrategy.ON_NODE
        scheduling.node_id = parse_node_id(label.values[0])


def spread_if_unconstrained(scheduling: Scheduling) -> None:
    """For an actor. One that reserves nothing never fills a node, so none would leave this one."""
    if (
        scheduling.cpus == 0
        and not scheduling.resources
        and scheduling.strategy is _core.SchedulingStrategy.DEFAULT
        and scheduling.placement_group is None
        and _core.get_current_placement_group() is None
    ):
        scheduling.strategy = _core.SchedulingStrategy.SPREAD


def resolve_scheduling(options: Mapping[str, Any], default_cpus: float) -> Scheduling:
    """Converts options that have been validated."""
    if options.get("fallback_strategy"):
        raise NotImplementedError("Tenure does not support the option fallback_strategy.")
    amounts = {"GPU": options.get("num_gpus"), "memory": options.get("memory")}
    amounts.update(options.get("resources") or {})
    cpus = options.get("num_cpus")
    scheduling = Scheduling(
        cpus=float(default_cpus if cpus is None else cpus),
        resources={name: float(amount) for name, amount in amounts.items() if amount},
        environment=_runtime_env.get_task_environment(options.get("runtime_env")),
        labels=parse_label_selector(options.get("label_selector") or {}),
        priority=options.get("priority") or 0,
    )
    if accelerator_type := options.get("accelerator_type"):
        scheduling.labels.append(LabelRequirement(_ACCELERATOR_LABEL, [accelerator_type], False))
    _apply_strategy(scheduling, options)
    _apply_node_id_label(scheduling)
    return scheduling
