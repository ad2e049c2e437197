"""Calls exported C++ functions, and shares published objects with other jobs of either language."""

import functools
import os
from collections.abc import Mapping
from typing import Any, NoReturn

from tenure import _core, _options, _runtime_env
from tenure.remote_function import resolve_task_options


def publish(name: str, ref: _core.ObjectRef[Any]) -> None:
    """Binds `name` to a copy of the value of `ref`, which outlives this job.

    `lookup` and C++'s `Lookup<T>` find it. A job that was given no namespace uses the shared one.
    """
    _core.publish(name, ref)


def lookup(name: str) -> _core.ObjectRef[Any]:
    """Returns a ref to the object that `publish` or C++'s `Publish` bound to `name`.

    Raises ValueError if there is none, and TypeError if its C++ type has no Python equivalent.
    """
    return _core.lookup(name)


def unpublish(name: str) -> None:
    """Unbinds `name`, or raises ValueError. Refs from earlier lookups stay valid."""
    _core.unpublish(name)


def load_library(path: str | os.PathLike[str]) -> "Library":
    """Loads a shared library, and returns an object with each `tenure::Export` as an attribute.

    A bare file name is searched for in the current directory, and then in $LD_LIBRARY_PATH. Every
    node needs the same file at the same absolute path. Raises ValueError if it cannot be loaded.
    """
    candidates = [os.fsdecode(path)]
    if os.sep not in candidates[0]:
        directories = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        candidates += [os.path.join(directory, candidates[0]) for directory in directories]
    canonical_path = os.path.realpath(next(filter(os.path.isfile, candidates), candidates[0]))
    # Not from the cache, so that a library that has been rebuilt is an error.
    functions = _core.load_exported_functions(os.fsencode(canonical_path))
    return Library(canonical_path, [function.name for function in functions])


@functools.lru_cache(maxsize=1024)
def _load_functions(path: str, _session_id: int) -> dict[str, _core.ExportedFunction]:
    """Adds the library to the job, once for each `init`."""
    functions = _core.load_exported_functions(os.fsencode(path))
    return {function.name: function for function in functions}


class Library:
    """The exported functions of a shared library. A task may capture it, or take it as a value."""

    def __init__(self, path: str, names: list[str]) -> None:
        self._tenure_path = path
        self._tenure_names = names

    def __getattr__(self, name: str) -> "CppFunction":
        if name not in self._tenure_names:
            raise AttributeError(
                f"The library {self._tenure_path!r} does not export {name!r}. Its tenure::Export "
                f"names are {self._tenure_names}."
            )
        function = CppFunction(self._tenure_path, name, {})
        vars(self)[name] = function
        return function

    def __dir__(self) -> list[str]:
        return list(self._tenure_names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._tenure_path, self._tenure_names)

    def __repr__(self) -> str:
        return f"Library({self._tenure_path!r})"


def _reject_unsupported_options(options: Mapping[str, Any]) -> None:
    if isinstance(options.get("num_returns"), str):
        raise ValueError(
            f"Invalid num_returns={options['num_returns']!r} for a C++ function: expected an int."
        )
    if not isinstance(options.get("retry_exceptions") or False, bool):
        raise ValueError("retry_exceptions must be a bool for a C++ function, and not a list.")
    env_vars = (options.get("runtime_env") or {}).get("env_vars") or {}
    if names := sorted(env_vars.keys() - _runtime_env.select_literal_variables(env_vars).keys()):
        raise ValueError(
            f"The env_vars {names} refer to other variables, which a C++ worker does not expand."
        )


class CppFunction:
    """An exported C++ function, which runs as a task in a worker that has no interpreter."""

    def __init__(self, path: str, name: str, options: Mapping[str, Any]) -> None:
        self._path = path
        self._name = name
        self._options = dict(options)
        self._session_id = 0

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Submits a call, and returns its ref, or a list of refs with `num_returns` above 1.

        Raises TypeError, naming the parameter, if an argument is missing or has the wrong type.
        An argument that is a ref is resolved and checked when the task starts.
        """
        if self._session_id != _core.ensure_session():
            self._configure()
        if kwargs or len(args) != len(self._parameters):
            args = self._bind_arguments(args, kwargs)
        refs = self._plan.submit(args)
        if self._options.get("num_returns") == 0:
            return None
        return refs[0] if len(refs) == 1 else refs

    def options(self, **options: Any) -> "CppFunction":
        """Returns this function with the options of a task, such as `num_cpus`."""
        _options.validate_task_options(options)
        _reject_unsupported_options(options)
        return CppFunction(self._path, self._name, self._options | options)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self._name} is remote, and cannot be called directly. Call .remote(...) on it."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return CppFunction, (self._path, self._name, self._options)

    def __repr__(self) -> str:
        return f"CppFunction({self._name!r} in {self._path!r})"

    def _configure(self) -> None:
        session_id = _core.ensure_session()
        function = _load_functions(self._path, session_id)[self._name]
        if function.error:
            raise TypeError(function.error)
        call_options, scheduling = resolve_task_options(self._options, is_generator=False)
        self._signature = function.signature
        self._parameters = function.parameters
        self._plan = _core.ExportedCallPlan(
            function, call_options, scheduling, bool(self._options.get("retry_exceptions"))
        )
        self._session_id = session_id

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Returns one argument for each parameter."""
        if len(args) > len(self._parameters):
            raise TypeError(
                f"{self._signature} takes {len(self._parameters)} argument(s), but {len(args)} "
                "were given."
            )
        remaining = self._parameters[len(args) :]
        if unknown_names := sorted(kwargs.keys() - {parameter.name for parameter in remaining}):
            raise TypeError(
                f"{self._signature} got the unexpected or repeated keyword {unknown_names[0]!r}. "
                "Keywords are the parameter names that tenure::Export was given."
            )
        for parameter in remaining:
            if parameter.name not in kwargs:
                raise TypeError(
                    f"{self._name}() takes {len(self._parameters)} argument(s), and is missing "
                    f"the one for {parameter.description}."
                )
        return (*args, *(kwargs[parameter.name] for parameter in remaining))
