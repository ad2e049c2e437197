#include "object_store/client/arena_view.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "common/util/clock.h"
#include "common/util/mutex.h"
#include "object_store/client/arena_mapper.h"

namespace tenure {
namespace {

// Smaller Arrays are on the heap, where AddressSanitizer checks them already.
constexpr std::uint64_t kMinGuardedBytes = std::uint64_t{64} << 10;

class MappedView final : public ArenaView, public std::enable_shared_from_this<MappedView> {
 public:
  using AccessMode = Mapping::AccessMode;

  // The deleter of the bytes that this view returns.
  struct BlobReleaser {
    std::shared_ptr<MappedView> view;
    BlobId blob;
    Extent extent;
    bool is_unsealed = false;
    // Whether the read-only and the writable address are from ArenaMapper::AcquireGuarded.
    bool is_read_guarded = false;
    bool is_write_guarded = false;

    // Drops `view` too, since a weak_ptr to the bytes would keep this deleter alive.
    void operator()(const std::byte* /*data*/) {
      view->ReleaseBytes(*this);
      view.reset();
    }
  };

  explicit MappedView(std::unique_ptr<ArenaMapper> mapper) : mapper_(std::move(mapper)) {}

  std::optional<detail::SharedBytes> Read(BlobId blob, std::uint64_t size) override;
  std::optional<detail::WritableBytes> OpenBuffer(BlobId blob, std::uint64_t size) override;
  std::optional<PreallocatedBuffer> TakePreallocated(std::uint64_t size) override;
  absl::Status TakeMappingError() override { return mapper_->TakeError(); }
  bool MarkPinned(BlobId blob) override;
  [[nodiscard]] bool Contains(const detail::SharedBytes& bytes) const override;
  bool MarkTouched(const detail::WritableBytes& buffer) override;
  void OnReleased(std::function<void()> notify) override;
  ReleasedBlobs TakeReleased() override;

  [[nodiscard]] std::uint64_t GetMaxUnadmittedBytes() const override {
    const bool admit_all = table().admit_all.load(std::memory_order_relaxed);
    return admit_all ? 0 : GetAdmissionThreshold(table().capacity);
  }
  void SetActivity(ClientActivity activity) override;
  void SetRunningCallCount(std::uint32_t count) override {
    page().running_call_count.store(count, std::memory_order_relaxed);
  }
  void SetOwnedObjects(std::uint64_t count) override {
    page().owned_objects.store(count, std::memory_order_release);
  }

  [[nodiscard]] bool is_inherited() const { return mapper_->is_inherited(); }
  [[nodiscard]] const ArenaMapper& mapper() const { return *mapper_; }

 private:
  [[nodiscard]] const SharedTable& table() const { return mapper_->table(); }
  [[nodiscard]] ClientPage& page() const { return mapper_->page(); }

  // Increments the read count of `blob`, maps it, and returns its arena offset.
  std::optional<std::uint64_t> AcquireBlob(BlobId blob, std::uint64_t size, bool is_unsealed);
  // Wraps an acquired blob. `data` is null unless `is_unsealed`.
  detail::WritableBytes ShareBytes(BlobId blob, Extent extent, bool is_unsealed);
  void ReleaseBytes(const BlobReleaser& releaser);
  void ReleaseBlob(BlobId blob, bool abandoned);

  std::unique_ptr<ArenaMapper> mapper_;
  const bool has_sanitizer_ = GuardedMappings::IsSanitizerLoaded();

  Mutex mutex_;
  std::function<void()> notify_ ABSL_GUARDED_BY(mutex_);
  ReleasedBlobs released_ ABSL_GUARDED_BY(mutex_);
  ExtentSet touched_ ABSL_GUARDED_BY(mutex_);
  std::uint64_t discards_seen_ ABSL_GUARDED_BY(mutex_) = 0;
};

std::optional<std::uint64_t> MappedView::AcquireBlob(BlobId blob, std::uint64_t size,
                                                     bool is_unsealed) {
  const Slot slot = GetSlot(blob);
  if (!mapper_->MapSlot(slot)) return std::nullopt;
  const SharedTable::Row& row = table().rows[slot];
  const auto is_readable = [&] {
    const std::uint64_t state = row.state.load();
    return state >> 32 == GetGeneration(blob) && (state & SharedTable::kReadable) != 0;
  };
  if (!is_readable()) return std::nullopt;

  ClientPage& client_page = page();
  std::atomic<bool>& group_used = client_page.group_used[slot / ClientPage::kSlotsPerGroup];
  if (!group_used.load()) group_used.store(true);
  ClientPage::SlotUsage& usage = client_page.uses[slot];
  if (usage.readers.fetch_add(1) == 0) {
    usage.call_epoch.store(client_page.call_epoch.load(std::memory_order_relaxed),
                           std::memory_order_relaxed);
  }
  if (is_readable() && size <= row.size.load(std::memory_order_relaxed)) {
    const std::uint64_t offset = row.offset.load(std::memory_order_relaxed);
    if (mapper_->MapAddress(offset, AccessMode::kReadOnly) != nullptr &&
        (!is_unsealed || mapper_->MapAddress(offset, AccessMode::kReadWrite) != nullptr)) {
      return offset;
    }
  }
  ReleaseBlob(blob, /*abandoned=*/false);
  return std::nullopt;
}

detail::WritableBytes MappedView::ShareBytes(BlobId blob, Extent extent, bool is_unsealed) {
  BlobReleaser releaser{shared_from_this(), blob, extent, is_unsealed};
  const auto get_address = [&](AccessMode access, bool& is_guarded) {
    std::byte* address = has_sanitizer_ && extent.size >= kMinGuardedBytes
                             ? mapper_->AcquireGuarded(extent, access)
                             : nullptr;
    is_guarded = address != nullptr;
    return is_guarded ? address : mapper_->FindAddress(extent.offset, access);
  };
  const std::byte* readable = get_address(AccessMode::kReadOnly, releaser.is_read_guarded);
  std::byte* writable = nullptr;
  if (is_unsealed) {
    page().uses[GetSlot(blob)].is_unsealed.store(true, std::memory_order_relaxed);
    writable = get_address(AccessMode::kReadWrite, releaser.is_write_guarded);
  }
  return {writable, {{readable, std::move(releaser)}, extent.size, blob.value}};
}

void MappedView::ReleaseBytes(const BlobReleaser& releaser) {
  if (releaser.is_read_guarded) mapper_->ReleaseGuarded(releaser.extent, AccessMode::kReadOnly);
  if (releaser.is_write_guarded) mapper_->ReleaseGuarded(releaser.extent, AccessMode::kReadWrite);
  // The counts that the child of a fork sees belong to its parent.
  if (is_inherited()) return;
  ClientPage::SlotUsage& usage = page().uses[GetSlot(releaser.blob)];
  usage.last_read.store(Clock::now().time_since_epoch().count(), std::memory_order_relaxed);
  const bool abandoned = releaser.is_unsealed && usage.is_unsealed.exchange(false);
  ReleaseBlob(releaser.blob, abandoned);
}

void MappedView::ReleaseBlob(BlobId blob, bool abandoned) {
  const Slot slot = GetSlot(blob);
  const bool was_last = page().uses[slot].readers.fetch_sub(1) == 1;
  const std::uint64_t state = table().rows[slot].state.load();
  if (!abandoned && !(was_last && (state & SharedTable::kWatched) != 0)) return;

  const MutexLock lock(mutex_);
  if (!notify_) return;
  const bool was_empty = released_.empty();
  if (abandoned) {
    released_.abandoned.push_back(blob);
  } else {
    // Report the current generation: a failed read of a stale ID may have delayed a newer blob.
    released_.watched.push_back(MakeBlobId(slot, static_cast<std::uint32_t>(state >> 32)));
  }
  if (was_empty) notify_();
}

std::optional<detail::SharedBytes> MappedView::Read(BlobId blob, std::uint64_t size) {
  const auto offset = AcquireBlob(blob, size, /*is_unsealed=*/false);
  if (!offset) return std::nullopt;
  const Extent extent{*offset, size};
  if (has_sanitizer_) return ShareBytes(blob, extent, /*is_unsealed=*/false).sealed;
  // Built in place: each move of the result costs a store-forwarding stall on this path.
  std::optional<detail::SharedBytes> bytes(std::in_place);
  bytes->data.reset(mapper_->FindAddress(*offset, AccessMode::kReadOnly),
                    BlobReleaser{shared_from_this(), blob, extent});
  bytes->size = size;
  bytes->blob = blob.value;
  return bytes;
}

std::optional<detail::WritableBytes> MappedView::OpenBuffer(BlobId blob, std::uint64_t size) {
  const auto offset = AcquireBlob(blob, size, /*is_unsealed=*/true);
  if (!offset) return std::nullopt;
  return ShareBytes(blob, {*offset, size}, /*is_unsealed=*/true);
}

std::optional<MappedView::PreallocatedBuffer> MappedView::TakePreallocated(std::uint64_t size) {
  auto& cells = page().preallocated_cells;
  for (std::atomic<std::uint64_t>& cell : cells) {
    std::uint64_t offered = cell.load();
    const BlobId blob{offered};
    if (!blob || !mapper_->MapSlot(GetSlot(blob))) continue;
    if (!IsSuitableBuffer(table().rows[GetSlot(blob)].size.load(), size)) continue;
    const auto offset = AcquireBlob(blob, size, /*is_unsealed=*/true);
    if (!offset) continue;
    if (cell.compare_exchange_strong(offered, 0)) {
      const auto remaining_count =
          std::ranges::count_if(cells, [](auto& other) { return other != 0; });
      return PreallocatedBuffer{ShareBytes(blob, {*offset, size}, /*is_unsealed=*/true),
                                static_cast<std::size_t>(remaining_count)};
    }
    ReleaseBlob(blob, /*abandoned=*/false);
  }
  return std::nullopt;
}

bool MappedView::MarkPinned(BlobId blob) {
  return page().uses[GetSlot(blob)].is_unsealed.exchange(false);
}

bool MappedView::Contains(const detail::SharedBytes& bytes) const {
  const Slot slot = GetSlot({bytes.blob});
  if (bytes.blob == 0 || slot >= mapper_->slot_count()) return false;
  const std::uint64_t offset = table().rows[slot].offset.load();
  if (bytes.data.get() == mapper_->FindAddress(offset, AccessMode::kReadOnly)) return true;
  const auto* releaser = std::get_deleter<BlobReleaser>(bytes.data);
  return releaser != nullptr && releaser->is_read_guarded && releaser->view.get() == this;
}

bool MappedView::MarkTouched(const detail::WritableBytes& buffer) {
  if (has_sanitizer_) return true;  // a guarded mapping is always new
  const Extent extent{table().rows[GetSlot({buffer.sealed.blob})].offset.load(),
                      RoundUp(buffer.sealed.size, GetPageSize())};
  const std::uint64_t discards = table().discards.load();
  const MutexLock lock(mutex_);
  if (discards_seen_ != discards) {
    discards_seen_ = discards;
    touched_ = {};
  }
  const auto run = touched_.FindRun(extent.offset);
  if (run && run->end() >= extent.end()) return false;
  touched_.Add(extent);
  return true;
}

void MappedView::SetActivity(ClientActivity activity) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  ClientPage& client_page = page();
  if (StartsActorCall(client_page.activity.load(kRelaxed), activity)) {
    const auto epoch = static_cast<std::uint16_t>(client_page.call_epoch.load(kRelaxed) + 1);
    client_page.call_epoch.store(epoch, kRelaxed);
  }
  client_page.activity.store(activity, kRelaxed);
}

void MappedView::OnReleased(std::function<void()> notify) {
  const MutexLock lock(mutex_);
  notify_ = std::move(notify);
}

MappedView::ReleasedBlobs MappedView::TakeReleased() {
  const MutexLock lock(mutex_);
  return std::exchange(released_, {});
}

}  // namespace

absl::StatusOr<std::shared_ptr<ArenaView>> ArenaView::Map(std::vector<Fd> descriptors) {
  TENURE_ASSIGN_OR_RETURN(mapper, ArenaMapper::Create(std::move(descriptors)));
  return std::make_shared<MappedView>(std::move(mapper));
}

std::shared_ptr<std::byte> MapBlobCopyOnWrite(const detail::SharedBytes& bytes) {
  const auto* releaser = std::get_deleter<MappedView::BlobReleaser>(bytes.data);
  if (releaser == nullptr || releaser->view->is_inherited()) return nullptr;
  return releaser->view->mapper().MapCopyOnWrite(releaser->extent);
}

detail::SharedBytes SealBuffer(detail::WritableBytes buffer) noexcept {
  if (buffer.sealed.blob == 0) return std::move(buffer.sealed);
  const auto* releaser = std::get_deleter<MappedView::BlobReleaser>(buffer.sealed.data);
  if (releaser == nullptr) return std::move(buffer.sealed);
  if (releaser->is_write_guarded) mprotect(buffer.data, buffer.sealed.size, PROT_READ);
  if (releaser->view->is_inherited()) buffer.sealed.data = {buffer.sealed.data, buffer.data};
  return std::move(buffer.sealed);
}

}  // namespace tenure
