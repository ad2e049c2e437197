#pragma once

#include <string>

#include "proto/worker.pb.h"

namespace tenure {

wire::DeathInfo MakeDeathInfo(wire::DeathInfo::Reason reason, std::string detail = "");

// Whether the raylet's memory monitor or the kernel killed the process for lack of memory.
bool IsOutOfMemory(const wire::DeathInfo& death);
// Returns one sentence with the remedy for a death for which IsOutOfMemory is true.
std::string FormatMemoryAdvice(const wire::DeathInfo& death);

// Whether the program ended the process: by Kill, by a forced Cancel, or by ending its job.
bool IsIntentional(const wire::DeathInfo& death);

// Returns a predicate for a sentence whose subject is the process, without a final period:
// "exited with status 3", "was killed by SIGSEGV". It omits `death.last_output()`.
std::string FormatDeathCause(const wire::DeathInfo& death);

}  // namespace tenure
