"""Pickles the values that the extension module has no encoding of its own for."""

import functools
import pickle
import reprlib
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from tenure import _core

Reducer = Callable[[Any], Any]

_custom_reducers: dict[type, Reducer] = {}


def register_serializer(
    cls: type, *, serializer: Callable[[Any], Any], deserializer: Callable[[Any], Any]
) -> None:
    """Makes this process send each instance of exactly `cls` as `serializer(instance)`.

    The receiver calls `deserializer` on that value, and needs no registration.
    """
    _custom_reducers[cls] = lambda instance: (deserializer, (serializer(instance),))


def deregister_serializer(cls: type) -> None:
    """Undoes `register_serializer`. It does nothing if `cls` is not registered."""
    _custom_reducers.pop(cls, None)


def borrow_ref(owner: int, sequence: int) -> _core.ObjectRef[Any]:
    """Loads a ref that a pickler other than `ValuePickler` wrote."""
    return _core.borrow_ref(owner, sequence)


def _reduce_code(code: types.CodeType) -> Any:
    """Keeps the file name, which cloudpickle 3.1.3 replaces. Tracebacks and call sites need it."""
    constructor, arguments = cloudpickle.Pickler.dispatch_table[types.CodeType](code)
    return constructor, tuple(
        code.co_filename if isinstance(argument, str) and argument == "<dynamic-code>" else argument
        for argument in arguments
    )


def _restore_tensor(buffer: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    # A tensor cannot be read-only, so a write must not reach the store.
    return torch.frombuffer(_core.map_copy_on_write(buffer), dtype=dtype).view(shape)


def _reduce_tensor(tensor: Any) -> Any:
    import torch

    is_plain = (
        tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor))
        and not (tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
        and tensor.is_contiguous()
    )
    if not is_plain:
        return NotImplemented
    data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
    return _restore_tensor, (pickle.PickleBuffer(data), tensor.dtype, tuple(tensor.shape))


def _restore_table(stream: Any) -> Any:
    import pyarrow

    return pyarrow.ipc.open_stream(stream).read_all()


def _reduce_table(table: Any) -> Any:
    """Compacts a slice, whose own pickle has all the buffers of the table that it is cut from."""
    import pyarrow

    if table.get_total_buffer_size() <= 2 * table.nbytes:
        return NotImplemented
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return _restore_table, (sink.getvalue(),)


# By name, so that neither library is imported unless a value uses it.
_LIBRARY_REDUCERS: dict[tuple[str, str], Reducer] = {
    ("torch", "Tensor"): _reduce_tensor,
    ("pyarrow.lib", "Table"): _reduce_table,
}


class PickleOutput(list[Any]):
    """A file that retains the chunks written to it, so that large ones are not copied."""

    write = list.append


class ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes each `ObjectRef` as an index into `refs`, whose elements the core then counts.

    It is constructed and run in C, so a container of built-in values runs no Python code.
    """

    __init__ = pickle.Pickler.__init__
    dump = pickle.Pickler.dump
    proto = 5
    refs: list[_core.ObjectRef[Any]]

    @functools.cached_property
    def globals_ref(self) -> dict[int, Any]:
        """Lets cloudpickle share one module's globals among the functions in a value."""
        return {}

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if value_type is _core.ObjectRef:
            self.refs.append(value)
            return _core.restore_ref, (len(self.refs) - 1,)
        if value_type is types.CodeType:
            return _reduce_code(value)
        reducer = _custom_reducers.get(value_type) if _custom_reducers else None
        if reducer is None and value_type.__name__ in ("Tensor", "Table"):
            reducer = _LIBRARY_REDUCERS.get((value_type.__module__, value_type.__name__))
        return super().reducer_override(value) if reducer is None else reducer(value)


def explain_pickling_error(value: object, error: BaseException) -> None:
    """Raises a `TypeError` that names `value`, if `error` says that a part of it is unpicklable."""
    if isinstance(error, TypeError | pickle.PicklingError):
        formatter = reprlib.Repr()
        formatter.maxother = 120
        raise TypeError(
            f"Could not serialize {formatter.repr(value)}: {error}. Remove the unpicklable part "
            "from the value or from the variables that it captures, or give its class a "
            "serializer with tenure.util.register_serializer."
        ) from error
