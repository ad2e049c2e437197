#pragma once

// Production store managers, transfer managers and clients, with fake links, memory, disks and
// time.

#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "object_store/client/store_client.h"
#include "object_store/store_manager.h"
#include "raylet/transfer/object_transfer_manager.h"
#include "tests/object_store/pattern.h"
#include "tests/support/fakes/fake_bulk_transport.h"
#include "tests/support/fakes/fake_network.h"
#include "tests/support/fakes/fake_store_backends.h"

namespace tenure {

class FakeCluster {
 public:
  struct Node {
    Node(FakeCluster& cluster, NodeId node, const StoreOptions& options);

    NodeId id;
    sim::FakeNetwork::Host& host;
    Pubsub pubsub;
    FakeArena arena;
    FakeSpillBackend disk;
    StoreManager store;
    FakeBulkTransport transport;
    ObjectTransferManager transfer_manager;
    std::uint32_t last_process = 0;
  };

  // The current state of a Create, Read or PinObjectAs request.
  struct Call {
    RequestId id;
    bool done = false;
    std::optional<StoreError> error;
    StoreClient::Blobs blobs;
    wire::ObjectLocation location;

    [[nodiscard]] bool ok() const { return done && !error; }
    [[nodiscard]] bool Failed(wire::ErrorKind kind) const {
      return error && error->failure.kind() == kind;
    }
  };
  using Pending = std::shared_ptr<Call>;

  // A process that owns what it puts.
  class Process {
   public:
    Process(FakeCluster& cluster, Node& node);

    // The value is GetPattern(location.sequence()).
    Pending Put(std::uint64_t size, const std::string& site = "put.cc:1");
    wire::ObjectLocation PutAgain(StoreClient::Blobs blobs);
    Pending Read(const std::vector<wire::ObjectLocation>& objects,
                 StoreClient::ReadPurpose purpose = StoreClient::ReadPurpose::kGet);
    // Pins one of its own objects on another node too.
    Pending PinOnNode(const wire::ObjectLocation& object, NodeId node);
    void Evict(const wire::ObjectLocation& object);

    [[nodiscard]] ProcessId id() const { return host_.id(); }
    Endpoint& endpoint() { return host_.endpoint(); }
    Pubsub& pubsub() { return pubsub_; }
    StoreClient& client() { return *client_; }

   private:
    wire::ObjectLocation Pin(std::uint64_t sequence, StoreClient::Blobs blobs,
                             const std::string& site);

    FakeCluster& cluster_;
    sim::FakeNetwork::Host& host_;
    Pubsub pubsub_;
    std::unique_ptr<StoreClient> client_;
    std::set<std::uint64_t> in_scope_;
    std::vector<Pending> pin_calls_;
    std::vector<HandlerRegistration> handlers_;
  };

  explicit FakeCluster(std::uint64_t seed = 1, const sim::NetworkConditions& conditions = {})
      : random(seed), network(random, conditions) {}

  Node& AddNode(const StoreOptions& options);
  Process& AddProcess(Node& node) { return processes_.emplace_back(*this, node); }
  void RunFor(Duration time);
  // Runs until the call ends, for a minute at most.
  Pending Await(Pending call);

  sim::Random random;
  sim::FakeNetwork network;
  std::function<Duration()> disk_time = [] { return std::chrono::milliseconds(2); };
  std::function<Duration()> transfer_time = [] { return std::chrono::milliseconds(2); };

 private:
  FakeBulkTransport::Directory transport_;
  std::deque<Node> nodes_;
  std::deque<Process> processes_;
  std::uint64_t last_sequence_ = 0;
};

}  // namespace tenure
