#pragma once

// This process's connection to a cluster. Everything here needs the GIL.

#include <tenure/runtime.h>

#include <cstdint>
#include <functional>

#include "python/src/interpreter.h"

namespace tenure::python {

// Calls `connect` with the GIL released, and keeps its Runtime until `_core.shutdown`.
void StartRuntime(const std::function<Runtime()>& connect);
// Records that this process serves tasks, and so is connected until it exits.
void StartWorkerSession();

// Returns a nonzero number that identifies the current connection. Calls `tenure.init()` if there
// is none.
std::uint64_t EnsureSession();
// Zero if there is no connection.
std::uint64_t GetSessionId();
// Whether the connection ended because the interpreter is exiting.
bool IsExiting();

void BindRuntime(nb::module_& module);

}  // namespace tenure::python
