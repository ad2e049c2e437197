#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/util/status_macros.h"
#include "proto/job.pb.h"

namespace tenure {

class GcsClient;

// Provides the executable of each job that runs on this node. Tests replace it with a fake.
class ExecutableProvider {
 public:
  // For a job whose driver, `spec.driver()`, is on this node.
  virtual absl::Status Open(JobId job, const wire::JobSpec& spec) = 0;
  // For another node's job. Calls `done` asynchronously, unless the job is closed first.
  virtual void Fetch(JobId job, const wire::JobSpec& spec,
                     std::function<void(const absl::Status&)> done) = 0;
  // `copy` keeps the executable after `original` is closed.
  virtual absl::Status Copy(JobId original, JobId copy) = 0;
  virtual void Close(JobId job) = 0;

 protected:
  ~ExecutableProvider() = default;
};

// Tracks the local and remote jobs that have workers on this node, and serves StartJob and EndJob.
class JobManager {
 public:
  JobManager(Endpoint& endpoint, GcsClient& gcs, ExecutableProvider& executable_provider);

  // Returns null unless workers of `job` can be started on this node now.
  [[nodiscard]] const wire::JobSpec* FindJobSpec(JobId job) const;
  // Returns the null ID unless `job` is running or ending.
  [[nodiscard]] ProcessId GetDriver(JobId job) const;
  // Returns the job that `driver` drives, or zero. Linear in the number of jobs.
  [[nodiscard]] JobId FindJobOfDriver(ProcessId driver) const;
  using PrepareCallback = std::function<void(const absl::Status&)>;
  // Calls `done` asynchronously: once FindJobSpec(job) succeeds, or with the reason it cannot.
  void PrepareJob(JobId job, PrepareCallback done);
  // Fails if a new worker of `job` loaded another build of a shared library or of the executable
  // than the driver or an earlier worker did. Such a worker must not run tasks.
  absl::Status CheckWorkerBinaries(JobId job, const wire::WorkerReady& worker);

  // StartJob fails with a connection error while `is_stopping` returns true.
  void SetStoppingPredicate(std::function<bool()> is_stopping) {
    is_stopping_ = std::move(is_stopping);
  }
  // `handler` is called when a job ends, and must stop its workers.
  void OnEnded(std::function<void(JobId)> handler) { on_ended_ = std::move(handler); }
  // An ending job's driver gets JobEnded when no node has a blocker for the job, or at a timeout. A
  // blocker is a worker that has not exited, or output that has not been printed.
  void AddEndBlocker(JobId job);
  void RemoveEndBlocker(JobId job);

 private:
  enum class State : std::uint8_t { kFetching, kRunning, kEnding };

  struct Job {
    State state = State::kFetching;
    wire::JobSpec spec;
    std::vector<PrepareCallback> callbacks;
    std::size_t end_blocker_count = 0;
    std::set<NodeId> hosting_nodes;  // for a local job, the other nodes that run its workers
    std::unique_ptr<Timer> end_timer;
  };

  [[nodiscard]] bool IsLocalJob(JobId job) const;
  void HandleStartJob(ProcessId driver, const wire::StartJob& request);
  // `original` is the null ID unless the new job is a copy.
  absl::StatusOr<JobId> StartJob(ProcessId driver, wire::JobSpec spec, JobId original);
  void HandleJobSpec(JobId id, const wire::JobSpec* spec);
  void HandleExecutableFetched(JobId id, const absl::Status& status);
  void HandleProcessDeath(ProcessId process);
  void EndJob(JobId id, const absl::Status& reason);
  void RunPrepareCallbacks(Job& job, const absl::Status& status);
  void MaybeFinishJob(JobId id);
  void FinishJob(JobId id);
  void SendHostingUpdate(JobId id, bool hosting);

  Endpoint& endpoint_;
  GcsClient& gcs_;
  ExecutableProvider& executable_provider_;
  std::function<void(JobId)> on_ended_;
  std::function<bool()> is_stopping_;
  std::map<JobId, Job> jobs_;
  JobId last_job_id_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
