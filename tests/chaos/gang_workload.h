#pragma once

#include <cstdint>

namespace tenure::chaos {

// Runs retried tasks and restartable actors in a placement group, and a nested group in a task.
void RunGang(std::uint64_t seed);

}  // namespace tenure::chaos
