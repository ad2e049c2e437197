#pragma once

#include <cstddef>
#include <span>

#include "core_worker/interop/python_value.h"

namespace tenure::interop {

// Parses a pickle of protocol 5 that has only built-in containers and scalars, refs, and NumPy's
// numeric arrays and scalars. It runs no code that the pickle names. Throws TypeMismatchError for
// any other object, and Error if the pickle is malformed.
PythonValue* ParsePickle(std::span<const std::byte> pickle, std::span<detail::RefState* const> refs,
                         std::span<const PythonValue::Bytes> buffers, PythonValueArena& arena);

}  // namespace tenure::interop
