#pragma once

// The sender and receiver of a one-way connection for object data. Each has its own thread.
//
// A pull's extents are sent in frames, so that an urgent pull can overtake a long one. Each frame
// is a PullFrame followed by `size` bytes.

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "common/util/mutex.h"
#include "object_store/backend/object_puller.h"
#include "object_store/memory/shared_arena.h"
#include "raylet/net/peer_connection.h"

namespace tenure {

struct PullFrame {
  std::uint64_t pull = 0;
  std::uint64_t part = 0;    // the index of the pull's extent
  std::uint64_t offset = 0;  // within that extent
  std::uint64_t size = 0;
};

// Sends pulls over one connection, until it breaks. Thread-safe.
class StreamSender {
 public:
  // `on_broken` runs on the sender's thread when the connection fails. Pulls that were added may or
  // may not have arrived.
  StreamSender(PeerConnection connection, const SharedArena& arena,
               std::function<void()> on_broken);
  ~StreamSender();

  void Add(ObjectPuller::PullId pull, std::vector<Extent> extents, bool urgent);
  // A frame that is being sent is still completed.
  void Remove(ObjectPuller::PullId pull);

 private:
  struct Job {
    std::vector<Extent> extents;
    std::size_t part = 0;
    std::uint64_t offset = 0;
  };

  absl::Status Run();
  // Returns the next frame's header and the arena offset of its data.
  std::optional<std::pair<PullFrame, std::uint64_t>> TakeFrame();
  absl::Status AwaitWork() const;
  absl::Status SendFrame(const PullFrame& header, std::uint64_t from);

  PeerConnection connection_;
  const SharedArena& arena_;
  Fd wakeup_fd_;
  Mutex mutex_;
  // urgent pulls first, then oldest first
  std::map<std::pair<bool, ObjectPuller::PullId>, Job> jobs_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

// The pulls that this node is receiving from one peer. Thread-safe.
class InboundPullTable {
 public:
  explicit InboundPullTable(const SegmentedMapping& arena) : arena_(arena) {}

  void Add(ObjectPuller::PullId pull, std::vector<Extent> into);
  // After this returns, the pull's extents are no longer written. Waits at most for one
  // non-blocking read.
  void Remove(ObjectPuller::PullId pull);

  // Reads the data of the frame `header` into the arena, or discards it if the pull was removed.
  // Returns true if the frame completes its pull.
  absl::StatusOr<bool> Receive(PeerConnection& connection, const PullFrame& header);

 private:
  struct Pull {
    std::vector<Extent> into;
    Mutex mutex;  // held while the arena is written
    bool is_active ABSL_GUARDED_BY(mutex) = true;
    // The expected start of the next frame. A new connection restarts each pull from the beginning.
    std::uint64_t part = 0;
    std::uint64_t offset = 0;
  };

  std::shared_ptr<Pull> Find(ObjectPuller::PullId pull);

  const SegmentedMapping& arena_;
  Mutex mutex_;
  std::map<ObjectPuller::PullId, std::shared_ptr<Pull>> pulls_ ABSL_GUARDED_BY(mutex_);
};

// Receives from one connection, until it breaks or sends something malformed.
class StreamReceiver {
 public:
  // `on_complete` runs on the receiver's thread.
  StreamReceiver(PeerConnection connection, InboundPullTable& expected,
                 std::function<void(ObjectPuller::PullId)> on_complete);
  ~StreamReceiver();

 private:
  PeerConnection connection_;
  std::jthread thread_;
};

}  // namespace tenure
