#include "object_store/admission/admission_controller.h"

#include <algorithm>
#include <numeric>

namespace tenure {

void AdmissionController::AddTask(StoreRequestId request_id, ProcessId client,
                                  const std::vector<wire::ObjectLocation>& arguments,
                                  bool exclusive) {
  Task& task = waiting_[request_id];
  task = {.client = client, .exclusive = exclusive};
  for (const wire::ObjectLocation& argument : arguments) {
    const std::uint64_t bytes =
        std::accumulate(argument.sizes().begin(), argument.sizes().end(), std::uint64_t{0});
    if (task.arguments.emplace(ToObjectKey(argument), bytes).second) task.bytes += bytes;
  }
  if (!exclusive) return;
  ++exclusive_task_count_;
  arena_.SetAdmitAll(true);
}

bool AdmissionController::CanAdmit(StoreRequestId request_id, bool is_queued_behind) const {
  const Task& task = waiting_.at(request_id);
  if (is_queued_behind && exclusive_task_count_ != 0) return false;
  const std::uint64_t threshold = GetAdmissionThreshold(capacity_);
  std::map<ObjectKey, std::uint64_t> present;
  for (const auto& [other_id, other] : admitted_) {
    if (!IsRunning(other)) continue;
    if (task.exclusive || other.exclusive) return false;
    if (other.bytes > threshold) present.insert(other.arguments.begin(), other.arguments.end());
  }
  // An argument that a running task already reads needs no additional memory.
  std::uint64_t extra = 0;
  for (const auto& [key, bytes] : task.arguments) extra += present.contains(key) ? 0 : bytes;
  if (task.bytes <= threshold) return true;
  if (is_queued_behind) return false;
  if (present.empty() || extra <= threshold) return true;
  for (const auto& [key, bytes] : present) extra += bytes;
  return extra <= capacity_ / 2;
}

void AdmissionController::AdmitTask(StoreRequestId request_id) {
  admitted_.insert(waiting_.extract(request_id));
}

void AdmissionController::StartTask(StoreRequestId request_id) {
  admitted_.at(request_id).started = true;
}

void AdmissionController::RemoveTask(StoreRequestId request_id) {
  auto task = admitted_.extract(request_id);
  if (!task) task = waiting_.extract(request_id);
  if (!task || !task.mapped().exclusive) return;
  --exclusive_task_count_;
  arena_.SetAdmitAll(exclusive_task_count_ != 0);
}

bool AdmissionController::IsExclusive(ProcessId client) const {
  return std::ranges::any_of(admitted_, [client](const auto& entry) {
    return entry.second.client == client && entry.second.exclusive;
  });
}

bool AdmissionController::IsRunning(const Task& task) const {
  const ClientActivity activity = arena_.GetActivity(task.client);
  return !task.started || activity == ClientActivity::kRunningTask ||
         activity == ClientActivity::kIdle;
}

}  // namespace tenure
