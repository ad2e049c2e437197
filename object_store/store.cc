#include "object_store/store.h"

#include <absl/strings/str_cat.h>

#include "common/config/runtime_config.h"
#include "common/text/sizes.h"
#include "common/util/liveness_token.h"
#include "object_store/memory/shared_arena.h"
#include "object_store/spill/file_spill_backend.h"
#include "object_store/store_manager.h"

namespace tenure {
namespace {

constexpr std::uint64_t kMaxCapacityBytes = std::uint64_t{4} << 40;

class SharedMemoryStore final : public Store {
 public:
  SharedMemoryStore(Endpoint& endpoint, Pubsub& pubsub, const StoreOptions& options,
                    std::unique_ptr<SharedArena> arena, Executor post)
      : arena_(std::move(arena)),
        spill_backend_(options.spill_directory, endpoint.config().spill_disk_reserve,
                       arena_->segments(),
                       [this, post = std::move(post)](std::function<void()> work) {
                         post(liveness_token_.BindWhileAlive(std::move(work)));
                       }),
        manager_(endpoint, pubsub, *arena_, spill_backend_, options) {}

  absl::StatusOr<std::vector<int>> AddClient(ProcessId process, int pid) override {
    auto descriptors = arena_->AddClient(process, pid);
    if (descriptors.ok()) manager_.AddClient(process);
    return descriptors;
  }

  void SetClientPid(ProcessId process, int pid) override { arena_->SetPid(process, pid); }

  StoreTotals GetTotals() override { return manager_.GetTotals(); }
  StoreManager& manager() override { return manager_; }
  SharedArena& arena() override { return *arena_; }

 private:
  LivenessToken liveness_token_;  // first, since the I/O threads use it until they are joined
  std::unique_ptr<SharedArena> arena_;
  FileSpillBackend spill_backend_;
  StoreManager manager_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Endpoint& endpoint, Pubsub& pubsub,
                                                   const StoreOptions& options, Executor post) {
  if (options.capacity == 0 || options.capacity > kMaxCapacityBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("invalid object store size ", FormatSize(options.capacity),
                     ": expected more than 0 and at most ", FormatSize(kMaxCapacityBytes)));
  }
  TENURE_ASSIGN_OR_RETURN(arena, SharedArena::Create(options.capacity));
  return std::make_unique<SharedMemoryStore>(endpoint, pubsub, options, std::move(arena),
                                             std::move(post));
}

}  // namespace tenure
