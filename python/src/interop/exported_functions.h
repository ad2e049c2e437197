#pragma once

#include "python/src/interpreter.h"

namespace tenure::python {

// Loading and calling the functions of tenure::Export.
void BindExportedFunctions(nb::module_& module);

}  // namespace tenure::python
