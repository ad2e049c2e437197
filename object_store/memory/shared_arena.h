#pragma once

#include <map>
#include <memory>
#include <vector>

#include "common/os/fd.h"
#include "common/os/shared_memory.h"
#include "object_store/backend/arena.h"
#include "object_store/shared/segmented_mapping.h"
#include "object_store/shared/shared_layout.h"

namespace tenure {

// The production arena: sparse memfds, and the raylet's side of the protocol in shared_layout.h.
// Destroying it frees no memory that a client still maps.
class SharedArena final : public Arena {
 public:
  // Fails with a message that names the limit if `capacity` does not fit `ulimit -v` or `-f`.
  static absl::StatusOr<std::unique_ptr<SharedArena>> Create(std::uint64_t capacity);

  // Returns the descriptors for the client's StoreClient::Attach. The arena owns them.
  absl::StatusOr<std::vector<int>> AddClient(ProcessId client, int pid);
  void SetPid(ProcessId client, int pid) { clients_.at(client).pid = pid; }

  // Thread-safe. Every segment that AddSegment has returned is mapped.
  [[nodiscard]] const SegmentedMapping& segments() const { return segments_; }
  [[nodiscard]] const Fd& file() const { return bytes_file_; }

  absl::StatusOr<Extent> AddSegment() override;
  absl::Status ReserveSlots(Slot count) override;
  void DiscardPages(Extent pages) override;
  void PublishBlob(BlobId blob, Extent extent, bool watched) override;
  void BlockNewReads(BlobId blob) override;
  [[nodiscard]] ReaderInfo GetReaderInfo(Slot slot) const override;
  void OfferBuffer(ProcessId client, std::size_t cell, BlobId blob) override;
  bool RevokeBuffer(ProcessId client, std::size_t cell) override;
  void SetAdmitAll(bool admit_all) override;
  [[nodiscard]] ClientActivity GetActivity(ProcessId client) const override;
  [[nodiscard]] std::uint32_t GetRunningCallCount(ProcessId client) const override;
  [[nodiscard]] std::uint64_t GetOwnedObjectCount(ProcessId client) const override;
  [[nodiscard]] int GetPid(ProcessId client) const override;
  bool CheckAttached(ProcessId client) override;
  void RemoveClient(ProcessId client) override;

 private:
  struct Client {
    Fd file;
    Mapping mapping;
    int pid = 0;
    bool is_detached = false;  // its counts are stale, and only its forks may still read

    [[nodiscard]] ClientPage& page() const {
      return *reinterpret_cast<ClientPage*>(mapping.data());
    }
  };

  SharedArena(std::uint64_t capacity, Fd bytes_file, Fd table_file, Mapping table_mapping);

  [[nodiscard]] SharedTable& table() const {
    return *reinterpret_cast<SharedTable*>(table_.data());
  }
  [[nodiscard]] bool HasLiveFork(const Client& client, ForkRange range) const;
  // Returns whether a child of `client` inherited the blob in `slot` and is alive.
  [[nodiscard]] bool IsInherited(const Client& client, Slot slot) const;

  Fd bytes_file_;
  Fd table_file_;
  SegmentedMapping segments_;
  std::size_t segment_count_ = 0;
  Mapping table_;
  std::map<ProcessId, Client> clients_;
};

}  // namespace tenure
