#pragma once

#include <tenure/detail/interop.h>

#include <string>

namespace tenure {

// Returns the namespace of a job's published objects. They outlive the job, and no other job knows
// its anonymous namespace, so such a job uses the shared one.
inline std::string GetPublicationNamespace(const std::string& job_namespace) {
  return job_namespace.starts_with(detail::kAnonymousNamespacePrefix) ? "" : job_namespace;
}

}  // namespace tenure
