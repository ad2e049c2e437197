#pragma once

// A fake arena and spill backend that store real bytes, with no system call, thread or clock.

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/util/executor.h"
#include "object_store/backend/arena.h"
#include "object_store/backend/spill_backend.h"
#include "object_store/client/arena_view.h"

namespace tenure {

class FakeArena final : public Arena {
 public:
  static constexpr std::size_t kSegmentCount = 4;

  FakeArena(std::uint64_t capacity, std::function<Time()> now);

  // For StoreClient::Over. The view and its bytes may outlive the arena.
  std::shared_ptr<ArenaView> AddClient(ProcessId client);
  // By default a client's reads end with its link, as if the process had died.
  void SetAttached(ProcessId client, bool is_attached);
  [[nodiscard]] std::byte* data() const;

  absl::StatusOr<Extent> AddSegment() override;
  absl::Status ReserveSlots(Slot /*count*/) override { return absl::OkStatus(); }
  void DiscardPages(Extent pages) override;
  void PublishBlob(BlobId blob, Extent extent, bool watched) override;
  void BlockNewReads(BlobId blob) override;
  [[nodiscard]] ReaderInfo GetReaderInfo(Slot slot) const override;
  void OfferBuffer(ProcessId client, std::size_t cell, BlobId blob) override;
  bool RevokeBuffer(ProcessId client, std::size_t cell) override;
  void SetAdmitAll(bool admit_all) override;
  [[nodiscard]] ClientActivity GetActivity(ProcessId client) const override;
  [[nodiscard]] std::uint64_t GetOwnedObjectCount(ProcessId client) const override;
  [[nodiscard]] int GetPid(ProcessId client) const override;
  [[nodiscard]] std::uint32_t GetRunningCallCount(ProcessId client) const override;
  bool CheckAttached(ProcessId client) override;
  void RemoveClient(ProcessId client) override;

 private:
  struct Shared;
  class View;

  std::shared_ptr<Shared> shared_;
  std::size_t segment_count_ = 0;
  std::map<ProcessId, std::shared_ptr<View>> views_;
};

class FakeSpillBackend final : public SpillBackend {
 public:
  // `executor` runs its argument on the store's endpoint after a simulated disk delay. The copy
  // happens only then, which exposes a store that reuses an extent too early.
  FakeSpillBackend(std::byte* arena, Executor executor)
      : arena_(arena), executor_(std::move(executor)) {}

  // A write fails at the first blob that would exceed this disk size.
  std::uint64_t capacity_bytes = UINT64_MAX;
  // A write fails, once, after this many more bytes.
  std::uint64_t bytes_until_error = UINT64_MAX;
  // Called for each read, which fails if it returns true.
  std::function<bool()> read_fails = [] { return false; };

  [[nodiscard]] std::uint64_t used() const { return used_; }
  [[nodiscard]] std::uint64_t bytes_read() const { return bytes_read_; }

  void Write(std::vector<Extent> extents, std::function<void(WriteResult)> done) override;
  void Read(DiskLocation from, Extent into, std::function<void(absl::Status)> done) override;
  void Release(DiskLocation location, std::uint64_t size) override;

 private:
  std::byte* arena_;
  Executor executor_;
  std::map<std::uint64_t, std::vector<std::byte>> blobs_;
  std::uint64_t last_blob_id_ = 0;
  std::uint64_t used_ = 0;
  std::uint64_t bytes_read_ = 0;
};

}  // namespace tenure
