#pragma once

#include <absl/status/status.h>

#include "proto/job.pb.h"
#include "proto/worker.pb.h"

namespace tenure {

// Returns FailedPrecondition, naming the file, if `worker` loaded another build of a binary in
// `spec.binaries()`. Otherwise adds the worker's other binaries to `spec`, except system libraries,
// so that the job's later workers must match them too.
absl::Status CheckAndRecordBinaries(const wire::WorkerReady& worker, wire::JobSpec& spec);

}  // namespace tenure
