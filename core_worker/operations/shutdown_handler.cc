#include "core_worker/operations/shutdown_handler.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/config/runtime_config.h"
#include "common/text/plural.h"

namespace tenure {

ShutdownHandler::ShutdownHandler(const OperationDependencies& core, const TaskLifecycle& lifecycle,
                                 WarningReporter& warning_reporter,
                                 std::function<void()> exit_process, WarningReporter::Printer print)
    : core_(core),
      lifecycle_(lifecycle),
      warning_reporter_(warning_reporter),
      exit_process_(std::move(exit_process)),
      print_(std::move(print)),
      grace_timer_(core.endpoint.timers(), [this] { OnGracePeriodEnd(); }) {
  handlers_.push_back(core.endpoint.On<wire::ShutdownWorker>(
      [this](ProcessId, const wire::ShutdownWorker&) { OnShutdownWorker(); }));
  handlers_.push_back(core.endpoint.On<wire::UnsentActorCalls>(
      [this](ProcessId, const wire::UnsentActorCalls& message) {
        unsent_call_count_ = message.call_count();
      }));
}

void ShutdownHandler::OnShutdownWorker() {
  must_report_ = true;
  core_.task_receiver.RequestShutdown();
  // The driver may have closed its links. It still receives this process's standard error.
  warning_reporter_.StopForwarding();
  core_.directory.unread_errors().StopTracking();
  core_.actor_call_drainer.ReportUnsentCalls();
  if (lifecycle_.running_task_count() == 0) return;
  grace_timer_.FireWithin(std::max(GetGracePeriod(), core_.task_stopper.StopAllTasks()));
}

// Static destructors cannot run beside a task, so an orderly exit needs the task to finish.
Duration ShutdownHandler::GetGracePeriod() const {
  const RuntimeConfig& config = core_.endpoint.config();
  const ReceivedTask& task = *core_.task_receiver.FindOldestStartedTask();
  // The driver has already waited for actor calls. A worker in its first task has no earlier
  // task's output to flush.
  const bool has_finished_tasks =
      task.message.kind() == wire::NORMAL_TASK && !lifecycle_.IsInFirstTask();
  // Otherwise this timeout would add to the driver's, in a job with a stalled task and actor.
  const bool is_stalled = core_.endpoint.Now() - task.start_time >= config.shutdown_stall_timeout;
  if (!has_finished_tasks || is_stalled) return config.shutdown_grace_period;
  return std::max(config.shutdown_grace_period, config.shutdown_stall_timeout);
}

void ShutdownHandler::OnGracePeriodEnd() {
  if (lifecycle_.running_task_count() == 0) return;
  ReportAbandonedWork();
  exit_process_();
}

void ShutdownHandler::ReportAbandonedWork() {
  if (!std::exchange(must_report_, false) || !print_) return;
  const bool hosts_actor = core_.task_receiver.actor().id.owner != 0;
  const std::string text = hosts_actor ? DescribeAbandonedCalls() : DescribeStoppedTask();
  if (!text.empty()) print_(absl::StrCat("tenure: ", text, "\n"));
}

std::string ShutdownHandler::DescribeAbandonedCalls() const {
  const TaskReceiver& receiver = core_.task_receiver;
  std::uint64_t call_count = unsent_call_count_;
  for (const ReceivedTask* task : receiver.GetTasks()) {
    if (task->message.kind() == wire::ACTOR_TASK) ++call_count;
  }
  if (call_count == 0) return "";
  return absl::StrCat("The actor created at ",
                      core_.reference_counter.sites().GetText(receiver.actor().site),
                      " was stopped with ", FormatCount(call_count, "unfinished call"),
                      " when its job or node ended",
                      receiver.started_count() == 0 ? ". " : ", and its destructor did not run. ",
                      kAbandonedCallsAdvice);
}

std::string ShutdownHandler::DescribeStoppedTask() const {
  const ReceivedTask* task = core_.task_receiver.FindOldestStartedTask();
  if (task == nullptr || lifecycle_.IsInFirstTask()) return "";
  return absl::StrCat("The call at ", core_.reference_counter.sites().GetText(task->site),
                      " was stopped when its job or node ended, so its worker's exit handlers and "
                      "static destructors did not run, and output that earlier tasks buffered may "
                      "be lost. Wait for the task before the Runtime ends, or raise "
                      "TENURE_CONFIG_SHUTDOWN_STALL_TIMEOUT.");
}

}  // namespace tenure
