#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/gcs.pb.h"
#include "proto/job.pb.h"

namespace tenure {

// The specs of local jobs, and of the remote jobs that this node has fetched. Raylets exchange them
// directly, so that workers can start while the GCS is down. GcsClient documents the methods.
class JobDirectory {
 public:
  using FetchCallback = std::function<void(const wire::JobSpec*)>;

  explicit JobDirectory(Endpoint& endpoint);

  // Returns the record to send to the GCS.
  wire::JobInfo Register(JobId job, const wire::JobSpec& spec);
  // Returns false if `job` was not running.
  bool End(JobId job);
  void Fetch(JobId job, FetchCallback done);
  void OnEnded(std::function<void(JobId)> handler) { end_handlers_.push_back(std::move(handler)); }

  [[nodiscard]] std::vector<wire::JobInfo> ListLocalJobs() const;

 private:
  struct LocalJob {
    wire::JobSpec spec;
    std::set<ProcessId> subscribers;
  };
  struct RemoteJob {
    std::optional<wire::JobSpec> spec;  // empty until the driver's raylet replies
    std::vector<FetchCallback> callbacks;
  };

  void ResolveJobSpec(JobId job, const FetchCallback& done);
  void OnSubscribe(ProcessId from, JobId job);
  void OnJobUpdate(wire::JobUpdate& update);
  void OnRayletDown(ProcessId raylet);
  void HandleRemoteJobEnd(JobId job);

  Endpoint& endpoint_;
  std::map<JobId, LocalJob> local_jobs_;
  std::map<JobId, RemoteJob> remote_jobs_;
  std::vector<std::function<void(JobId)>> end_handlers_;
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
