#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <vector>

#include "core_worker/core_worker.h"
#include "core_worker/threads/callback_thread.h"

namespace tenure {

// Stores users' OnReady and OnFreed callbacks, and runs them without the session lock. They may
// hold handles, so they are never destroyed under the lock either.
class CallbackDispatcher {
 public:
  using Callbacks = std::vector<std::function<void()>>;

  explicit CallbackDispatcher(Endpoint& endpoint)
      : thread_(endpoint, "OnReady and OnFreed callbacks"),
        stop_thread_(endpoint, "stop callbacks") {}

  // Thread-safe.
  static void SetStopObserver(detail::StopObserver observer);
  // For CoreWorkerOptions::on_stop.
  void OnStopRequested(ObjectId task_id, StopReason reason,
                       std::stop_source source) TENURE_REQUIRES_SESSION_LOCK;

  void AddReadyCallback(CoreWorker& core_worker, ObjectEntry& entry,
                        std::function<void()> callback) TENURE_REQUIRES_SESSION_LOCK;
  // `entry` must be owned by this process.
  void AddFreedCallback(ObjectEntry& entry,
                        std::function<void()> callback) TENURE_REQUIRES_SESSION_LOCK;

  void PostCallback(std::function<void()> callback) TENURE_REQUIRES_SESSION_LOCK {
    thread_.Post(std::move(callback));
  }

  // For CoreWorkerOptions::on_freed.
  void OnObjectFreed(const ObjectEntry& entry) TENURE_REQUIRES_SESSION_LOCK;
  // While `collected` is not null, OnFreed callbacks that become due are moved into it, for the
  // thread that dropped the last handle to run.
  void CollectFreedCallbacks(Callbacks* collected) TENURE_REQUIRES_SESSION_LOCK {
    collected_ = collected;
  }
  // Schedules every OnReady callback now, because the session has ended.
  void FlushReadyCallbacks() TENURE_REQUIRES_SESSION_LOCK;

 private:
  void ScheduleWaitForResults() TENURE_REQUIRES_SESSION_LOCK;
  void WaitForResults(const std::weak_ptr<bool>& token) TENURE_EXCLUDES_SESSION_LOCK;

  absl::flat_hash_map<const ObjectEntry*, Callbacks> freed_callbacks_
      TENURE_GUARDED_BY_SESSION_LOCK;
  Callbacks* collected_ TENURE_GUARDED_BY_SESSION_LOCK = nullptr;
  std::map<RequestId, std::function<void()>> ready_callbacks_ TENURE_GUARDED_BY_SESSION_LOCK;
  RequestId last_callback_id_ TENURE_GUARDED_BY_SESSION_LOCK;
  // Set while WaitForResults is scheduled or running. Resetting it cancels a scheduled one.
  std::shared_ptr<bool> wait_token_ TENURE_GUARDED_BY_SESSION_LOCK;
  CallbackThread thread_;
  CallbackThread stop_thread_;  // separate, so that a slow OnReady callback delays no stop request
};

}  // namespace tenure
