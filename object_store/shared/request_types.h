#pragma once

// Types of store requests that both the client and the server use.

#include <cstddef>
#include <cstdint>

#include "proto/object.pb.h"

namespace tenure {

// What a client process is doing. The store uses it to decide whether waiting for that process can
// free memory.
enum class ClientActivity : std::uint8_t {
  kIdle,
  kRunningTask,
  kBlocked,           // a task or an actor call waits for an object
  kDriverOrActor,     // a driver, or an actor between calls
  kRunningActorCall,  // an actor runs its constructor or at least one method
};

// Returns whether a change of activity is the start of a call on an actor that was idle.
constexpr bool StartsActorCall(ClientActivity previous, ClientActivity next) {
  return next == ClientActivity::kRunningActorCall &&
         (previous == ClientActivity::kDriverOrActor || previous == ClientActivity::kIdle);
}

// A failed store request.
struct StoreError {
  wire::ErrorInfo failure;
  // Set for a Create if other running tasks occupy the memory, so that the task may succeed if it
  // is retried with exclusive admission.
  bool contended = false;
  // Set for a Read that failed with ERROR_OBJECT_LOST: the index of the lost object.
  std::size_t failed_index = 0;
};

}  // namespace tenure
