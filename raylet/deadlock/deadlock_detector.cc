#include "raylet/deadlock/deadlock_detector.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>

#include "common/config/runtime_config.h"
#include "common/util/logging.h"
#include "raylet/deadlock/stall_classifier.h"
#include "raylet/scheduling/starvation.h"

namespace tenure {
namespace {

constexpr int kChecksPerWarningDelay = 4;
constexpr Duration kMinCheckInterval = std::chrono::milliseconds(10);
constexpr std::size_t kMaxSuspectRequests = 64;
constexpr std::size_t kMaxFindings = 256;
constexpr std::size_t kMaxPrintedKeys = 65'536;

}  // namespace

DeadlockDetector::DeadlockDetector(Endpoint& endpoint, const Membership& membership,
                                   LocalLeaseManager& lease_manager, const JobManager& job_manager,
                                   OutputSink& output_sink)
    : endpoint_(endpoint),
      lease_manager_(lease_manager),
      job_manager_(job_manager),
      output_sink_(output_sink),
      collector_(endpoint, membership, lease_manager),
      check_timer_(endpoint.timers(), [this] { StartCheck(); }) {
  handlers_.push_back(endpoint.On<wire::LongWait>([this](ProcessId from, const wire::LongWait&) {
    suspect_processes_.insert(from);
    ScheduleCheck();
  }));
  handlers_.push_back(endpoint.On<wire::DeadlockWarning>(
      [this](ProcessId, const wire::DeadlockWarning& warning) { PrintWarning(warning); }));
  lease_manager.SetBacklogCallback([this] { ScheduleCheck(); });
  lease_manager.SetStallClassifier(
      [this](const StalledJob& job, const WorkerThrottle::StallCallback& callback) {
        collector_.Collect({.processes = job.waiting_workers},
                           [this, job, callback](const WaitGraph& graph) {
                             callback(ClassifyStall(graph, job, lease_manager_.resources()));
                           });
      });
}

void DeadlockDetector::ListDeadlocks(
    google::protobuf::RepeatedPtrField<wire::DeadlockInfo>& deadlocks) const {
  for (const auto& [key, finding] : findings_) {
    if (finding.is_confirmed) *deadlocks.Add() = finding.info;
  }
}

void DeadlockDetector::ScheduleCheck() {
  if (is_checking_) {
    is_check_requested_ = true;
  } else if (!check_timer_.armed()) {
    const Duration delay = endpoint_.config().deadlock_warning_delay;
    check_timer_.FireWithin(std::max(kMinCheckInterval, delay / kChecksPerWarningDelay));
  }
}

void DeadlockDetector::StartCheck() {
  is_checking_ = true;
  is_check_requested_ = false;
  const std::vector<ProcessId> processes(suspect_processes_.begin(), suspect_processes_.end());
  suspect_processes_.clear();
  const std::vector<LeaseRequest> requests = ListSuspectRequests();
  WaitGraphCollector::Roots roots{.processes = processes};
  for (const LeaseRequest& request : requests) {
    roots.processes.push_back(request.key.holder);
    roots.demands.push_back({request.demand(), request.scheduling_class.selector});
  }
  collector_.Collect(roots, [this, processes, requests](WaitGraph graph) {
    FinishCheck(processes, requests, std::move(graph));
  });
}

std::vector<LeaseRequest> DeadlockDetector::ListSuspectRequests() const {
  const LeaseTable& leases = lease_manager_.leases();
  const NodeResources attainable = GetAttainableResources(leases, lease_manager_.resources());
  std::vector<LeaseRequest> requests;
  std::set<SchedulingClass> classes;
  for (const LeaseRequest* request : leases.queue().by_age()) {
    if (attainable.IsAvailable(request->demand())) continue;
    if (classes.insert(request->scheduling_class).second) requests.push_back(*request);
    if (requests.size() == kMaxSuspectRequests) break;
  }
  return requests;
}

void DeadlockDetector::FinishCheck(const std::vector<ProcessId>& processes,
                                   const std::vector<LeaseRequest>& requests, WaitGraph graph) {
  const DeadlockAnalyzer analyzer(graph);
  Findings findings;
  for (const ProcessId id : processes) {
    const WaitGraph::Process* process = graph.FindProcess(id);
    if (process == nullptr) {
      if (!endpoint_.IsDown(id)) suspect_processes_.insert(id);
      continue;
    }
    for (const WaitGraph::Thread& thread : process->threads()) {
      if (!thread.is_long()) continue;
      suspect_processes_.insert(id);
      if (findings.size() >= kMaxFindings) continue;
      if (auto report = analyzer.AnalyzeThread(id, thread)) {
        AddFinding(FindJob(id), *std::move(report), findings);
      }
    }
  }
  for (const LeaseRequest& request : requests) {
    const LeaseDemand demand{request.demand(), request.scheduling_class.selector};
    if (auto report =
            analyzer.AnalyzeRequest(request.key.holder, request.site, demand, previous_graph_)) {
      AddFinding(request.scheduling_class.job, *std::move(report), findings);
    }
  }
  findings_ = std::move(findings);
  previous_graph_ = std::move(graph);

  std::vector<const Finding*> confirmed;
  for (auto& [key, finding] : findings_) {
    const Duration age = endpoint_.Now() - finding.first_seen;
    if (finding.is_confirmed || age == Duration::zero()) continue;
    finding.is_confirmed = age >= endpoint_.config().deadlock_warning_delay;
    if (finding.is_confirmed) confirmed.push_back(&finding);
  }
  // Of overlapping warnings only the first is printed, so the most complete goes first.
  std::ranges::stable_sort(confirmed, std::greater{},
                           [](const Finding* finding) { return finding->info.keys_size(); });
  for (const Finding* finding : confirmed) SendWarning(*finding);

  is_checking_ = false;
  if (is_check_requested_ || !suspect_processes_.empty() || !requests.empty()) {
    ScheduleCheck();
  } else {
    previous_graph_ = {};
  }
}

void DeadlockDetector::AddFinding(JobId job, DeadlockReport report, Findings& findings) const {
  const std::pair key(job, report.fingerprint);
  Finding finding{.job = job, .info = std::move(report.info), .first_seen = endpoint_.Now()};
  if (const auto previous = findings_.find(key); previous != findings_.end()) {
    finding.first_seen = previous->second.first_seen;
    finding.is_confirmed = previous->second.is_confirmed;
  }
  findings.emplace(key, std::move(finding));
}

void DeadlockDetector::SendWarning(const Finding& finding) {
  if (!finding.job) return;
  wire::DeadlockWarning warning;
  warning.set_job(finding.job.value);
  *warning.mutable_keys() = finding.info.keys();
  *warning.mutable_text() = absl::StrCat(
      "tenure: warning: deadlock. These waits have made no progress for ",
      std::chrono::ceil<std::chrono::seconds>(endpoint_.config().deadlock_warning_delay).count(),
      " s, and can end only at a timeout, if they have one:\n", finding.info.description());

  const ProcessId driver_raylet = GetRayletId(GetDriverNodeId(finding.job));
  if (driver_raylet == endpoint_.self()) {
    PrintWarning(warning);
  } else {
    endpoint_.Send(driver_raylet, warning);
  }
}

void DeadlockDetector::PrintWarning(const wire::DeadlockWarning& warning) {
  const JobId job{warning.job()};
  const auto is_printed = [&](std::uint64_t key) { return printed_keys_.contains({job, key}); };
  if (!job || std::ranges::any_of(warning.keys(), is_printed)) return;
  for (const std::uint64_t key : warning.keys()) {
    printed_keys_.emplace(job, key);
    printed_key_order_.emplace_back(job, key);
  }
  for (; printed_key_order_.size() > kMaxPrintedKeys; printed_key_order_.pop_front()) {
    printed_keys_.erase(printed_key_order_.front());
  }
  LOG(INFO) << "job " << job.value << ": " << warning.text();
  output_sink_.Write(endpoint_.self(), job, OutputStream::kStderr, warning.text());
}

JobId DeadlockDetector::FindJob(ProcessId process) const {
  const Lease* lease = lease_manager_.leases().FindByWorker(process);
  return lease != nullptr ? lease->request().scheduling_class.job
                          : job_manager_.FindJobOfDriver(process);
}

}  // namespace tenure
