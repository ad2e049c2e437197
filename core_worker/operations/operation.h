#pragma once

// A sequence that has to wait is an Operation: a state machine that never blocks. Its driver
// decides how to wait, so threads, coroutines and event loops all run the same code:
//
//   while (const auto wait = operation.Advance()) WaitUntil(operation.CanAdvance(), *wait);
//
// Every method of an operation, and its destructor, needs the lock of the CoreWorker. Destroying an
// unfinished operation cancels it.

#include <concepts>
#include <cstdint>
#include <optional>

#include "common/rpc/timers.h"

namespace tenure {

// Whether other tasks may use the running task's CPUs during a wait.
enum class CpuReleasePolicy : std::uint8_t { kRelease, kRetain };

// How the driver must wait before it calls Advance again.
struct OperationWait {
  CpuReleasePolicy cpu_policy = CpuReleasePolicy::kRelease;
  // Call Advance at this time at the latest, with the endpoint's time up to date.
  Time deadline = kNever;
  // Sleep until `deadline`, without testing CanAdvance or waking for messages.
  bool sleep = false;
};

// The result of Advance: std::nullopt once the operation is complete.
using OptionalWait = std::optional<OperationWait>;

// Advance makes all the progress that needs no waiting. CanAdvance is cheap, sends no message, and
// may be called on any thread.
template <class T>
concept Operation = requires(T& operation) {
  { operation.Advance() } -> std::same_as<OptionalWait>;
  { operation.CanAdvance() } -> std::same_as<bool>;
};

}  // namespace tenure
