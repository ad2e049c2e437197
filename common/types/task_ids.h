#pragma once

#include "common/types/ids.h"

namespace tenure {

// The sequence number of a task's first result, or of the actor that it constructs. Unique within
// the submitting process, and ascending in submission order.
using TaskId = StrongId<struct TaskIdTag>;
// Identifies a registered function in every process that runs the same program.
using FunctionId = StrongId<struct FunctionTag>;

}  // namespace tenure
