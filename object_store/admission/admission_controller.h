#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "object_store/admission/store_request.h"
#include "object_store/backend/arena.h"

namespace tenure {

// Limits the tasks that run concurrently to `capacity / 2` bytes of stored arguments, which leaves
// space for their results. A task is always admitted if no admitted task is running. Blocked tasks
// and actor tasks do not count toward the limit, since they may depend on a queued task.
class AdmissionController {
 public:
  AdmissionController(Arena& arena, std::uint64_t capacity) : arena_(arena), capacity_(capacity) {}

  // Registers a task that waits for admission. An `exclusive` task runs with no other task that has
  // stored arguments.
  void AddTask(StoreRequestId request_id, ProcessId client,
               const std::vector<wire::ObjectLocation>& arguments, bool exclusive);
  // Returns whether the task may run now. `is_queued_behind` means that an earlier task still waits
  // for admission.
  [[nodiscard]] bool CanAdmit(StoreRequestId request_id, bool is_queued_behind) const;
  void AdmitTask(StoreRequestId request_id);
  // After this call, the client's activity determines whether the task counts as running.
  void StartTask(StoreRequestId request_id);
  // Does nothing if `request_id` is not registered.
  void RemoveTask(StoreRequestId request_id);

  [[nodiscard]] bool IsExclusive(ProcessId client) const;

 private:
  struct Task {
    ProcessId client;
    std::map<ObjectKey, std::uint64_t> arguments;  // the size of each, in bytes
    std::uint64_t bytes = 0;
    bool exclusive = false;
    bool started = false;
  };

  [[nodiscard]] bool IsRunning(const Task& task) const;

  Arena& arena_;
  std::uint64_t capacity_;
  std::map<StoreRequestId, Task> waiting_;
  std::map<StoreRequestId, Task> admitted_;
  std::size_t exclusive_task_count_ = 0;
};

}  // namespace tenure
