#pragma once

// Executes Python calls in a worker.

#include <tenure/detail/backend.h>

#include "python/src/interpreter.h"

namespace tenure::python {

// The one registered function that runs every Python call of `kind`.
const detail::Function* GetDispatcher(detail::FunctionKind kind);

void BindExecutor(nb::module_& module);

}  // namespace tenure::python
