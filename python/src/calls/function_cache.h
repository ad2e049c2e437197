#pragma once

// The functions that this worker has loaded. Needs the GIL.

#include <tenure/detail/handle.h>

#include <cstdint>

#include "python/src/interpreter.h"

namespace tenure::python {

struct LoadedFunction {
  nb::object callable;
  nb::object name;  // "module.function" or "module.Class.method"
};

// Reads the value of a definition. The task keeps its CPUs meanwhile.
nb::object LoadDefinition(const detail::Handle& definition);

// Loads `definition` unless the function `key` is cached. It stays cached until the definition's
// owner erases it, and then releases the refs that it captured.
LoadedFunction FindOrLoadFunction(std::uint64_t key, detail::RefState* definition);

}  // namespace tenure::python
