#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/rpc/endpoint.h"
#include "common/rpc/pubsub.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"

namespace tenure {

class SharedArena;
class StoreManager;

struct StoreOptions {
  std::uint64_t capacity = 0;
  std::string spill_directory;        // an existing directory, exclusive to this store
  std::uint64_t max_spill_bytes = 0;  // zero: limited only by the disk
};

struct StoreTotals {
  std::uint64_t owned_objects = 0;  // the sum of the live clients' SetOwnedObjects
  std::uint64_t store_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  std::uint64_t total_spilled_bytes = 0;
};

// A node's object store, hosted by its raylet. It handles the messages of proto/store.proto and the
// eviction channel, and removes a client when its link goes down. Use it only on the endpoint's
// thread.
//
// The class is abstract only to keep its members out of this header. Tests use StoreManager.
class Store {
 public:
  // `post` is called on the store's I/O threads, and must run its argument on the endpoint's
  // thread.
  static absl::StatusOr<std::unique_ptr<Store>> Open(Endpoint& endpoint, Pubsub& pubsub,
                                                     const StoreOptions& options, Executor post);
  virtual ~Store() = default;

  // Registers `process`, and returns the descriptors for its StoreClient::Attach. The store owns
  // them, and they are valid until the next call.
  virtual absl::StatusOr<std::vector<int>> AddClient(ProcessId process, int pid) = 0;
  // For a client that was added before its process existed.
  virtual void SetClientPid(ProcessId process, int pid) = 0;
  virtual StoreTotals GetTotals() = 0;

  // For transfers between nodes, and the memory tools.
  virtual StoreManager& manager() = 0;
  virtual SharedArena& arena() = 0;
};

}  // namespace tenure
