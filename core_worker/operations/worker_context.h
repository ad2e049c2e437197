#pragma once

// The state of a worker, separated by lifetime: the job, the lease and one task.

#include <tenure/ids.h>

#include <cstdint>
#include <string>

#include "common/types/ids.h"
#include "common/types/scheduling_class.h"

namespace tenure {

struct JobContext {
  JobId id;                  // zero in the keeper, and in a driver until its job has started
  bool ended = false;        // the raylet has confirmed the end of the job
  std::string name_space{};  // scopes the names that it uses; empty for the shared one
};

// What the process is leased for. It is shared by all threads.
struct LeaseContext {
  enum class Type : std::uint8_t { kDriver, kIdle, kNormalTask, kActor };

  // Whether a wait must be reported to the raylet. A normal task with no CPUs reports it too, so
  // that the store does not wait for the task to free memory.
  [[nodiscard]] bool MustReportBlocking() const { return uses_cpus || type == Type::kNormalTask; }

  Type type = Type::kDriver;
  bool uses_cpus = false;
  // The last store request failed because other running tasks occupied the memory. It is not in
  // TaskContext because the request may come from any thread of the task.
  bool store_contended = false;
  BundleSelector bundle{};
};

// One attempt of one task. The tasks that it submits inherit from it. All zero in a driver.
struct TaskContext {
  ObjectId task_id;         // the ID of its first result, or of the actor that it constructs
  ObjectId parent_task_id;  // zero if a driver submitted it
  Attempt attempt;
  std::uint32_t attempt_number = 0;  // the earlier attempts, except those that never started
  std::uint32_t depth = 0;           // the number of its ancestors, including the driver
  // Its caller, which may come to own the objects that it creates, is over the inline budget.
  bool store_small_values = false;
  BundleSelector bundle{};  // that of its lease
};

}  // namespace tenure
