#include "gcs/gcs.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "common/types/node_death.h"
#include "common/types/protocol_version.h"
#include "common/util/logging.h"

namespace tenure {
namespace {

wire::NodeDeath MakeNodeDeath(wire::NodeDeath::Reason reason) {
  wire::NodeDeath death;
  death.set_reason(reason);
  return death;
}

std::string DescribeDeadNode(const wire::NodeInfo& node) {
  return absl::StrCat("node ", NodeId{node.id()}.Hex(), " is dead: it ",
                      FormatNodeDeathCause(node));
}

}  // namespace

Gcs::Gcs(const GcsState& state, const FailureDetectorOptions& options, TimerQueue& timers,
         GcsStorage& storage, SessionSender& sender)
    : storage_(storage),
      sender_(sender),
      cluster_(state.cluster),
      heartbeat_millis_(
          std::chrono::ceil<std::chrono::milliseconds>(options.GetHeartbeatPeriod()).count()),
      last_node_(state.last_node),
      names_(storage, state.names),
      failure_detector_(
          timers, options,
          [this](NodeId node, const wire::NodeDeath& death) { MarkNodeDead(node, death); }),
      publisher_(timers,
                 [this](wire::NodeChanges changes) { return Broadcast(std::move(changes)); }) {
  for (const wire::NodeInfo& info : state.nodes) {
    if (info.state() == wire::NODE_DEAD) {
      dead_.push_back(info);
      continue;
    }
    const NodeId id{info.id()};
    nodes_[id].info = info;
    failure_detector_.AddNode(id);
    if (info.head()) failure_detector_.SetHead(id);
  }
  for (const wire::JobInfo& job : state.jobs) {
    const auto node_it = nodes_.find(GetDriverNodeId({job.id()}));
    if (node_it != nodes_.end()) node_it->second.jobs.emplace(JobId{job.id()}, job);
  }
}

absl::StatusOr<wire::AllocateNodeIdReply> Gcs::AllocateNodeId(
    const wire::AllocateNodeIdRequest& request) {
  TENURE_RETURN_IF_ERROR(
      CheckProtocolVersion(request.protocol_version(), "the new node", "the GCS"));
  if (nodes_.size() >= kMaxNodes) {
    return absl::FailedPreconditionError(
        absl::StrCat("the cluster already has ", kMaxNodes, " nodes, which is its limit"));
  }
  ++last_node_.value;
  storage_.SaveLastNode(last_node_);
  Node& node = nodes_[last_node_];
  node.info.set_id(last_node_.value);
  SaveAndPublishNode(node.info);
  failure_detector_.AddNode(last_node_);

  wire::AllocateNodeIdReply reply;
  reply.set_node(last_node_.value);
  reply.set_cluster(cluster_);
  reply.set_heartbeat_millis(heartbeat_millis_);
  return reply;
}

void Gcs::OnMessage(SessionId session, const wire::GcsClientMessage& message) {
  const auto registered = sessions_.find(session);
  if (registered != sessions_.end()) {
    failure_detector_.RecordHeartbeat(registered->second);
    if (!HandleMessage(nodes_.at(registered->second), message)) Close(session);
  } else if (message.has_register_node()) {
    RegisterNode(session, message.register_node());
  } else {
    Close(session);
  }
}

void Gcs::OnClosed(SessionId session) { sessions_.erase(session); }

void Gcs::RegisterNode(SessionId session, const wire::RegisterNodeRequest& request) {
  if (const std::string reason = ValidateRegistration(request); !reason.empty()) {
    RejectSession(session, reason);
    return;
  }
  const NodeId id{request.node().id()};
  Node& node = nodes_.at(id);
  // `request` may arrive late, on a connection that the node has abandoned. The node then sees its
  // newer session closed, and registers again.
  if (sessions_.contains(node.session)) Close(node.session);
  node.session = session;
  sessions_.emplace(session, id);
  failure_detector_.RecordHeartbeat(id);

  const auto state =
      request.node().state() == wire::NODE_DRAINING ? wire::NODE_DRAINING : wire::NODE_ALIVE;
  if (state > node.info.state()) {
    node.info = request.node();
    node.info.set_state(state);
    SaveAndPublishNode(node.info);
    if (node.info.head()) SetHeadNode(id);
    LOG(INFO) << "Node " << id.Hex() << " joined";
  }

  std::set<JobId> running;
  for (const wire::JobInfo& job : request.jobs()) {
    running.insert(JobId{job.id()});
    AddJob(node, job);
  }
  std::erase_if(node.jobs, [&](const auto& job) {
    const bool ended = !running.contains(job.first);
    if (ended) storage_.EraseJob(job.first);
    return ended;
  });
  Send(node, MakeSnapshot(id));
}

void Gcs::SetHeadNode(NodeId head) {
  failure_detector_.SetHead(head);
  // After a reboot of its machine, the old head would otherwise remain head until its timeout.
  const auto old = std::ranges::find_if(nodes_, [this](const auto& entry) {
    return entry.second.info.head() && !sessions_.contains(entry.second.session);
  });
  if (old != nodes_.end()) MarkNodeDead(old->first, MakeNodeDeath(wire::NodeDeath::HEAD_REPLACED));
}

std::string Gcs::ValidateRegistration(const wire::RegisterNodeRequest& request) const {
  const NodeId id{request.node().id()};
  const std::string name = "node " + id.Hex();
  const absl::Status version =
      CheckProtocolVersion(request.protocol_version(), name.c_str(), "the GCS");
  if (!version.ok()) return std::string(version.message());
  if (request.cluster() != cluster_)
    return name + " belongs to a cluster that a new one has replaced";
  if (nodes_.contains(id)) return "";
  const auto dead = std::ranges::find(dead_, id.value, &wire::NodeInfo::id);
  return dead != dead_.end() ? DescribeDeadNode(*dead) : name + " was declared dead";
}

wire::GcsServerMessage Gcs::MakeSnapshot(NodeId node) const {
  wire::GcsServerMessage message;
  wire::Snapshot& snapshot = *message.mutable_snapshot();
  wire::NodeChanges& all = *snapshot.mutable_all();
  for (const wire::NodeInfo& dead : dead_) *all.add_nodes() = dead;
  for (const auto& [id, other] : nodes_) {
    *all.add_nodes() = other.info;
    if (other.free.node() != 0) *all.add_free() = other.free;
  }
  snapshot.set_last_node(last_node_.value);
  for (const ProcessId owner : names_.ListOwnersOnNode(node)) snapshot.add_owners(owner.value);
  snapshot.set_heartbeat_millis(heartbeat_millis_);
  return message;
}

bool Gcs::HandleMessage(Node& node, const wire::GcsClientMessage& message) {
  const NodeId id{node.info.id()};
  switch (message.kind_case()) {
    case wire::GcsClientMessage::kHeartbeat: {
      wire::GcsServerMessage reply;
      reply.mutable_heartbeat();
      Send(node, std::move(reply));
      return true;
    }
    case wire::GcsClientMessage::kFree:
      node.free = message.free();
      node.free.set_node(id.value);
      publisher_.Add(node.free);
      return true;
    case wire::GcsClientMessage::kJobStarted:
      AddJob(node, message.job_started());
      return true;
    case wire::GcsClientMessage::kJobEnded:
      if (node.jobs.erase({message.job_ended()}) != 0) storage_.EraseJob({message.job_ended()});
      return true;
    case wire::GcsClientMessage::kName:
      HandleNameRequest(node, message.name());
      return true;
    case wire::GcsClientMessage::kOwnerDied:
      names_.RemoveNamesOfOwner({message.owner_died()});
      return true;
    case wire::GcsClientMessage::kUnreachable:
      failure_detector_.ReportUnreachable(id, {message.unreachable()});
      return true;
    case wire::GcsClientMessage::kSetState:
      if (message.set_state() == wire::NODE_DEAD) {
        const bool is_draining = node.info.state() == wire::NODE_DRAINING;
        MarkNodeDead(
            id, MakeNodeDeath(is_draining ? wire::NodeDeath::DRAINED : wire::NodeDeath::STOPPED));
      } else if (node.info.state() == wire::NODE_ALIVE) {
        node.info.set_state(wire::NODE_DRAINING);
        SaveAndPublishNode(node.info);
      }
      return true;
    case wire::GcsClientMessage::kListJobs:
      ListJobs(node);
      return true;
    case wire::GcsClientMessage::kRegisterNode:
    case wire::GcsClientMessage::KIND_NOT_SET:
      break;
  }
  return false;
}

void Gcs::HandleNameRequest(const Node& requester, const wire::NameRequest& request) {
  const ProcessId owner{request.desired().owner()};
  const bool owned_none = names_.CountOwnedBy(owner) == 0;
  wire::GcsServerMessage reply;
  *reply.mutable_name() = names_.HandleRequest(request);
  if (owned_none && names_.CountOwnedBy(owner) != 0) {
    // The owner's raylet watches the owner, because the requester's raylet might die first.
    if (const auto node_it = nodes_.find(GetNodeId(owner)); node_it != nodes_.end()) {
      wire::GcsServerMessage watch;
      watch.set_watch_owner(owner.value);
      Send(node_it->second, std::move(watch));
    } else {
      names_.RemoveNamesOfOwner(owner);
    }
  }
  Send(requester, std::move(reply));
}

void Gcs::ListJobs(const Node& requester) {
  wire::GcsServerMessage reply;
  wire::JobList& list = *reply.mutable_jobs();
  for (const auto& [id, node] : nodes_) {
    for (const auto& [job_id, job] : node.jobs) *list.add_jobs() = job;
  }
  Send(requester, std::move(reply));
}

void Gcs::AddJob(Node& node, const wire::JobInfo& job) {
  const JobId id{job.id()};
  if (GetDriverNodeId(id).value == node.info.id() && node.jobs.emplace(id, job).second) {
    storage_.SaveJob(job);
  }
}

void Gcs::SaveAndPublishNode(const wire::NodeInfo& info) {
  storage_.SaveNode(info);
  publisher_.Add(info);
}

void Gcs::MarkNodeDead(NodeId id, const wire::NodeDeath& death) {
  Node node = std::move(nodes_.extract(id).mapped());
  node.info.set_state(wire::NODE_DEAD);
  *node.info.mutable_death() = death;
  const std::string description = DescribeDeadNode(node.info);
  LOG(INFO) << description;
  failure_detector_.RemoveNode(id);
  if (sessions_.contains(node.session)) RejectSession(node.session, description);
  for (const auto& [job, info] : node.jobs) storage_.EraseJob(job);
  for (const ProcessId owner : names_.ListOwnersOnNode(id)) names_.RemoveNamesOfOwner(owner);

  SaveAndPublishNode(node.info);
  dead_.push_back(std::move(node.info));
  if (dead_.size() > kMaxDeadNodeRecords) {
    storage_.EraseNode({dead_.front().id()});
    dead_.pop_front();
  }
}

void Gcs::RejectSession(SessionId session, const std::string& reason) {
  auto message = std::make_shared<wire::GcsServerMessage>();
  message->set_removal_reason(reason);
  sender_.Send(session, std::move(message));
  Close(session);
}

void Gcs::Close(SessionId session) {
  sessions_.erase(session);
  sender_.Close(session);
}

// Drops `message` if the node has no session: its next Snapshot has the full state.
void Gcs::Send(const Node& to, wire::GcsServerMessage message) {
  if (!sessions_.contains(to.session)) return;
  sender_.Send(to.session, std::make_shared<wire::GcsServerMessage>(std::move(message)));
}

std::size_t Gcs::Broadcast(wire::NodeChanges changes) {
  const auto message = std::make_shared<wire::GcsServerMessage>();
  *message->mutable_changes() = std::move(changes);
  for (const auto& [session, node] : sessions_) sender_.Send(session, message);
  return sessions_.size();
}

}  // namespace tenure
