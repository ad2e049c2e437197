#pragma once

// The process-wide table of tasks, methods and constructors. Everything here is thread-safe.

#include <tenure/detail/backend.h>

#include <mutex>
#include <variant>

#include "common/types/task_ids.h"
#include "proto/call_site.pb.h"
#include "proto/object.pb.h"

namespace tenure {

struct detail::Function {
  Function(FunctionId function_id, const FunctionDefinition& function_definition)
      : id(function_id), definition(function_definition) {}

  void Invoke(Invocation& invocation) const { definition.invoke(definition.context, invocation); }

  const FunctionId id;
  const FunctionDefinition definition;
  // Set by PrepareFunction, which precedes every submission and every execution.
  mutable wire::FunctionDescriptor descriptor;
  mutable std::once_flag prepared;
};

// Whether this program has registered an async method of the class that `constructor` constructs.
bool HasAsyncMethods(const detail::Function& constructor);

// Returns this program's function `id`, which another process called from `call_site`. The error is
// ERROR_TYPE_MISMATCH if the signatures differ, or ERROR_USAGE if the function is not registered;
// its message continues "The call at SITE ". May run user code, so never hold the session lock.
std::variant<const detail::Function*, wire::ErrorInfo> ResolveFunction(
    FunctionId id, const wire::CallSiteInfo& call_site);

}  // namespace tenure
