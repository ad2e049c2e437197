#include "tests/support/fakes/fake_store_backends.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "common/util/logging.h"
#include "object_store/shared/segmented_mapping.h"

namespace tenure {

struct FakeArena::Shared {
  struct Row {
    BlobId blob;
    Extent extent;
    bool readable = false;
    bool watched = false;
  };

  std::uint64_t capacity = 0;
  std::uint64_t size = 0;
  std::function<Time()> now;
  std::unique_ptr<std::byte, decltype(&std::free)> bytes{nullptr, &std::free};
  std::vector<Row> rows;
  bool admit_all = false;
};

class FakeArena::View final : public ArenaView, public std::enable_shared_from_this<View> {
 public:
  struct SlotUsage {
    int readers = 0;
    int call_epoch = 0;
    bool is_unsealed = false;
    Time last_read{};
  };

  explicit View(std::shared_ptr<Shared> shared) : shared_(std::move(shared)) {}

  std::optional<detail::SharedBytes> Read(BlobId blob, std::uint64_t size) override {
    return Share(blob, size, /*is_unsealed=*/false);
  }

  std::optional<detail::WritableBytes> OpenBuffer(BlobId blob, std::uint64_t size) override {
    auto bytes = Share(blob, size, /*is_unsealed=*/true);
    if (!bytes) return std::nullopt;
    uses[GetSlot(blob)].is_unsealed = true;
    return detail::WritableBytes{GetAddress(blob), *std::move(bytes)};
  }

  std::optional<PreallocatedBuffer> TakePreallocated(std::uint64_t size) override {
    for (BlobId& cell : preallocated_cells) {
      if (!cell || !IsSuitableBuffer(shared_->rows[GetSlot(cell)].extent.size, size)) continue;
      detail::WritableBytes buffer = OpenBuffer(std::exchange(cell, {}), size).value();
      return PreallocatedBuffer{
          std::move(buffer),
          kPreallocatedCellCount - std::ranges::count(preallocated_cells, BlobId{})};
    }
    return std::nullopt;
  }

  bool MarkPinned(BlobId blob) override {
    return std::exchange(uses[GetSlot(blob)].is_unsealed, false);
  }

  [[nodiscard]] bool Contains(const detail::SharedBytes& bytes) const override {
    return bytes.blob != 0 && GetSlot({bytes.blob}) < shared_->rows.size() &&
           bytes.data.get() == GetAddress({bytes.blob});
  }

  bool MarkTouched(const detail::WritableBytes&) override { return false; }
  void OnReleased(std::function<void()> notify) override { notify_ = std::move(notify); }
  ReleasedBlobs TakeReleased() override { return std::exchange(released_, {}); }

  [[nodiscard]] std::uint64_t GetMaxUnadmittedBytes() const override {
    return shared_->admit_all ? 0 : GetAdmissionThreshold(shared_->capacity);
  }
  void SetActivity(ClientActivity new_activity) override {
    if (StartsActorCall(activity, new_activity)) ++call_epoch;
    activity = new_activity;
  }
  void SetRunningCallCount(std::uint32_t count) override { running_call_count = count; }
  absl::Status TakeMappingError() override { return absl::OkStatus(); }
  void SetOwnedObjects(std::uint64_t count) override { owned_objects = count; }

  std::map<Slot, SlotUsage> uses;
  std::array<BlobId, kPreallocatedCellCount> preallocated_cells{};
  ClientActivity activity = ClientActivity::kIdle;
  std::uint64_t owned_objects = 0;
  bool is_attached = false;
  int call_epoch = 0;
  std::uint32_t running_call_count = 0;

 private:
  [[nodiscard]] std::byte* GetAddress(BlobId blob) const {
    return shared_->bytes.get() + shared_->rows[GetSlot(blob)].extent.offset;
  }

  std::optional<detail::SharedBytes> Share(BlobId blob, std::uint64_t size, bool is_unsealed) {
    if (GetSlot(blob) >= shared_->rows.size()) return std::nullopt;
    const Shared::Row& row = shared_->rows[GetSlot(blob)];
    if (row.blob != blob || !row.readable || size > row.extent.size) return std::nullopt;
    SlotUsage& usage = uses[GetSlot(blob)];
    if (usage.readers == 0) usage.call_epoch = call_epoch;
    ++usage.readers;
    const auto release = [self = shared_from_this(), blob, is_unsealed](const std::byte*) {
      self->Release(blob, is_unsealed);
    };
    return detail::SharedBytes{{GetAddress(blob), release}, size, blob.value};
  }

  void Release(BlobId blob, bool is_unsealed) {
    SlotUsage& use = uses[GetSlot(blob)];
    --use.readers;
    if (!notify_) return;  // the clock may be gone too
    use.last_read = shared_->now();
    const bool was_empty = released_.empty();
    if (is_unsealed && std::exchange(use.is_unsealed, false)) {
      released_.abandoned.push_back(blob);
    } else if (use.readers == 0 && shared_->rows[GetSlot(blob)].watched) {
      released_.watched.push_back(blob);
    }
    if (was_empty && !released_.empty()) notify_();
  }

  std::shared_ptr<Shared> shared_;
  std::function<void()> notify_;
  ReleasedBlobs released_;
};

FakeArena::FakeArena(std::uint64_t capacity, std::function<Time()> now)
    : shared_(std::make_shared<Shared>()) {
  shared_->capacity = RoundUp(capacity, GetPageSize());
  shared_->size = GetSegmentExtent(shared_->capacity, kSegmentCount).offset;
  shared_->now = std::move(now);
  shared_->bytes.reset(static_cast<std::byte*>(std::aligned_alloc(GetPageSize(), shared_->size)));
}

std::shared_ptr<ArenaView> FakeArena::AddClient(ProcessId client) {
  return views_[client] = std::make_shared<View>(shared_);
}

void FakeArena::SetAttached(ProcessId client, bool is_attached) {
  views_.at(client)->is_attached = is_attached;
}
std::byte* FakeArena::data() const { return shared_->bytes.get(); }

absl::StatusOr<Extent> FakeArena::AddSegment() {
  if (segment_count_ == kSegmentCount) return absl::ResourceExhaustedError("no segment is left");
  ++segment_count_;
  return GetSegmentExtent(shared_->capacity, segment_count_ - 1);
}

void FakeArena::DiscardPages(Extent pages) { std::memset(data() + pages.offset, 0, pages.size); }

void FakeArena::PublishBlob(BlobId blob, Extent extent, bool watched) {
  if (GetSlot(blob) >= shared_->rows.size()) shared_->rows.resize(GetSlot(blob) + 1);
  shared_->rows[GetSlot(blob)] = {blob, extent, true, watched};
}

void FakeArena::BlockNewReads(BlobId blob) {
  shared_->rows.at(GetSlot(blob)).readable = false;
  shared_->rows.at(GetSlot(blob)).watched = true;
}

Arena::ReaderInfo FakeArena::GetReaderInfo(Slot slot) const {
  ReaderInfo use;
  for (const auto& [client, view] : views_) {
    const auto own = view->uses.find(slot);
    if (own == view->uses.end()) continue;
    if (own->second.readers != 0) use.readers.push_back(client);
    if (own->second.readers != 0 && view->activity == ClientActivity::kRunningActorCall &&
        own->second.call_epoch == view->call_epoch) {
      use.call_readers.push_back(client);
    }
    use.last_read = std::max(use.last_read, own->second.last_read);
  }
  return use;
}

void FakeArena::OfferBuffer(ProcessId client, std::size_t cell, BlobId blob) {
  CHECK(!std::exchange(views_.at(client)->preallocated_cells.at(cell), blob));
}

bool FakeArena::RevokeBuffer(ProcessId client, std::size_t cell) {
  return static_cast<bool>(std::exchange(views_.at(client)->preallocated_cells.at(cell), {}));
}

void FakeArena::SetAdmitAll(bool admit_all) { shared_->admit_all = admit_all; }

ClientActivity FakeArena::GetActivity(ProcessId client) const {
  return views_.contains(client) ? views_.at(client)->activity : ClientActivity::kIdle;
}

std::uint64_t FakeArena::GetOwnedObjectCount(ProcessId client) const {
  return views_.at(client)->owned_objects;
}

int FakeArena::GetPid(ProcessId client) const { return static_cast<int>(GetProcessIndex(client)); }
std::uint32_t FakeArena::GetRunningCallCount(ProcessId client) const {
  return views_.contains(client) ? views_.at(client)->running_call_count : 0;
}

bool FakeArena::CheckAttached(ProcessId client) { return views_.at(client)->is_attached; }
void FakeArena::RemoveClient(ProcessId client) { views_.erase(client); }

void FakeSpillBackend::Write(std::vector<Extent> extents, std::function<void(WriteResult)> done) {
  executor_([this, extents = std::move(extents), done = std::move(done)] {
    WriteResult written;
    for (const Extent& extent : extents) {
      if (extent.size > bytes_until_error) {
        bytes_until_error = UINT64_MAX;
        written.status = absl::UnavailableError("cannot write: Input/output error");
        break;
      }
      if (used_ + extent.size > capacity_bytes) {
        written.status = absl::ResourceExhaustedError("cannot write: No space left on device");
        break;
      }
      bytes_until_error -= extent.size;
      used_ += extent.size;
      blobs_[++last_blob_id_].assign(arena_ + extent.offset, arena_ + extent.end());
      written.locations.push_back({.offset = last_blob_id_, .file = 1});
    }
    done(written);
  });
}

void FakeSpillBackend::Read(DiskLocation from, Extent into,
                            std::function<void(absl::Status)> done) {
  executor_([this, from, into, done = std::move(done)] {
    const std::vector<std::byte>& bytes = blobs_.at(from.offset);
    CHECK_EQ(bytes.size(), into.size);
    bytes_read_ += into.size;
    if (read_fails()) {
      std::memset(arena_ + into.offset, 0xEE, into.size);
      return done(absl::DataLossError("the spill file is damaged"));
    }
    std::ranges::copy(bytes, arena_ + into.offset);
    done(absl::OkStatus());
  });
}

void FakeSpillBackend::Release(DiskLocation location, std::uint64_t size) {
  CHECK_EQ(blobs_.at(location.offset).size(), size);
  blobs_.erase(location.offset);
  used_ -= size;
}

}  // namespace tenure
