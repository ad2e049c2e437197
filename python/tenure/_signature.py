"""Checks a call's arguments at the caller, which may not have the function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

# The name, the kind and whether it has a default, for each parameter. None accepts any call.
Parameters = tuple[tuple[str, int, bool], ...] | None


def describe_parameters(function: Callable[..., Any], *, skip_first: bool = False) -> Parameters:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in function may have no signature
        return None
    if skip_first and parameters and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return tuple(
        (parameter.name, int(parameter.kind), parameter.default is not parameter.empty)
        for parameter in parameters
    )


@functools.lru_cache(maxsize=1024)
def check_arguments(
    name: str, parameters: Parameters, positional_count: int, keyword_names: tuple[str, ...]
) -> None:
    """Raises `TypeError` unless the function `name` accepts such a call."""
    if parameters is None:
        return
    signature = inspect.Signature(
        [
            inspect.Parameter(
                parameter_name,
                kind,  # type: ignore[arg-type]
                default=None if has_default else inspect.Parameter.empty,
            )
            for parameter_name, kind, has_default in parameters
        ]
    )
    try:
        signature.bind(*[None] * positional_count, **dict.fromkeys(keyword_names))
    except TypeError as error:
        raise TypeError(f"{name}(): {error}") from None
