#include "python/src/calls/stop_requests.h"

#include <pthread.h>
#include <tenure/detail/error_backend.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <vector>

#include "python/src/calls/call.h"

namespace tenure::python {
namespace {

struct StopRequestQueue {
  std::mutex mutex;  // guards the other members
  std::condition_variable has_requests;
  pthread_t task_thread{};
  bool is_actor = false;
  bool has_reader = false;
  std::vector<ObjectId> task_ids;
};

std::atomic<bool> has_stopped_actor_call = false;

// Never destroyed, because a daemon thread waits on it.
StopRequestQueue& GetStopRequestQueue() {
  static auto* const queue = new StopRequestQueue;
  return *queue;
}

void OnStopRequest(ObjectId task_id, detail::StopReason /*reason*/) {
  StopRequestQueue& queue = GetStopRequestQueue();
  const std::scoped_lock lock(queue.mutex);
  has_stopped_actor_call = queue.is_actor;
  if (!queue.is_actor) {
    pthread_kill(queue.task_thread, SIGINT);
  } else if (queue.has_reader) {
    queue.task_ids.push_back(task_id);
    queue.has_requests.notify_one();
  }
}

}  // namespace

void ObserveStopRequests() {
  GetStopRequestQueue().task_thread = pthread_self();
  detail::SetStopObserver(&OnStopRequest);
}

void RouteStopRequestsToActor() {
  StopRequestQueue& queue = GetStopRequestQueue();
  const std::scoped_lock lock(queue.mutex);
  queue.is_actor = true;
}

bool IsActorCallCancelled() {
  if (!has_stopped_actor_call.load(std::memory_order_relaxed)) return false;
  const DeferredCallScope scope;
  return detail::GetStopReason() == detail::StopReason::kCancelled;
}

nb::list WaitForStopRequests(bool blocks) {
  std::vector<ObjectId> task_ids;
  {
    const nb::gil_scoped_release released;
    StopRequestQueue& queue = GetStopRequestQueue();
    std::unique_lock lock(queue.mutex);
    queue.has_reader = true;
    queue.has_requests.wait(lock, [&] { return !blocks || !queue.task_ids.empty(); });
    task_ids.swap(queue.task_ids);
  }
  nb::list texts;
  for (const ObjectId& task_id : task_ids) texts.append(DecodeText(task_id.Hex()));
  return texts;
}

}  // namespace tenure::python
