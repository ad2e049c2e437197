#pragma once

#include <memory>
#include <vector>

#include "core_worker/core_worker.h"
#include "core_worker/inspect/wait_reporter.h"

namespace tenure {

namespace wire {
class Events;
class ProcessState;
class InspectRequest;
}  // namespace wire

// Serves the `tenure` command's InspectRequests for one core worker.
class WorkerInspector {
 public:
  // RAII: reports a thread as blocked. Construct and destroy it under the session lock.
  class ScopedWaitRecord {
   public:
    ScopedWaitRecord(WorkerInspector& inspector, const WaitRecord& record)
        : reporter_(inspector.wait_reporter_), record_(record) {
      reporter_.AddWait(record_);
    }
    ScopedWaitRecord(const ScopedWaitRecord&) = delete;
    ScopedWaitRecord& operator=(const ScopedWaitRecord&) = delete;
    ~ScopedWaitRecord() { reporter_.RemoveWait(record_); }

   private:
    WaitReporter& reporter_;
    WaitRecord record_;
  };

  WorkerInspector(Endpoint& endpoint, CoreWorker& core_worker);
  ~WorkerInspector();

  // Tells the raylet that this process serves InspectRequests.
  enum class Role : std::uint8_t { kDriver, kWorker, kKeeper };
  void RegisterProcess(Role role, int pid);

  // Records, for as long as `bytes` is alive, that it is an argument of `task`.
  void RecordArgument(const ReceivedTask& task, ObjectId object,
                      const std::shared_ptr<const std::byte>& bytes);

 private:
  struct Argument {
    std::weak_ptr<const std::byte> bytes;
    ObjectId object;
    CallSiteId site;
    RefOrigin origin;
  };

  bool OnInspectRequest(ProcessId requester, const wire::InspectRequest& request);
  void DescribeProcess(wire::ProcessState& state);
  void PruneArguments();
  void SendEvents();
  void RecordRemoval(ProcessId borrower, const ObjectEntry& entry);

  Endpoint& endpoint_;
  CoreWorker& core_worker_;
  const CoreWorkerView core_;
  WaitReporter wait_reporter_;
  std::vector<Argument> arguments_;
  std::size_t prune_threshold_ = 0;
  std::unique_ptr<wire::Events> pending_events_;  // null if there are none
  DeferredTask send_events_task_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
