#pragma once

// The GCS and the raylets' clients of it, on simulated time.

#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "raylet/gcs_client/gcs_client.h"
#include "tests/support/fakes/fake_gcs.h"

namespace tenure::sim::gcs_test {

struct TestNode {
  NodeId id;
  std::unique_ptr<GcsConnection> connection;
  std::unique_ptr<GcsClient> client;
  std::string removal_reason;
  std::vector<std::pair<NodeId, wire::NodeState>> events;

  [[nodiscard]] bool ConsidersDead(const TestNode& other) const {
    return client->membership().IsDead(other.id);
  }
};

// A process that sends name requests to its raylet.
class NameRequester {
 public:
  NameRequester(FakeNetwork& network, ProcessId id)
      : network_(network), host_(network.AddHost(id)) {
    reply_handler_ = host_.endpoint().On<wire::NameReply>(
        [this](ProcessId, wire::NameReply& reply) { replies.push_back(reply); });
  }

  [[nodiscard]] ProcessId id() const { return host_.id(); }
  void Crash() { network_.Kill(id(), FakeNetwork::Loss::kNone, "was killed"); }

  void SendLookup(const std::string& name) { Send(name, {}); }
  void Bind(const std::string& name, ProcessId owner) {
    wire::NameRequest request;
    request.set_write(true);
    request.mutable_desired()->set_owner(owner.value);
    Send(name, request);
  }
  void Unbind(const std::string& name) {
    wire::NameRequest request;
    request.set_write(true);
    request.mutable_expected()->set_owner(id().value);
    Send(name, request);
  }
  // Runs the network until the reply arrives.
  ProcessId LookUpOwner(const std::string& name) {
    SendLookup(name);
    network_.RunFor(std::chrono::milliseconds(10));
    EXPECT_EQ(replies.size(), request_count_);
    EXPECT_FALSE(replies.back().has_error());
    return {replies.back().binding().owner()};
  }

  std::vector<wire::NameReply> replies;

 private:
  void Send(const std::string& name, wire::NameRequest request) {
    request.set_name(name);
    request.set_request(++request_count_);
    host_.endpoint().Send(GetRayletId(GetNodeId(id())), request);
  }

  FakeNetwork& network_;
  FakeNetwork::Host& host_;
  std::uint64_t request_count_ = 0;
  HandlerRegistration reply_handler_;
};

struct TestCluster {
  TestNode& Start(std::unique_ptr<GcsConnection> connection) {
    TestNode& node = nodes.emplace_back();
    node.id = connection->node();
    node.connection = std::move(connection);
    FakeNetwork::Host& host = network.AddHost(GetRayletId(node.id));
    node.client = GcsClient::Create(host.endpoint(), *node.connection);
    node.client->membership().OnNode([&node](const wire::NodeInfo& info) {
      node.events.emplace_back(NodeId{info.id()}, info.state());
    });
    network.Post(host, {}, [this, &node] {
      wire::NodeInfo info;
      info.set_head(&node == &nodes.front());
      node.client->Join(
          info, [] {},
          [&node](const std::string& error_message) { node.removal_reason = error_message; });
    });
    return node;
  }

  TestNode& Join() {
    TestNode& node = Start(gcs.AddNode());
    RunFor(std::chrono::milliseconds(10));
    return node;
  }

  template <class Call>
  void RunOnNode(TestNode& node, Call call) {
    network.Post(network.GetHost(GetRayletId(node.id)), {}, [&node, call] { call(*node.client); });
  }
  void RunFor(Duration time) { network.RunFor(time); }
  void Kill(const TestNode& node) {
    network.Kill(GetRayletId(node.id), FakeNetwork::Loss::kNone, "was killed");
  }

  Random random{1};
  FakeNetwork network{random, {}};
  FakeGcs gcs{network};
  std::deque<TestNode> nodes;
};

struct ThreeNodes : ::testing::Test, TestCluster {
  TestNode& head = Join();
  TestNode& b = Join();
  TestNode& c = Join();
  NameRequester on_head{network, MakeProcessId(head.id, 1)};
  NameRequester on_b{network, MakeProcessId(b.id, 1)};
  NameRequester on_c{network, MakeProcessId(c.id, 1)};
};

}  // namespace tenure::sim::gcs_test
