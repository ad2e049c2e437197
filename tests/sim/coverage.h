#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tenure::sim {

// Rare events. The coverage test fails if its seeds never reach one of them.
enum class CoveragePoint : std::uint8_t {
  kBorrowOfFreedObject,
  kTaskRejected,
  kOwnershipTransferred,
  kTransferPinFailed,
  kOwnerLingered,
  kWorkerShutDown,
  kOwnerDied,
  kTaskRetried,
  kRetriesExhausted,
  kTasksRevoked,
  kReconstructed,
  kLineageEvicted,
  kSecondaryCopyPinned,
  kObjectDrained,
  kArgumentRefetched,
  kCancelled,
  kGetFailedFast,
  kForcedExit,
  kActorRestarted,
  kNameTaken,
  kFoundByName,
  kDetached,
  kRedirected,
  kSpilled,
  kRestored,
  kPulled,
  kRanExclusively,
  kStoreFull,
  kOutOfDisk,
  kSpillDamaged,
  kNodeRemoved,
  kGcsRestarted,
  kNodeDrained,
  kDrainFailed,
  kDrainWaitedForOwners,
  kActorTasksMigrated,
  kSubmissionBlocked,
  kCount,
};

inline constexpr auto kCoveragePointNames = std::to_array<std::string_view>({
    "an owner rejected the borrow of a freed object",
    "a task was rejected because an argument was freed",
    "a returned object's ownership moved to the caller",
    "a raylet failed to pin an existing copy",
    "an exiting worker waited for its dependents",
    "an idle worker exited at a shutdown request",
    "a Get failed because the owner died",
    "a task was retried",
    "a task exhausted its retries",
    "a worker returned queued tasks",
    "a lost result was reconstructed",
    "a result was lost after its lineage was evicted",
    "a secondary copy became the primary",
    "an object was migrated off a node",
    "a lost argument was fetched again",
    "a Get failed because its task was cancelled",
    "a Get failed while an earlier ref was pending",
    "a worker was terminated during a task",
    "an actor restarted",
    "an actor's name was already bound",
    "a name was looked up",
    "a detached actor was created",
    "a lease request was redirected",
    "a store spilled",
    "a store restored",
    "a store pulled",
    "a task was retried with exclusive admission",
    "a store was full",
    "a disk was full",
    "a spill file was corrupt",
    "a live node was declared dead and exited",
    "the GCS restarted",
    "a node was drained",
    "a drain failed",
    "a drain found objects that other nodes borrow",
    "a draining actor returned its queued tasks",
    "a submission waited for its budget",
});
static_assert(kCoveragePointNames.size() == static_cast<std::size_t>(CoveragePoint::kCount));

// The number of times that each CoveragePoint was reached.
using Coverage = std::array<std::uint64_t, kCoveragePointNames.size()>;

}  // namespace tenure::sim
