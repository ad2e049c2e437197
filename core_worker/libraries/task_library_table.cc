#include "core_worker/libraries/task_library_table.h"

#include <algorithm>

namespace tenure {

TaskLibraryTable::TaskLibraryTable(Endpoint& endpoint, const JobId& job, TaskManager& task_manager,
                                   WarningReporter& warning_reporter)
    : endpoint_(endpoint),
      job_(job),
      task_manager_(task_manager),
      warning_reporter_(warning_reporter),
      handler_(endpoint.On<wire::TaskLibraries>(
          [this](ProcessId, const wire::TaskLibraries& message) { OnLibraries(message); })) {}

bool TaskLibraryTable::Contains(const wire::TaskLibrary& library) const {
  return std::ranges::any_of(libraries_, [&](const wire::TaskLibrary& known) {
    return known.content_hash() == library.content_hash() && known.path() == library.path();
  });
}

bool TaskLibraryTable::IsFullFor(const wire::TaskLibrary& library) const {
  return libraries_.size() >= kMaxLibraryCount && !Contains(library);
}

void TaskLibraryTable::AddLibrary(const wire::TaskLibrary& library) {
  Insert(library);
  const ProcessId driver = warning_reporter_.driver();
  if (driver && driver != endpoint_.self() && !endpoint_.IsDown(driver)) SendNewLibraries(driver);
}

void TaskLibraryTable::Insert(const wire::TaskLibrary& library) {
  if (Contains(library)) return;
  // Only now, so that a job with no library pays nothing for each task.
  if (libraries_.empty()) {
    task_manager_.SetSendObserver([this](ProcessId worker) { SendNewLibraries(worker); });
  }
  libraries_.push_back(library);
}

void TaskLibraryTable::ReportLoadFailure(const wire::TaskLibrary& library,
                                         const std::string& message) {
  warning_reporter_.Warn(library.path(), "A worker on node " + GetNodeId(endpoint_.self()).Hex() +
                                             " runs without a library of its job. " + message);
}

wire::TaskLibraries TaskLibraryTable::MakeList(std::size_t first_index) const {
  wire::TaskLibraries message;
  message.set_job(job_.value);
  for (std::size_t i = first_index; i < libraries_.size(); ++i) {
    *message.add_libraries() = libraries_[i];
  }
  return message;
}

wire::TaskLibraries TaskLibraryTable::MakeInheritedList() const {
  wire::TaskLibraries message = MakeList(0);
  message.set_inherit(true);
  return message;
}

void TaskLibraryTable::SendNewLibraries(ProcessId peer) {
  std::size_t& sent_count = sent_counts_[peer];
  if (sent_count == libraries_.size()) return;
  endpoint_.Send(peer, MakeList(sent_count));
  sent_count = libraries_.size();
}

void TaskLibraryTable::OnLibraries(const wire::TaskLibraries& message) {
  const JobId sender_job{message.job()};
  if (message.inherit()) inherited_job_ = sender_job;
  if (sender_job != job_ && sender_job != inherited_job_) return;
  for (const wire::TaskLibrary& library : message.libraries()) Insert(library);
}

}  // namespace tenure
