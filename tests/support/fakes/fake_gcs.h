#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "gcs/gcs.h"
#include "raylet/gcs_client/gcs_connection.h"
#include "tests/support/fakes/fake_network.h"

namespace tenure::sim {

// The real Gcs on a FakeNetwork's time, with its state in memory, and connections that can fail.
class FakeGcs final : Gcs::SessionSender, GcsStorage {
 public:
  explicit FakeGcs(FakeNetwork& network, const FailureDetectorOptions& options = {});

  // Allocates a node ID, starting at 1. The connection must be opened on the network's host for
  // that node's raylet, and must live as long as the network runs.
  std::unique_ptr<GcsConnection> AddNode();

  // Messages in flight to or from the GCS are lost.
  void Kill();
  void Restart();
  void Pause() { network_.Pause(host_.id()); }
  void Resume() { network_.Resume(host_.id()); }
  // Closes the node's session, and prevents reconnection until Heal.
  void Partition(NodeId node);
  void Heal(NodeId node) { partitioned_.erase(node); }

  [[nodiscard]] GcsState GetSavedState() const;
  // The number of messages in both directions, in total and for one node.
  [[nodiscard]] std::uint64_t traffic() const { return traffic_; }
  [[nodiscard]] std::uint64_t GetNodeTraffic(NodeId node) const;

 private:
  class Connection;

  void Send(SessionId to, std::shared_ptr<const wire::GcsServerMessage> message) override;
  void Close(SessionId session) override;

  void SaveLastNode(NodeId node) override { last_node_ = node; }
  void SaveNode(const wire::NodeInfo& node) override { nodes_[{node.id()}] = node; }
  void EraseNode(NodeId node) override { nodes_.erase(node); }
  void SaveJob(const wire::JobInfo& job) override { jobs_[{job.id()}] = job; }
  void EraseJob(JobId job) override { jobs_.erase(job); }
  void SaveName(const Name& name, const wire::Binding& bound) override { names_[name] = bound; }
  void EraseName(const Name& name) override { names_.erase(name); }

  FakeNetwork& network_;
  FakeNetwork::Host& host_;
  FailureDetectorOptions options_;
  std::optional<Gcs> gcs_;
  std::map<NodeId, Connection*> connections_;
  std::map<SessionId, Connection*> sessions_;
  SessionId last_session_;
  std::set<NodeId> partitioned_;
  std::uint64_t traffic_ = 0;

  NodeId last_node_;
  std::map<NodeId, wire::NodeInfo> nodes_;
  std::map<JobId, wire::JobInfo> jobs_;
  std::map<Name, wire::Binding> names_;
};

}  // namespace tenure::sim
