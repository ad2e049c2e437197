#pragma once

#include "python/src/calls/call.h"
#include "python/src/interpreter.h"
#include "python/src/runtime.h"

namespace tenure::python {

// For a query that may start a cluster, and may depend on the calling task.
template <class Query>
auto RunQuery(const Query& query) {
  EnsureSession();
  const DeferredCallScope scope;
  return CallCore(query);
}

// Adds the queries about nodes, names and the calling task, and the functions that end calls and
// actors.
void BindCluster(nb::module_& module);

}  // namespace tenure::python
