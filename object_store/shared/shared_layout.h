#pragma once

// The shared memory through which a client reads blobs without sending a message.
//
// To read, a client increments its count for the slot and then loads the blob's state. To free the
// bytes, the raylet clears kReadable and then loads every client's count. All four accesses are
// sequentially consistent, so at least one side sees the other. A client whose count returns to
// zero while kWatched is set sends ReleaseBuffers.
//
// No word is a lock, so any process may die at any instruction. Both files are sparse, and every
// word is initially zero. They extend only to `SharedTable::slot_count` slots: the raylet grows
// them, and a client maps them again when it first uses a higher slot.
//
// The child of a fork inherits the client's pointers but must not update its counts. Instead, each
// fork has an index, and a read lock on the corresponding byte of the arena file. The lock belongs
// to an open file description that the child maps, so the kernel releases it when the child and its
// descendants have exited or called exec. Before the fork, the client adds the index to the
// `fork_range` of each blob that it reads. The blob has a reader while that range has a lock.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "object_store/shared/request_types.h"
#include "object_store/shared/types.h"

namespace tenure {

// The descriptors that a client receives, in order.
enum StoreDescriptor : std::uint8_t { kArenaFile, kTableFile, kClientFile, kStoreDescriptors };

// Written only by the raylet.
struct SharedTable {
  static constexpr std::uint64_t kReadable = 1;
  static constexpr std::uint64_t kWatched = 2;

  struct Row {
    std::atomic<std::uint64_t> state;  // the generation in the high half, and the flags
    std::atomic<std::uint64_t> offset;
    std::atomic<std::uint64_t> size;
  };

  static constexpr std::size_t GetFileSize(Slot count) {
    return sizeof(SharedTable) - ((kMaxSlots - count) * sizeof(Row));
  }

  std::uint64_t capacity;
  std::atomic<std::uint64_t> discards;  // incremented whenever pages are decommitted
  std::atomic<Slot> slot_count;
  std::atomic<bool> admit_all;  // an exclusive task exists, so all arguments need admission
  alignas(64) std::array<Row, kMaxSlots> rows;
};

// An inclusive range of fork indices, which start at one. All zeroes is the empty range.
struct alignas(8) ForkRange {
  std::uint32_t first;
  std::uint32_t last;
};

// Written only by one client, except where noted. The client holds a POSIX lock on the file for as
// long as it may access the arena, which can be long after its link has closed.
struct ClientPage {
  static constexpr Slot kSlotsPerGroup = 256;

  struct SlotUsage {
    std::atomic<std::uint32_t> readers;
    std::atomic<std::uint16_t> call_epoch;  // the client's when `readers` last became nonzero
    std::atomic<bool> is_unsealed;
    std::atomic<std::int64_t> last_read;  // on the steady clock
    std::atomic<ForkRange> fork_range;    // the raylet clears it when it has no lock
  };

  static constexpr std::size_t GetFileSize(Slot count) {
    return sizeof(ClientPage) - ((kMaxSlots - count) * sizeof(SlotUsage));
  }

  // Set by the raylet. Fork `index` locks the byte at `fork_lock_base + index` of the arena file.
  std::uint64_t fork_lock_base;
  std::atomic<std::uint64_t> owned_objects;
  std::atomic<std::uint32_t> running_call_count;
  std::atomic<std::uint16_t> call_epoch;  // incremented when an idle actor starts a call
  std::atomic<ClientActivity> activity;
  // BlobIds that the raylet offers. The side that exchanges one for zero owns that buffer.
  alignas(64) std::array<std::atomic<std::uint64_t>, kPreallocatedCellCount> preallocated_cells;
  // Set before a group's first use. A load from an unused group would allocate a page.
  alignas(64) std::array<std::atomic<bool>, kMaxSlots / kSlotsPerGroup> group_used;
  alignas(64) std::array<SlotUsage, kMaxSlots> uses;
};

static_assert(std::atomic<ForkRange>::is_always_lock_free);

}  // namespace tenure
