#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "common/rpc/endpoint.h"
#include "object_store/admission/admission_controller.h"
#include "object_store/admission/memory_pressure.h"
#include "object_store/admission/store_request.h"
#include "object_store/spill/blob_loader.h"
#include "object_store/spill/read_ahead.h"
#include "object_store/spill/spill_manager.h"
#include "object_store/table/object_table.h"

namespace tenure {

// Queues requests until memory is available. A request retains nothing while it waits, and then
// gets all its memory at once. Each request gets a result unless it is cancelled. Requests for task
// arguments have lower priority than the others.
//
// Work that fits the store is never failed because of how it is interleaved or laid out. If running
// calls all wait for each other's memory, or only partly used pages prevent an allocation, the
// store overcommits, up to twice its capacity.
class RequestQueue {
 public:
  enum class Phase : std::uint8_t { kWaiting, kLoading, kReplied, kRunning };

  struct Entry {
    StoreRequest request;
    Time submitted_at{};
    Phase phase = Phase::kWaiting;
    std::vector<Slot> retained_slots;
    std::optional<Time> stalled_since;  // set while spilling cannot free enough memory
    bool awaits_tasks = false;          // as of the last attempt; the timeout does not run then
    ReclaimLikelihood likelihood = ReclaimLikelihood::kNone;
    Time assess_at{};  // when `likelihood` is next computed
  };

  struct Dependencies {
    Endpoint& endpoint;
    Arena& arena;
    CallSiteTable& sites;
    BlobPool& pool;
    ObjectTable& objects;
    SpillManager& spill_manager;
    BlobLoader& blob_loader;
  };

  explicit RequestQueue(Dependencies dependencies);

  // `request.done` never runs inside this call. A successful read retains its blobs until
  // FinishRequest.
  StoreRequestId SubmitRequest(StoreRequest request);
  // Cancels a request or releases its blobs. Also ends its admission, unless `keep_admission`.
  void FinishRequest(StoreRequestId request_id, bool keep_admission = false);
  // If the request is a kGet that waits for memory, drops its callback but still loads its objects,
  // so that a caller that polls with a short timeout makes progress. Returns false otherwise.
  bool ContinueInBackground(StoreRequestId request_id);
  // `hook` is called repeatedly while a request waits for memory that spilling cannot free.
  void OnStalled(std::function<void()> hook) { on_stalled_ = std::move(hook); }
  // Retries the waiting requests in the endpoint's next RunDeferred.
  void ScheduleDispatch();

  [[nodiscard]] bool HasWaiters() const { return !urgent_.empty() || !arguments_.empty(); }
  [[nodiscard]] const std::map<StoreRequestId, Entry>& entries() const { return entries_; }
  [[nodiscard]] const ReadAhead& read_ahead() const { return read_ahead_; }

 private:
  using ReclaimResult = SpillManager::ReclaimResult;

  enum class AttemptResult : std::uint8_t {
    kDequeued,      // granted or rejected
    kSpacePending,  // spilling will free the memory, which later requests must not take
    kAwaitsTasks,   // running tasks or actor calls will free the memory
    kStalled,       // it fails at a timeout unless memory is released
    kAwaitsAdmission,
  };

  // The memory that one attempt at a request needs.
  struct Allocation {
    std::vector<Slot> slots;           // in the order of the request
    std::vector<Slot> distinct_slots;  // sorted
    PageAllocator::AllocationEstimate estimate;
  };

  void DispatchRequests();
  // Tries the requests in `urgent_`. Returns whether requests for arguments must wait for them.
  bool DispatchUrgent();
  void DispatchArguments();
  // With `is_space_reserved`, the request is granted only if it needs no memory.
  AttemptResult TryRequest(StoreRequestId request_id, bool is_space_reserved,
                           bool is_queued_behind = false);
  std::optional<StoreError> FindBlobs(const StoreRequest& request, Allocation& allocation);
  AttemptResult TryAllocate(StoreRequestId request_id, const Allocation& allocation,
                            bool is_space_reserved);
  bool CanRestoreAboveCapacity(const StoreRequest& request, ReclaimResult reclaim_result,
                               const Allocation& allocation);
  [[nodiscard]] bool FitsWithoutPadding(const Allocation& allocation) const;
  // Evicts all idle blobs, and returns whether `allocation` fits the overcommit limit.
  ReclaimResult ReclaimForOvercommit(const Allocation& allocation);

  AttemptResult WaitOrReject(StoreRequestId request_id, ReclaimResult reclaim_result,
                             const Allocation& allocation);
  [[nodiscard]] ReclaimLikelihood AssessRequest(const StoreRequest& request,
                                                const Allocation& allocation) const;
  [[nodiscard]] std::set<ProcessId> FindStalledClients() const;
  // Returns whether another client's progress will end the deadlock that `client` appears to be in.
  [[nodiscard]] bool IsDeadlockResolving(ProcessId client) const;
  // Grants the request above the capacity if that is allowed. Returns nullopt otherwise.
  std::optional<AttemptResult> BreakDeadlock(StoreRequestId request_id,
                                             const Allocation& allocation);
  // Returns whether `client` runs a task or an actor call that waits for nothing but this store.
  [[nodiscard]] bool IsRunningCall(ProcessId client) const;

  void GrantRequest(StoreRequestId request_id, const std::vector<Slot>& slots);
  void HandleLoadResult(StoreRequestId request_id, std::optional<StoreError> error);
  void RejectRequest(StoreRequestId request_id, StoreError error);

  Endpoint& endpoint_;
  Arena& arena_;
  CallSiteTable& sites_;
  BlobPool& pool_;
  ObjectTable& objects_;
  SpillManager& spill_manager_;
  BlobLoader& blob_loader_;
  AdmissionController admission_controller_;
  ReadAhead read_ahead_;

  std::map<StoreRequestId, Entry> entries_;
  std::set<StoreRequestId> urgent_;
  std::set<StoreRequestId> arguments_;
  std::set<StoreRequestId> background_;  // the subset of `urgent_` that no client waits for
  StoreRequestId last_request_id_;
  StoreRequestId last_tried_;
  ProcessId overcommit_client_;  // the last client that BreakDeadlock granted
  std::function<void()> on_stalled_;
  DeferredTask dispatch_task_;
  Timer retry_timer_;  // a change of ClientActivity causes no event
};

}  // namespace tenure
