#pragma once

#include <functional>
#include <vector>

#include "common/util/status_macros.h"
#include "object_store/backend/object_puller.h"

namespace tenure {

// Copies data between nodes' arenas: over TCP in production, and through a fake in the simulator.
// It reconnects automatically. Call it on the endpoint's thread; callbacks run there
// asynchronously.
class BulkTransport {
 public:
  using PullId = ObjectPuller::PullId;

  virtual ~BulkTransport() = default;

  // Writes the data that node `from` sends for `pull` to the extents `into`, and then calls `done`.
  virtual void StartReceiving(NodeId from, PullId pull, std::vector<Extent> into,
                              std::function<void()> done) = 0;
  // After this returns, the extents are not written and `done` is not called.
  virtual void StopReceiving(NodeId from, PullId pull) = 0;

  // `extents` must stay allocated until StopSending, since they are resent after a reconnection.
  // `failed` runs if node `to` stays unreachable for the dial timeout.
  virtual void Send(NodeId to, PullId pull, std::vector<Extent> extents, bool urgent,
                    std::function<void(const absl::Status&)> failed) = 0;
  // Does nothing if there is no such send.
  virtual void StopSending(NodeId to, PullId pull) = 0;

  // Releases the state of a dead node. All sends and receives for it must have been stopped.
  virtual void RemovePeer(NodeId node) = 0;
};

}  // namespace tenure
