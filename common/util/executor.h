#pragma once

#include <functional>

namespace tenure {

// Schedules `work` on an event loop. An executor may be called from any thread, and never runs
// `work` inside the call.
using Executor = std::function<void(std::function<void()> work)>;

}  // namespace tenure
