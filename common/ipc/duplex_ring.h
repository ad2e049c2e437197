#pragma once

#include <cstdint>

#include "common/ipc/byte_queue.h"
#include "common/ipc/notifier.h"
#include "common/ipc/ring_buffer.h"
#include "common/os/shared_memory.h"

namespace tenure {

// One end of a pair of ring buffers, with the notifier of the process at the other end.
class DuplexRing {
 public:
  // A kLoopback reads what it writes.
  enum class Side : std::uint8_t { kFirst, kSecond, kLoopback };

  // The start of the file. The data of the two rings follows it.
  struct alignas(4096) Headers {
    RingHeader from_first;
    RingHeader from_second;
  };

  static absl::StatusOr<Fd> CreateFile();
  // Maps a file from CreateFile, which may be closed afterwards.
  static absl::StatusOr<DuplexRing> Map(const Fd& file, Side side, NotifierClient notifier_client);

  RingWriter& out() { return out_; }
  RingReader& in() { return in_; }

  // Moves as much of `backlog` as fits into the ring, and returns the byte count. If bytes remain,
  // the other end notifies this process when it frees space. Call Publish afterwards.
  std::size_t WriteBacklog(ByteQueue& backlog);
  // Publishes the bytes appended to `out`, and notifies the other end.
  void Publish(WakeupPolicy wakeup_policy) {
    if (out_.Publish(wakeup_policy)) notifier_client_.Notify(wakeup_policy);
  }
  // Frees the bytes consumed from `in`, and notifies the other end if it waits for space.
  void Release() {
    if (in_.Release()) notifier_client_.Notify(WakeupPolicy::kImmediate);
  }

 private:
  DuplexRing(Mapping mapping, bool writes_first, bool reads_first, NotifierClient notifier_client);

  Mapping mapping_;
  RingWriter out_;
  RingReader in_;
  NotifierClient notifier_client_;
};

}  // namespace tenure
