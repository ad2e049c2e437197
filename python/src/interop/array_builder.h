#pragma once

#include "python/src/interpreter.h"

namespace tenure::python {

// The memory of tenure.ArrayBuilder.
void BindArrayBuilder(nb::module_& module);

}  // namespace tenure::python
