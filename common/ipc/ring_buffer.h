#pragma once

// A single-producer, single-consumer byte stream in shared memory.
//
// Each end keeps a private copy of its position and validates the other's, so a peer that dies or
// overwrites the memory can corrupt the stream but not the process. Positions are monotonic.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/rpc/endpoint.h"

namespace tenure {

inline constexpr std::size_t kRingBytes = std::size_t{256} << 10;

// The cause of death of a peer that wrote an invalid position. It completes "its process ...".
inline constexpr const char* kCorruptedRingReason = "corrupted a link's ring";

// A zero-filled header is an empty ring. The writer's and the reader's fields are 128 bytes apart,
// because CPUs prefetch cache lines in pairs.
struct RingHeader {
  alignas(128) std::atomic<std::uint64_t> head;  // the end of the published bytes
  std::atomic<std::uint64_t> rewound_at;         // the stream skips from here to offset 0
  std::atomic<std::uint64_t> immediate_until;    // the end of the last kImmediate bytes
  alignas(128) std::atomic<std::uint64_t> tail;  // the end of the consumed bytes
  std::atomic<std::uint32_t> space_requested;    // set by the writer, cleared by the reader
};

class RingWriter {
 public:
  RingWriter(RingHeader& header, std::byte* data) : header_(header), data_(data) {}

  // Appends `size` contiguous bytes for the caller to fill. Returns null if they do not fit.
  std::byte* Append(std::size_t size) {
    if (written_ + size > reserved_until_ && !ReserveContiguous(size)) return nullptr;
    std::byte* destination = data_ + (written_ % kRingBytes);
    written_ += size;
    return destination;
  }
  // Appends as many of the bytes as fit, and returns how many.
  std::size_t AppendSome(std::span<const std::byte> bytes);

  // Makes the appended bytes visible to the reader. Returns false if there were none.
  bool Publish(WakeupPolicy wakeup_policy) {
    if (written_ == published_) return false;
    published_ = written_;
    if (wakeup_policy == WakeupPolicy::kImmediate) {
      header_.immediate_until.store(published_, std::memory_order_relaxed);
    }
    header_.head.store(published_);
    return true;
  }

  // Requests a notification when the reader frees space. Returns true if there is space already.
  bool RequestSpace();
  // Whether the reader has reported a position beyond the published bytes.
  [[nodiscard]] bool corrupt() const { return corrupt_; }

 private:
  std::size_t GetFreeBytes();
  bool ReserveContiguous(std::size_t size);
  void RewindIfEmpty();

  RingHeader& header_;
  std::byte* data_;
  std::uint64_t written_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t consumed_ = 0;        // the reader's position when last loaded
  std::uint64_t reserved_until_ = 0;  // up to here, Append need not load the reader's position
  bool corrupt_ = false;
};

class RingReader {
 public:
  RingReader(RingHeader& header, const std::byte* data) : header_(header), data_(data) {}

  // Loads the writer's position. Returns false if it is invalid.
  [[nodiscard]] bool Refresh();
  // Returns the next contiguous bytes, up to the position that Refresh loaded.
  [[nodiscard]] std::span<const std::byte> Peek() const {
    const std::size_t offset = consumed_ % kRingBytes;
    return {data_ + offset, std::min(published_ - consumed_, kRingBytes - offset)};
  }
  // kImmediate if any unconsumed bytes were published with kImmediate.
  [[nodiscard]] WakeupPolicy wakeup_policy() const {
    return header_.immediate_until.load(std::memory_order_relaxed) > consumed_
               ? WakeupPolicy::kImmediate
               : WakeupPolicy::kDeferred;
  }
  void Consume(std::size_t size) { consumed_ += size; }
  // Frees the consumed bytes. Returns true if the writer has requested a notification.
  [[nodiscard]] bool Release();

 private:
  RingHeader& header_;
  const std::byte* data_;
  std::uint64_t published_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t released_ = 0;
};

}  // namespace tenure
