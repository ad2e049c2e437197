"""A NumPy array that is written in the store."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, SupportsIndex

from tenure import _core


class ArrayBuilder:
    """A writable NumPy array that is already in the store, so that sharing it copies nothing.

        builder = tenure.ArrayBuilder(1_000_000, "float32")
        builder.array[:] = 1
        ref = tenure.put(builder.seal())

    Its elements are zero. With `zeroed=False` they may be those of a freed object, so write them
    all. Dropping the builder and its arrays frees the memory.
    """

    def __init__(
        self,
        shape: SupportsIndex | Sequence[SupportsIndex],
        dtype: Any = "float64",
        *,
        zeroed: bool = True,
    ) -> None:
        import numpy

        lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        dtype = numpy.dtype(dtype)
        size = math.prod(lengths) * dtype.itemsize
        if any(length < 0 for length in lengths) or size > sys.maxsize:
            raise ValueError(
                f"Invalid shape {shape!r}: expected lengths of 0 or more, and at most "
                f"{sys.maxsize} bytes in all."
            )
        if dtype.hasobject:
            raise TypeError(f"Invalid dtype {dtype}: an array in the store cannot hold objects.")
        buffer: Any = _core.WritableBuffer(size, bool(zeroed))
        self._buffer: _core.WritableBuffer = buffer
        # NumPy makes this the base of every view, so its reference count reveals them.
        self._base: Any = numpy.ndarray(lengths, dtype, buffer)
        self._array: Any = self._base.view()
        self._initial_reference_count = sys.getrefcount(self._base)

    @property
    def array(self) -> Any:
        """The writable array. `seal` makes it read-only."""
        if self._array is None:
            raise ValueError("This ArrayBuilder is sealed. Use the array that seal() returned.")
        return self._array

    def seal(self) -> Any:
        """Returns the contents as a read-only array, which `put` and tasks share without a copy.

        Raises BufferError while a slice or another view of `array` exists.
        """
        import numpy

        array = self.array
        if view_count := sys.getrefcount(self._base) - self._initial_reference_count:
            raise BufferError(
                f"Cannot seal an ArrayBuilder while {view_count} view(s) of its array exist, since "
                "they could modify the sealed object. Delete them first."
            )
        array.flags.writeable = False
        self._base.flags.writeable = False
        sealed = numpy.ndarray(self._base.shape, self._base.dtype, self._buffer.seal())
        self._array = None
        del self._base, self._buffer
        return sealed

    def __reduce__(self) -> NoReturn:
        raise TypeError("an ArrayBuilder can still be written, so pass the result of its seal()")
