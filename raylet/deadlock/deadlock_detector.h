#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "raylet/deadlock/deadlock_analyzer.h"
#include "raylet/deadlock/wait_graph_collector.h"
#include "raylet/jobs/job_manager.h"
#include "raylet/output/output_sink.h"
#include "raylet/scheduling/local_lease_manager.h"

namespace tenure {

// Warns a job's driver of the waits on this node that cannot end.
//
// The suspects are the local processes that have sent LongWait, and the queued lease requests that
// would not fit even if every running task finished. While there are any, the detector periodically
// collects and analyzes the wait-for graph; otherwise it has no timer. A report is confirmed once
// it has not changed for `deadlock_warning_delay`. It also classifies stalls for the
// WorkerThrottle.
class DeadlockDetector {
 public:
  // Every argument must outlive the detector, and `lease_manager` must not run after it is
  // destroyed.
  DeadlockDetector(Endpoint& endpoint, const Membership& membership,
                   LocalLeaseManager& lease_manager, const JobManager& job_manager,
                   OutputSink& output_sink);

  // Appends the confirmed deadlocks as of the last check.
  void ListDeadlocks(google::protobuf::RepeatedPtrField<wire::DeadlockInfo>& deadlocks) const;

 private:
  struct Finding {
    JobId job;  // zero for a process that has none, such as the keeper
    wire::DeadlockInfo info;
    Time first_seen;
    bool is_confirmed = false;
  };
  using Findings = std::map<std::pair<JobId, std::uint64_t>, Finding>;  // by job and fingerprint

  void ScheduleCheck();
  void StartCheck();
  [[nodiscard]] std::vector<LeaseRequest> ListSuspectRequests() const;
  void FinishCheck(const std::vector<ProcessId>& processes,
                   const std::vector<LeaseRequest>& requests, WaitGraph graph);
  void AddFinding(JobId job, DeadlockReport report, Findings& findings) const;
  void SendWarning(const Finding& finding);
  void PrintWarning(const wire::DeadlockWarning& warning);
  [[nodiscard]] JobId FindJob(ProcessId process) const;

  Endpoint& endpoint_;
  const LocalLeaseManager& lease_manager_;
  const JobManager& job_manager_;
  OutputSink& output_sink_;
  WaitGraphCollector collector_;

  std::set<ProcessId> suspect_processes_;
  bool is_checking_ = false;
  bool is_check_requested_ = false;  // during the current check
  WaitGraph previous_graph_;
  Findings findings_;
  // The keys of the warnings printed for local drivers, and the same in order of insertion.
  std::set<std::pair<JobId, std::uint64_t>> printed_keys_;
  std::deque<std::pair<JobId, std::uint64_t>> printed_key_order_;
  Timer check_timer_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
