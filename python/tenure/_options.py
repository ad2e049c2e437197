"""Validates the options of `remote`, `method` and `.options`."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tenure import _runtime_env, _scheduling

Options = Mapping[str, Any]

_MIN_RESOURCE_AMOUNT = 0.0001


@dataclasses.dataclass(frozen=True)
class _Rule:
    """The types of an option besides None, and a function that raises for an invalid value."""

    types: tuple[type, ...]
    check: Callable[[str, Any], object] | None = None


def _require(name: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ValueError(f"Invalid {name} {value!r}: expected {expected}.")


def _check_count(name: str, count: int) -> None:
    _require(name, count, count >= 0, "0 or more")


def _check_limit(name: str, limit: int) -> None:
    _require(name, limit, limit >= -1, "0 or more, or -1 for no limit")


def _check_bundle_index(name: str, index: int) -> None:
    _require(name, index, index >= -1, "0 or more, or -1 for any bundle")


def _check_positive(name: str, value: float) -> None:
    _require(name, value, value > 0, "more than 0")


def _check_amount(name: str, amount: Any) -> None:
    if not hasattr(amount, "__float__"):
        raise TypeError(f"Invalid {name} {amount!r}: expected a number.")
    is_valid = amount == 0 or _MIN_RESOURCE_AMOUNT <= amount < math.inf
    _require(name, amount, is_valid, f"0, or a finite amount of at least {_MIN_RESOURCE_AMOUNT}")


def _check_resources(_name: str, resources: dict[str, Any]) -> None:
    for name, amount in resources.items():
        if not isinstance(name, str):
            raise TypeError(f"Invalid resource name {name!r}: expected a str.")
        expected = "a custom resource; request these with num_cpus and num_gpus"
        _require("resource name", name, name not in ("CPU", "GPU"), expected)
        _check_amount(f"resources[{name!r}]", amount)


def _check_return_count(name: str, count: int | str) -> None:
    is_valid = count in ("streaming", "dynamic") if isinstance(count, str) else count >= 0
    _require(name, count, is_valid, "0 or more, 'streaming' or 'dynamic'")


def _check_exception_classes(name: str, classes: Any) -> None:
    is_valid = isinstance(classes, bool) or all(
        isinstance(item, type) and issubclass(item, BaseException) for item in classes
    )
    _require(name, classes, is_valid, "a bool, or a list of exception classes")


def _check_not_empty(name: str, text: str) -> None:
    _require(name, text, bool(text), "None, or a str that is not empty")


def _check_lifetime(name: str, lifetime: str) -> None:
    is_valid = lifetime in ("detached", "non_detached")
    _require(name, lifetime, is_valid, "'detached' or 'non_detached'")


def _check_buffer_limit(name: str, limit: int) -> None:
    _require(name, limit, limit > 0 or limit == -1, "1 or more, or -1 for no limit")


def _reject_unless(*neutral_values: object) -> _Rule:
    """For an option of Ray's that would change the result, and is not implemented."""

    def check(name: str, value: object) -> None:
        if value not in neutral_values:
            raise NotImplementedError(f"Tenure does not support the option {name}={value!r}.")

    return _Rule((object,), check)


def _check_concurrency_groups(_name: str, groups: dict[str, int]) -> None:
    for group_name, limit in groups.items():
        if not isinstance(group_name, str) or not isinstance(limit, int):
            raise TypeError(
                f"Invalid concurrency_groups {groups!r}: expected an int for each name."
            )
        _check_positive(f"concurrency_groups[{group_name!r}]", limit)


_AMOUNT = _Rule((float, int), _check_amount)
_LIMIT = _Rule((int,), _check_limit)
_FLAG = _Rule((bool,))
_TEXT = _Rule((str,))

_ANNOTATION_RULES = {
    "name": _TEXT,
    "enable_task_events": _FLAG,
    "_labels": _Rule((dict,)),
    "_metadata": _Rule((dict,)),
}
_SCHEDULING_RULES = {
    "num_cpus": _AMOUNT,
    "num_gpus": _AMOUNT,
    "memory": _AMOUNT,
    "resources": _Rule((dict,), _check_resources),
    "accelerator_type": _TEXT,
    "label_selector": _Rule((dict,), lambda _, value: _scheduling.parse_label_selector(value)),
    "fallback_strategy": _Rule((list,), lambda _, value: _scheduling.check_fallbacks(value)),
    "scheduling_strategy": _Rule((object,), lambda _, value: _scheduling.check_strategy(value)),
    "placement_group": _Rule((object,)),
    "placement_group_bundle_index": _Rule((int,), _check_bundle_index),
    "placement_group_capture_child_tasks": _FLAG,
    "runtime_env": _Rule((dict,), lambda _, value: _runtime_env.validate_runtime_env(value)),
    "priority": _Rule((int,)),
}
_CALL_RULES = {
    "num_returns": _Rule((int, str), _check_return_count),
    "retry_exceptions": _Rule((bool, list, tuple), _check_exception_classes),
    "timeout": _Rule((float, int), _check_positive),
    "_generator_backpressure_num_objects": _Rule((int,), _check_buffer_limit),
}
_TASK_RULES = {
    **_ANNOTATION_RULES,
    **_SCHEDULING_RULES,
    **_CALL_RULES,
    "max_retries": _LIMIT,
    "max_calls": _Rule((int,), _check_count),
    "object_store_memory": _reject_unless(0),
}
_METHOD_RULES = {
    **_ANNOTATION_RULES,
    **_CALL_RULES,
    "max_task_retries": _LIMIT,
    "concurrency_group": _TEXT,
    "tensor_transport": _reject_unless("object_store", "OBJECT_STORE"),
}
_ACTOR_RULES = {
    **_ANNOTATION_RULES,
    **_SCHEDULING_RULES,
    "name": _Rule((str,), _check_not_empty),
    "namespace": _Rule((str,), _check_not_empty),
    "lifetime": _Rule((str,), _check_lifetime),
    "get_if_exists": _FLAG,
    "max_restarts": _LIMIT,
    "max_task_retries": _LIMIT,
    "max_concurrency": _Rule((int,), _check_positive),
    "concurrency_groups": _Rule((dict,), _check_concurrency_groups),
    "allow_out_of_order_execution": _FLAG,
    "object_store_memory": _AMOUNT,
    "max_pending_calls": _reject_unless(-1),
    "enable_tensor_transport": _reject_unless(False),
}


def _validate_options(options: Options, rules: Mapping[str, _Rule], subject: str) -> None:
    for name, value in options.items():
        rule = rules.get(name)
        if rule is None:
            raise ValueError(
                f"Invalid option {name!r} for {subject}: expected one of {sorted(rules)}."
            )
        if value is None:
            continue
        if not isinstance(value, rule.types):
            type_names = ", ".join(allowed.__name__ for allowed in rule.types)
            raise TypeError(f"Invalid {name} {value!r}: expected {type_names} or None.")
        if rule.check is not None:
            rule.check(name, value)
    if options.get("placement_group") not in (None, "default"):
        if options.get("scheduling_strategy") is not None:
            raise ValueError("Give either scheduling_strategy or placement_group, not both.")
        warnings.warn(
            "The option placement_group is deprecated in favour of scheduling_strategy.",
            DeprecationWarning,
            stacklevel=4,
        )
    elif (index := options.get("placement_group_bundle_index")) is not None:
        _require("placement_group_bundle_index", index, index == -1, "-1 with no placement_group")


def validate_task_options(options: Options) -> None:
    _validate_options(options, _TASK_RULES, "remote functions")


def validate_method_options(options: Options) -> None:
    _validate_options(options, _METHOD_RULES, "actor methods")


def validate_actor_options(options: Options) -> None:
    _validate_options(options, _ACTOR_RULES, "actors")
