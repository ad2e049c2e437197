#pragma once

// What the Python binding needs to call exported functions and to share published objects with
// C++. The rules of backend.h apply. Values are in the format of python_value_format.h.

#include <tenure/call_site.h>
#include <tenure/detail/backend.h>
#include <tenure/detail/export.h>
#include <tenure/detail/handle.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenure::detail {

// A job's namespace that starts with this scopes its actors, but not its published objects.
inline constexpr std::string_view kAnonymousNamespacePrefix = "anonymous-";

struct ExportedParameter {
  std::string name;         // empty unless Export was given names
  std::string description;  // "parameter 2 (double)" or "parameter 'radius' (double)"
  bool is_ref = false;      // an argument that is a ref is passed as it is, and not resolved
};

// It is never destroyed.
struct ExportedFunction {
  std::string name;
  std::string signature;  // "blur(tenure::Array<float>, double) -> tenure::Array<float>"
  std::vector<ExportedParameter> parameters;
  std::string error;  // why it cannot be called, or empty
};

// Returns the functions of the loaded library whose canonical path is `path`, sorted by name.
TENURE_API std::vector<const ExportedFunction*> ListExportedFunctions(const std::string& path);

// Makes a task of an interpreter's job run in tenure-worker, as its descendants then do.
TENURE_API void SelectCppWorker(TaskOptions& options);

// Returns `return_count` refs. `arguments` is kValueMagic, and one item for each parameter.
// `options` must have been passed to SelectCppWorker. Throws TypeMismatchError if an argument does
// not convert to its parameter's type; the task checks `dependencies` and nested refs.
TENURE_API std::vector<Handle> SubmitExportedTask(const ExportedFunction& function,
                                                  const OutgoingValue& arguments,
                                                  std::span<RefState* const> dependencies,
                                                  const TaskOptions& options,
                                                  std::size_t return_count, CallSite site);

// As PublishValue. A C++ Lookup<T> converts the value to T.
TENURE_API void PublishPythonValue(std::string_view name, const Handle& ref);
// As LookupValue. A value that C++ published is converted, or is a TypeMismatchError.
TENURE_API Handle LookupPythonValue(std::string_view name, CallSite site);

}  // namespace tenure::detail
