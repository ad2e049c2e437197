#pragma once

#include <tenure/detail/shared_bytes.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "common/os/fd.h"
#include "common/rpc/endpoint.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"
#include "object_store/shared/request_types.h"
#include "proto/object.pb.h"

namespace tenure {

class ArenaView;

// A process's client of its node's object store. No method blocks: a result is either returned
// immediately or passed to a callback that runs in an endpoint handler. Methods require the
// endpoint's lock unless stated otherwise. Returned bytes may be released on any thread, with or
// without that lock, and stay valid after the client or the raylet is gone.
//
// The class is abstract only to keep its members out of this header. Tests substitute the
// ArenaView.
class StoreClient {
 public:
  using Blobs = std::vector<detail::SharedBytes>;  // in the order of ObjectLocation.blobs

  enum class ReadPurpose : std::uint8_t {
    kGet,
    kArguments,  // read atomically, once the task is admitted
    // as kArguments, and no other task with stored arguments runs concurrently
    kArgumentsExclusive,
  };

  template <class T>
  using Callback = std::function<void(std::variant<T, StoreError>)>;

  // Maps the store from `descriptors`. `post` must run its argument asynchronously under the
  // endpoint's lock. It is called on any thread until the client is destroyed.
  static absl::StatusOr<std::unique_ptr<StoreClient>> Attach(Endpoint& endpoint,
                                                             std::vector<Fd> descriptors,
                                                             Executor post);
  // Like Attach, for an existing `view`, such as the simulator's.
  static std::unique_ptr<StoreClient> CreateWithView(Endpoint& endpoint,
                                                     std::shared_ptr<ArenaView> view,
                                                     Executor post);
  // Pending callbacks never run.
  virtual ~StoreClient() = default;

  // Allocates an unsealed buffer of `size` bytes. It is freed once its bytes are released and no
  // object references it. `callback` may run before this returns.
  virtual RequestId Create(std::uint64_t size, const std::string& site,
                           Callback<detail::WritableBytes> callback) = 0;
  // Prefaults `buffer` and copies `from` into it, or zeroes it if `from` is null. Needs no lock.
  virtual void Fill(const detail::WritableBytes& buffer, const std::byte* from) const = 0;
  // Prefaults `buffer` for a caller that will write all of it. Needs no lock.
  virtual void Prepare(const detail::WritableBytes& buffer) const = 0;
  // Returns whether `bytes` is a blob of this store, which can be pinned without a copy. Needs no
  // lock.
  [[nodiscard]] virtual bool Contains(const detail::SharedBytes& bytes) const = 0;

  // Pins `blobs` as the object that `location` identifies, and sets its node, blobs and sizes.
  // `location` may be sent immediately: the pin takes effect even if this process then dies. The
  // raylet subscribes to the object's eviction, unless this process is the owner, which registers
  // that subscription itself.
  virtual void Pin(wire::ObjectLocation& location, Blobs blobs) = 0;

  // Appends the object's blobs to `blobs` and returns true if all are in this node's memory. Sends
  // no message.
  virtual bool TryRead(const wire::ObjectLocation& location, Blobs& blobs) = 0;
  // Restores or pulls the objects, and reads them atomically. `callback` receives the blobs of each
  // object in order. The caller keeps the objects in scope until then.
  virtual RequestId Read(std::span<const wire::ObjectLocation* const> locations,
                         ReadPurpose purpose, const std::string& site,
                         Callback<Blobs> callback) = 0;
  // Returns whether a task with `argument_bytes` of stored arguments must call Read even if TryRead
  // would succeed.
  [[nodiscard]] virtual bool NeedsAdmission(std::uint64_t argument_bytes) const = 0;
  // Cancels a Create or a Read, whose callback then never runs. The restore or pull for a kGet
  // continues in the background. For a completed Read of arguments, ends the task's admission.
  virtual void Finish(RequestId request) = 0;

  // These write to shared memory and send no message.
  virtual void SetActivity(ClientActivity activity) = 0;
  virtual void SetRunningCallCount(std::uint32_t count) = 0;  // only concurrent actors need it
  virtual void SetOwnedObjects(std::uint64_t count) = 0;
};

}  // namespace tenure
