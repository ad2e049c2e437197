#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/rpc/timers.h"
#include "common/util/status_macros.h"
#include "object_store/shared/extent_set.h"
#include "object_store/shared/request_types.h"
#include "object_store/shared/types.h"

namespace tenure {

// The memory that the raylet shares with its clients. It is an interface so that the simulator can
// substitute a fake. Use it only on the endpoint's thread.
class Arena {
 public:
  struct ReaderInfo {
    std::vector<ProcessId> readers;  // sorted
    // The subset that began reading during an actor call that is still running.
    std::vector<ProcessId> call_readers;
    // Whether a reader is listed only because a child that it forked inherited the blob. Such a
    // read ends without a message.
    bool is_inherited = false;
    Time last_read{};
  };

  virtual ~Arena() = default;

  // Returns a new page-aligned range of the store's capacity, which is adjacent to no earlier one.
  // The first call succeeds.
  virtual absl::StatusOr<Extent> AddSegment() = 0;
  // Makes the slots below `count` usable. `count` is at most kMaxSlots.
  virtual absl::Status ReserveSlots(Slot count) = 0;
  // Returns the memory of `pages` to the operating system.
  virtual void DiscardPages(Extent pages) = 0;

  // Lets clients read `blob`. If `watched`, each sends ReleaseBuffers when its last read ends.
  virtual void PublishBlob(BlobId blob, Extent extent, bool watched) = 0;
  // Rejects new reads of `blob`, and watches those in progress. GetReaderInfo is then exact.
  virtual void BlockNewReads(BlobId blob) = 0;
  [[nodiscard]] virtual ReaderInfo GetReaderInfo(Slot slot) const = 0;

  // Stores a preallocated buffer in an empty `cell` of `client`.
  virtual void OfferBuffer(ProcessId client, std::size_t cell, BlobId blob) = 0;
  // Empties `cell`. Returns false if the client has already taken the buffer.
  virtual bool RevokeBuffer(ProcessId client, std::size_t cell) = 0;
  // While `admit_all` is set, clients request admission for stored arguments of any size.
  virtual void SetAdmitAll(bool admit_all) = 0;

  [[nodiscard]] virtual ClientActivity GetActivity(ProcessId client) const = 0;
  // Returns how many calls a concurrent actor is running. At most 1 for any other client.
  [[nodiscard]] virtual std::uint32_t GetRunningCallCount(ProcessId client) const = 0;
  [[nodiscard]] virtual std::uint64_t GetOwnedObjectCount(ProcessId client) const = 0;
  [[nodiscard]] virtual int GetPid(ProcessId client) const = 0;
  // Returns whether a client whose link is down may still access the arena.
  virtual bool CheckAttached(ProcessId client) = 0;
  // Ends all reads of `client`.
  virtual void RemoveClient(ProcessId client) = 0;
};

}  // namespace tenure
