#pragma once

#include <tenure/detail/shared_bytes.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "common/os/fd.h"
#include "common/util/status_macros.h"
#include "object_store/shared/request_types.h"
#include "object_store/shared/types.h"

namespace tenure {

// A client's side of the memory that it shares with the raylet, whose side is Arena. It is an
// interface so that the simulator can substitute a fake. The bytes that it returns keep it alive.
// Thread-safe.
class ArenaView {
 public:
  // Releases that have not been reported to the raylet.
  struct ReleasedBlobs {
    std::vector<BlobId> watched;
    std::vector<BlobId> abandoned;

    [[nodiscard]] bool empty() const { return watched.empty() && abandoned.empty(); }
  };
  struct PreallocatedBuffer {
    detail::WritableBytes buffer;
    std::size_t remaining_count = 0;  // of the buffers that are still offered
  };

  // Returns the production view, which follows the protocol in shared_layout.h.
  static absl::StatusOr<std::shared_ptr<ArenaView>> Map(std::vector<Fd> descriptors);
  virtual ~ArenaView() = default;

  // Returns the first `size` bytes of `blob`, or nullopt if it is not in memory or cannot be
  // mapped.
  virtual std::optional<detail::SharedBytes> Read(BlobId blob, std::uint64_t size) = 0;
  // Like Read, for an unsealed buffer. It is abandoned if its bytes are released before MarkPinned.
  virtual std::optional<detail::WritableBytes> OpenBuffer(BlobId blob, std::uint64_t size) = 0;
  virtual std::optional<PreallocatedBuffer> TakePreallocated(std::uint64_t size) = 0;
  // Returns and clears the error of the last attempt to map a blob.
  virtual absl::Status TakeMappingError() = 0;
  // Returns whether `blob` was an unsealed buffer of this client, which it no longer is.
  virtual bool MarkPinned(BlobId blob) = 0;
  [[nodiscard]] virtual bool Contains(const detail::SharedBytes& bytes) const = 0;

  // Returns whether `buffer` has pages that this process has not faulted in. The caller does so.
  virtual bool MarkTouched(const detail::WritableBytes& buffer) = 0;

  // `notify` runs on the releasing thread when TakeReleased becomes non-empty. It must not call
  // into this class. When this returns, the previous callback is no longer running.
  virtual void OnReleased(std::function<void()> notify) = 0;
  virtual ReleasedBlobs TakeReleased() = 0;

  // Returns how many bytes of arguments a task may currently read without admission.
  [[nodiscard]] virtual std::uint64_t GetMaxUnadmittedBytes() const = 0;
  virtual void SetActivity(ClientActivity activity) = 0;
  virtual void SetRunningCallCount(std::uint32_t count) = 0;
  virtual void SetOwnedObjects(std::uint64_t count) = 0;
};

// Returns the read-only form of `buffer`, which is on the heap or from a production view. In the
// child of a fork, it includes the child's private writes. Under AddressSanitizer, a later write
// through `buffer.data` faults.
detail::SharedBytes SealBuffer(detail::WritableBytes buffer) noexcept;

// Maps `bytes` again, so that writes are private. The caller keeps `bytes` alive while it uses the
// result. Returns null if they are not from a production view, or if mapping fails.
std::shared_ptr<std::byte> MapBlobCopyOnWrite(const detail::SharedBytes& bytes);

}  // namespace tenure
