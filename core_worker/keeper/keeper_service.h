#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core_worker/keeper/keeper_dependencies.h"
#include "proto/job.pb.h"
#include "proto/keeper.pb.h"

namespace tenure {

namespace wire {
class DetachedCursor;
class DetachedPage;
}  // namespace wire

// The keeper process's service. It owns published objects and detached actors, so that they outlive
// the processes that created them.
class Keeper {
 public:
  explicit Keeper(const KeeperDependencies& core);

  // Fills one page of `tenure kept`, starting at `from`.
  void ListDetached(const wire::DetachedCursor& from, wire::DetachedPage& page) const;

 private:
  using ScopedName = std::pair<std::string, std::string>;  // the namespace and the name
  struct DetachedEntry {
    ScopedRefs object;
    std::string type;
    ScopedName actor_name;
  };
  struct Outcome {
    ErrorPtr error;
    ObjectEntry* result = nullptr;
    bool name_taken = false;
  };
  using ReplyCallback = std::function<void(const Outcome&)>;

  bool OnRequest(ProcessId from, const wire::DetachRequest& request);
  void ServeRequest(const wire::DetachRequest& request, RefSpan refs, CallSiteId site,
                    const ReplyCallback& send_reply);
  void PublishObject(const wire::DetachRequest& request, const ScopedRefs& value,
                     const ReplyCallback& send_reply);
  void UnpublishObject(const NameClient::Name& name, const ReplyCallback& send_reply);
  void CreateDetachedActor(const wire::DetachRequest& request, CallSiteId site,
                           const ScopedRefs& inputs, JobId job, const ReplyCallback& send_reply);

  void OnActorEnded(ObjectId actor, ProcessId process, JobId job);
  void EndJob(JobId job);

  const KeeperDependencies& core_;
  PendingRequests<wire::JobStarted> job_requests_;
  std::map<ScopedName, DetachedEntry> published_;
  std::map<ObjectId, DetachedEntry> detached_;
  std::map<ProcessId, JobId> ending_jobs_;  // of ended actors, by their processes
  std::vector<HandlerRegistration> handlers_;
};

}  // namespace tenure
