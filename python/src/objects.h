#pragma once

#include <tenure/detail/backend.h>

#include "python/src/interpreter.h"

namespace tenure::python {

// Converts seconds, or None for no timeout. Raises ValueError if it is negative.
detail::Timeout ParseTimeout(nb::handle seconds);

// Adds put, get, wait and the functions on streams and definitions.
void BindObjects(nb::module_& module);

}  // namespace tenure::python
