#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core_worker/operations/task_lifecycle.h"

namespace tenure {

// Handles ShutdownWorker: bounds how long a running task may continue, and reports the work that
// the worker's exit abandons.
class ShutdownHandler {
 public:
  // `exit_process` stops a running task. `print` must have written its text when it returns, and
  // may be empty.
  ShutdownHandler(const OperationDependencies& core, const TaskLifecycle& lifecycle,
                  WarningReporter& warning_reporter, std::function<void()> exit_process,
                  WarningReporter::Printer print);

  // Call it when the worker stops executing. Reports only once, and only after ShutdownWorker.
  void ReportAbandonedWork();

 private:
  void OnShutdownWorker();
  void OnGracePeriodEnd();
  [[nodiscard]] Duration GetGracePeriod() const;
  // Both return an empty string if nothing is lost.
  [[nodiscard]] std::string DescribeAbandonedCalls() const;
  [[nodiscard]] std::string DescribeStoppedTask() const;

  const OperationDependencies& core_;
  const TaskLifecycle& lifecycle_;
  WarningReporter& warning_reporter_;
  const std::function<void()> exit_process_;
  const WarningReporter::Printer print_;
  std::uint64_t unsent_call_count_ = 0;  // to this worker's actor, by its owner
  bool must_report_ = false;
  Timer grace_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
