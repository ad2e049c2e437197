#pragma once

#include <memory>

#include "common/util/executor.h"
#include "raylet/output/output_sink.h"

namespace tenure {

// Returns the sink of a private cluster, whose raylet shares the driver's standard error. It writes
// from a thread, so a stalled reader blocks only the workers that print. Its destructor waits until
// all output is written, unless the reader stalls after the driver has exited. `executor` must run
// work on the endpoint's thread.
std::unique_ptr<OutputSink> MakeOutputPassthrough(Executor executor);

}  // namespace tenure
