#pragma once

#include <cstdint>

namespace tenure::chaos {

// Methods with retries all succeed, and each process of the actor runs them in order.
void RunMethodRetries(std::uint64_t seed);
// Timeouts, stop tokens, RetryOn and After each end in their own error, whatever is killed.
void RunCallOptions(std::uint64_t seed);

}  // namespace tenure::chaos
