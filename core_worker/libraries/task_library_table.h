#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "core_worker/task_submission/task_manager.h"
#include "proto/task_library.pb.h"

namespace tenure {

// The task libraries of this process's job that it knows of, in the order in which it learned them.
//
// A caller sends its list ahead of a task, on the same link. So a worker knows every library that
// was loaded before its task was submitted, whenever it started and with no broadcast.
class TaskLibraryTable {
 public:
  static constexpr std::size_t kMaxLibraryCount = 1000;

  // `job` is this process's, and must outlive the table.
  TaskLibraryTable(Endpoint& endpoint, const JobId& job, TaskManager& task_manager,
                   WarningReporter& warning_reporter);

  // Records a library that this process has loaded, and tells the job's driver.
  void AddLibrary(const wire::TaskLibrary& library);
  // Whether AddLibrary would exceed kMaxLibraryCount.
  [[nodiscard]] bool IsFullFor(const wire::TaskLibrary& library) const;
  // Warns the job's driver that this worker could not load `library`.
  void ReportLoadFailure(const wire::TaskLibrary& library, const std::string& message);
  // The message for each process of a detached actor that this process creates.
  [[nodiscard]] wire::TaskLibraries MakeInheritedList() const;
  void HandlePeerDeath(ProcessId peer) { sent_counts_.erase(peer); }

  // It only grows.
  [[nodiscard]] const std::vector<wire::TaskLibrary>& libraries() const { return libraries_; }

 private:
  [[nodiscard]] bool Contains(const wire::TaskLibrary& library) const;
  [[nodiscard]] wire::TaskLibraries MakeList(std::size_t first_index) const;
  void Insert(const wire::TaskLibrary& library);
  void SendNewLibraries(ProcessId peer);
  void OnLibraries(const wire::TaskLibraries& message);

  Endpoint& endpoint_;
  const JobId& job_;
  TaskManager& task_manager_;
  WarningReporter& warning_reporter_;
  JobId inherited_job_;  // in a detached actor, that of its creator
  std::vector<wire::TaskLibrary> libraries_;
  std::map<ProcessId, std::size_t> sent_counts_;
  HandlerRegistration handler_;
};

}  // namespace tenure
