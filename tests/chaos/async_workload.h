#pragma once

#include <cstdint>

namespace tenure::chaos {

// A tree of async tasks, some of whose neighbours are cancelled by force, returns the right sum.
void RunAsyncTasks(std::uint64_t seed);
// The calls of an async actor that await tasks and the actor itself succeed through its restarts.
void RunAsyncActor(std::uint64_t seed);

}  // namespace tenure::chaos
