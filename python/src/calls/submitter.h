#pragma once

#include "python/src/interpreter.h"

namespace tenure::python {

// Adds create_actor, and the class Submitter, which implements `remote` for functions and methods.
void BindSubmitter(nb::module_& module);

}  // namespace tenure::python
