#pragma once

#include <functional>
#include <memory>

#include "common/rpc/endpoint.h"
#include "common/util/executor.h"
#include "common/util/status_macros.h"

namespace tenure {

class PeerServer;
class Membership;
class Store;

// Connects a node's store to the other nodes' stores. Use it only on the endpoint's thread, and
// destroy it after the event loop stops and before the store.
//
// The class is abstract only to keep its members out of this header.
class TransferService {
 public:
  // `post` is as for Store::Open.
  static std::unique_ptr<TransferService> Start(Endpoint& endpoint, PeerServer& peer_server,
                                                const Membership& membership, Store& store,
                                                Executor post);
  virtual ~TransferService() = default;

  // Migrates every primary copy to nodes that are alive and not draining. Calls `done` when none is
  // left, or with the reason why some remain.
  virtual void Drain(std::function<void(absl::Status)> done) = 0;
  // Returns the progress of Drain, as complete sentences.
  [[nodiscard]] virtual std::string DescribeDrain() const = 0;
};

}  // namespace tenure
