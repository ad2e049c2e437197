#pragma once

#include <tenure/tenure.h>

#include <chrono>
#include <thread>

namespace tenure::scenarios {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace): only literals

// The timeout of every wait. It is generous, so that tests pass on a loaded machine.
inline constexpr std::chrono::seconds kTestTimeout{30};
// How long a test waits to check that something does not happen.
inline constexpr std::chrono::milliseconds kNegativeCheckDuration{100};

// Returns whether `condition` became true within `timeout`.
template <class Condition>
bool WaitUntil(const Condition& condition, std::chrono::seconds timeout = kTestTimeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

// Get with kTestTimeout, of one ref or a vector of refs.
template <class Refs>
auto Await(const Refs& refs) {
  return Get(refs, kTestTimeout);
}

// Returns the ref once it is ready, without fetching its value.
template <class T>
ObjectRef<T> WaitForReady(ObjectRef<T> ref) {
  if (Wait(std::vector{ref}, 1, kTestTimeout).ready.empty()) {
    throw GetTimeoutError("object " + ref.Id().Hex() + " never became ready");
  }
  return ref;
}

template <class T>
bool IsReady(const ObjectRef<T>& ref) {
  return !Wait(std::vector{ref}, 1, 0ms).ready.empty();
}

}  // namespace tenure::scenarios
