#include "core_worker/executor/task_executor.h"

#include <tuple>
#include <variant>

#include "core_worker/runtime/function_registry.h"

namespace tenure {

const wire::PushTaskRequest& TaskExecutor::StartTask() {
  if (call_ == nullptr) call_ = std::make_unique<TaskInvocation>(guard_->core_worker(), state_);
  guard_->core_worker().StartTask(call_->task());
  return call_->task().request();
}

void TaskExecutor::RunTask(bool is_concurrent) {
  RunningTask& task = call_->task();
  library_loader_.LoadNewLibraries(guard_);
  guard_.SetThreadTaskContext(&task.context());
  FetchArguments();
  if (task.request().kind() == wire::ACTOR_TASK && !state_.actor && !task.has_failed()) {
    task.SetError(wire::ERROR_ACTOR_DIED, "reached an actor that no longer exists.");
  }
  if (!task.has_failed()) {
    const wire::CallSiteInfo& site =
        guard_->core_worker().call_sites().GetInfo(task.received().site);
    guard_.RunUnlocked([&] {
      call_->Invoke([&] {
        if (FindFunction(site)) function_->Invoke(*call_);
      });
      FlushStandardOutput(is_concurrent);
    });
  }
  guard_.SetThreadTaskContext(nullptr);
  if (!call_->TryComplete(guard_)) std::ignore = call_.release();
}

void TaskExecutor::FetchArguments() {
  RunningTask& task = call_->task();
  WorkerInspector& inspector = guard_->inspector();
  if (const OptionalWait wait = task.Advance()) {
    const auto find_pending_entry = [&task] { return task.arguments().FindPendingEntry(); };
    const WorkerInspector::ScopedWaitRecord record(inspector,
                                                   {.operation = task.site_text().c_str(),
                                                    .find_pending_entry = find_pending_entry,
                                                    .runs_task = true});
    guard_.RunToCompletion(task, wait);
  }
  if (task.has_failed()) return;
  task.arguments().values().ForEachBlob(
      [&](const wire::ObjectLocation& location, const detail::SharedBytes& blob) {
        inspector.RecordArgument(task.received(), ToObjectId(location), blob.data);
      });
}

bool TaskExecutor::FindFunction(const wire::CallSiteInfo& site) {
  const FunctionId id{call_->task().request().function()};
  if (id == function_id_ && &site == function_site_) return true;
  const auto result = ResolveFunction(id, site);
  if (const auto* error = std::get_if<wire::ErrorInfo>(&result)) {
    call_->task().SetError(error->kind(), error->message());
    return false;
  }
  function_ = std::get<const detail::Function*>(result);
  function_id_ = id;
  function_site_ = &site;
  return true;
}

}  // namespace tenure
