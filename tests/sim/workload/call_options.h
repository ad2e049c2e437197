#pragma once

// The executor's side of call options and stop tokens. ActionGenerator::DrawCallOptions is the
// caller's.

#include <stop_token>

#include "tests/sim/process.h"

namespace tenure::sim {

// Call it when a task starts. It checks that the refs of After were ready, and may obtain the
// task's stop token or outlast its timeout. Returns the token, which may be one that is never set.
Co<std::stop_token> StartStoppableTask(Process& worker, RunningTask& task, Label label);

// Call it before a task returns its results, for the check of After.
void MarkResultsProduced(InvariantChecker& checker, const RunningTask& task, Label label);

// If a stop is requested, returns a wrong result, which must never reach a reader, and true.
bool ReturnEarlyIfStopped(Process& worker, RunningTask& task, const std::stop_token& token);

}  // namespace tenure::sim
