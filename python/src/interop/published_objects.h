#pragma once

#include "python/src/interpreter.h"

namespace tenure::python {

// publish, lookup and unpublish.
void BindPublishedObjects(nb::module_& module);

}  // namespace tenure::python
