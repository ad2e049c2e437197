#pragma once

// The plain NumPy arrays that bypass pickle. NumPy is imported only when one is used, and is not
// needed to build.

#include <cstdint>
#include <optional>

#include "python/src/interpreter.h"

namespace tenure::python {

// Returns the index of its dtype if `object` is exactly a numpy.ndarray of a native numeric type.
std::optional<std::uint8_t> FindPlainDtype(nb::handle object);
// Returns a C-contiguous array that reads `buffer` in place. Throws Error for an invalid index.
nb::object MakePlainArray(std::uint8_t dtype_index, nb::handle shape, nb::handle buffer);

}  // namespace tenure::python
