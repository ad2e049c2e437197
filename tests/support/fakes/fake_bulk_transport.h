#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>

#include "common/util/logging.h"
#include "raylet/transfer/bulk_transport.h"

namespace tenure {

// Copies between fake arenas. The copy happens at delivery time, which exposes a store that reuses
// an extent too early at either end.
class FakeBulkTransport final : public BulkTransport {
 public:
  using Directory = std::map<NodeId, FakeBulkTransport*>;
  // Runs its second argument on the raylet of node `to`, after a simulated network delay.
  using Deliver = std::function<void(NodeId to, std::function<void()>)>;

  // Registers itself in `all`.
  FakeBulkTransport(NodeId self, std::byte* arena, Directory& all, Deliver deliver)
      : self_(self), arena_(arena), all_(all), deliver_(std::move(deliver)) {
    all[self] = this;
  }

  void StartReceiving(NodeId from, PullId pull, std::vector<Extent> into,
                      std::function<void()> done) override {
    expected_[{from, pull}] = {std::move(into), std::move(done)};
  }
  void StopReceiving(NodeId from, PullId pull) override { expected_.erase({from, pull}); }

  void Send(NodeId to, PullId pull, std::vector<Extent> extents, bool,
            std::function<void(const absl::Status&)>) override {
    sending_[{to, pull}] = std::move(extents);
    deliver_(to, [this, to, pull] { all_.at(to)->Receive(*this, pull); });
  }
  void StopSending(NodeId to, PullId pull) override { sending_.erase({to, pull}); }
  void RemovePeer(NodeId) override {}

 private:
  struct Expected {
    std::vector<Extent> into;
    std::function<void()> done;
  };

  void Receive(FakeBulkTransport& sender, PullId pull) {
    const auto sent = sender.sending_.find({self_, pull});
    if (sent == sender.sending_.end()) return;
    const auto expected = expected_.extract({sender.self_, pull});
    if (!expected) return;
    const std::vector<Extent>& into = expected.mapped().into;
    CHECK_EQ(into.size(), sent->second.size());
    for (std::size_t i = 0; i < into.size(); ++i) {
      CHECK_EQ(into[i].size, sent->second[i].size);
      std::memcpy(arena_ + into[i].offset, sender.arena_ + sent->second[i].offset, into[i].size);
    }
    expected.mapped().done();
  }

  NodeId self_;
  std::byte* arena_;
  Directory& all_;
  Deliver deliver_;
  std::map<std::pair<NodeId, PullId>, Expected> expected_;
  std::map<std::pair<NodeId, PullId>, std::vector<Extent>> sending_;
};

}  // namespace tenure
