#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "proto/job.pb.h"
#include "raylet/jobs/executable.h"

namespace tenure {

// Downloads a job's executable from the driver's node, with a cache keyed by content, and serves
// the executables of local jobs to other nodes.
class ExecutableTransfer {
 public:
  using FindExecutable = std::function<std::shared_ptr<Executable>(JobId)>;
  using FetchCallback = std::function<void(const absl::StatusOr<std::shared_ptr<Executable>>&)>;

  // `find` returns the executable of a local job, or null. `executor` must run work as an event of
  // `endpoint`.
  ExecutableTransfer(Endpoint& endpoint, FindExecutable find, Executor executor);

  // Calls `done` asynchronously, unless cancelled. If the driver's node dies, `done` is not called:
  // the job ends, which cancels the fetch.
  void Fetch(JobId job, FetchCallback done);
  void Cancel(JobId job) { fetches_.erase(job); }

 private:
  struct PendingFetch {
    FetchCallback done;
    wire::ExecutableInfo info;
    std::shared_ptr<Executable> copy;  // partially downloaded
    std::uint64_t requested_bytes = 0;
  };

  void HandleGetExecutableInfo(ProcessId requester, JobId job);
  void HandleReadExecutable(ProcessId requester, const wire::ReadExecutable& request);
  void HandleExecutableInfo(JobId job, const wire::ExecutableInfo& info);
  void HandleExecutableChunk(JobId job, const std::string& content);
  // Finishes the fetch with `candidate` if its hash matches, and otherwise calls `on_mismatch`.
  void VerifyCandidate(JobId job, const std::shared_ptr<Executable>& candidate,
                       const std::function<void()>& on_mismatch);
  void Download(JobId job);
  void RequestMoreChunks(JobId job, PendingFetch& fetch);
  void FinishFetch(JobId job, const absl::StatusOr<std::shared_ptr<Executable>>& result);
  void AddToCache(const std::string& hash, const std::shared_ptr<Executable>& executable);

  Endpoint& endpoint_;
  FindExecutable find_;
  Executor executor_;
  std::map<JobId, std::shared_ptr<PendingFetch>> fetches_;
  std::list<std::pair<std::string, std::shared_ptr<Executable>>> cache_;  // most recent first
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
