#pragma once

// Placement groups. Python holds a group's handle as an ObjectRef.

#include "python/src/interpreter.h"

namespace tenure::python {

void BindPlacementGroups(nb::module_& module);

}  // namespace tenure::python
