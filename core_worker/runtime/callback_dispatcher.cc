#include "core_worker/runtime/callback_dispatcher.h"

#include <tenure/errors.h>

#include <atomic>
#include <utility>

#include "core_worker/runtime/session.h"

namespace tenure {
namespace {

constinit std::atomic<detail::StopObserver> stop_observer = nullptr;

}  // namespace

void CallbackDispatcher::SetStopObserver(detail::StopObserver observer) {
  stop_observer.store(observer);
}

void CallbackDispatcher::OnStopRequested(ObjectId task_id, StopReason reason,
                                         std::stop_source source) {
  if (const detail::StopObserver observer = stop_observer.load()) observer(task_id, reason);
  if (!source.stop_possible()) return;
  stop_thread_.Post([source = std::move(source)] { source.request_stop(); });
}

void CallbackDispatcher::AddReadyCallback(CoreWorker& core_worker, ObjectEntry& entry,
                                          std::function<void()> callback) {
  if (entry.ready()) {
    thread_.Post(std::move(callback));
    return;
  }
  const RequestId id = last_callback_id_.Next();
  ready_callbacks_.emplace(id, std::move(callback));
  core_worker.WaitReadyAsync(entry, [this, id] {
    session_mutex.AssertHeld();
    if (auto due = ready_callbacks_.extract(id)) thread_.Post(std::move(due.mapped()));
  });
  ScheduleWaitForResults();
}

void CallbackDispatcher::AddFreedCallback(ObjectEntry& entry, std::function<void()> callback) {
  freed_callbacks_[&entry].push_back(std::move(callback));
  CoreWorker::WatchFreed(entry);
}

void CallbackDispatcher::OnObjectFreed(const ObjectEntry& entry) {
  auto due = freed_callbacks_.extract(&entry);
  for (std::function<void()>& callback : due.mapped()) {
    if (collected_ != nullptr) {
      collected_->push_back(std::move(callback));
    } else {
      thread_.Post(std::move(callback));
    }
  }
}

void CallbackDispatcher::FlushReadyCallbacks() {
  wait_token_.reset();
  for (auto& [id, callback] : std::exchange(ready_callbacks_, {})) {
    thread_.Post(std::move(callback));
  }
}

// Between callbacks, their thread waits in the event loop as a Get does. The loop's background
// thread would take a millisecond to see a reply.
void CallbackDispatcher::ScheduleWaitForResults() {
  if (wait_token_ || ready_callbacks_.empty()) return;
  wait_token_ = std::make_shared<bool>();
  thread_.Post([this, token = std::weak_ptr(wait_token_)] {
    if (!token.expired()) WaitForResults(token);
  });
}

void CallbackDispatcher::WaitForResults(const std::weak_ptr<bool>& token) {
  try {
    SessionGuard guard;
    if (token.expired()) return;
    guard.WaitUntil(
        [this] {
          session_mutex.AssertHeld();
          return ready_callbacks_.empty() || thread_.HasPendingCallbacks();
        },
        kNever, CpuReleasePolicy::kRetain);
    wait_token_.reset();
    ScheduleWaitForResults();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the session's end flushed the callbacks
  }
}

}  // namespace tenure
