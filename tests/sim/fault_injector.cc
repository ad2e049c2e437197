#include "tests/sim/fault_injector.h"

namespace tenure::sim {
namespace {

using std::chrono::milliseconds;
using Event = InvariantChecker::Event;
using Loss = FakeNetwork::Loss;

constexpr Duration kMaxLinkDelay = milliseconds(300);

bool ForwardsThirdPartyRef(ProcessId from, ProcessId to, MessageType type,
                           const std::string& bytes) {
  if (const auto reply = ParseMessageAs<wire::PushTaskReply>(type, bytes))
    return reply->ack_id() != 0;
  const auto task = ParseMessageAs<wire::PushTaskRequest>(type, bytes);
  return task && std::ranges::any_of(task->refs().owners(), [&](std::uint64_t owner) {
           return owner != from.value && owner != to.value;
         });
}

// Returns a node, other than the owner's, that stores a value in the message; or zero.
NodeId FindRemoteStorageNode(MessageType type, const std::string& bytes) {
  const auto holder = [](const auto& values) {
    for (const wire::Value& value : values) {
      const wire::ObjectLocation& stored = value.location();
      if (NodeId{stored.node()} != GetNodeId({stored.owner()})) return NodeId{stored.node()};
    }
    return NodeId{};
  };
  if (const auto reply = ParseMessageAs<wire::PushTaskReply>(type, bytes))
    return holder(reply->results());
  const auto task = ParseMessageAs<wire::PushTaskRequest>(type, bytes);
  return task ? holder(task->dependencies()) : NodeId{};
}

// Whether the message is a stored item that is not the first of its stream.
bool IsLaterStoredItem(MessageType type, const std::string& bytes) {
  const auto item = ParseMessageAs<wire::StreamItem>(type, bytes);
  return item && item->index() != 0 && item->has_values() &&
         item->values().results(0).has_location();
}

}  // namespace

FaultInjector::FaultInjector(SimulatedCluster& cluster)
    : cluster_(cluster), random_(cluster.random), network_(cluster.network) {
  std::vector<Fault> fault_types{
      &FaultInjector::KillProcess,       &FaultInjector::KillProcess,
      &FaultInjector::KillWhilePeerLags, &FaultInjector::KillWhilePeerLags,
      &FaultInjector::PauseProcess,      &FaultInjector::DelayLink};
  const auto add_fault_types = [&fault_types](std::initializer_list<Fault> faults) {
    std::ranges::copy(faults, std::back_inserter(fault_types));
  };
  if (cluster.settings.store_is_tight) {
    add_fault_types({&FaultInjector::InjectDiskFault, &FaultInjector::InjectDiskFault});
  }
  if (!cluster.settings.is_private) {
    add_fault_types({&FaultInjector::KillNode, &FaultInjector::KillNode,
                     &FaultInjector::IsolateNode, &FaultInjector::PartitionPair,
                     &FaultInjector::RestartGcs, &FaultInjector::MoveObjects,
                     &FaultInjector::DrainNode});
  }
  forwarders_to_kill_ = random_.OneOf({0, 1, 3, 6});
  storage_nodes_to_kill_ = random_.OneOf({0, 0, 1, 2});
  producer_nodes_to_kill_ = random_.OneOf({0, 1, 1, 2});
  const std::uint32_t span = random_.OneOf({60, 150, 400});
  const Fault preferred_fault = random_.PickFrom(fault_types);
  for (int count = random_.OneOf({0, 0, 1, 2, 3, 5}); count > 0; --count) {
    planned_.emplace(10 + random_.Below(span),
                     random_.OneIn(3) ? preferred_fault : random_.PickFrom(fault_types));
  }
  drain_is_pending_ = cluster.settings.has_drain;
}

void FaultInjector::Stop() {
  planned_.clear();
  drain_is_pending_ = false;
  forwarders_to_kill_ = 0;
  storage_nodes_to_kill_ = 0;
  producer_nodes_to_kill_ = 0;
}

void FaultInjector::OnDelivered(ProcessId from, ProcessId to, MessageType type,
                                const std::string& bytes) {
  if (forwarders_to_kill_ != 0 && random_.OneIn(2) &&
      ForwardsThirdPartyRef(from, to, type, bytes)) {
    --forwarders_to_kill_;
    HealAfter({}, [=, this] { KillForwarder(from, to); });
  }
  const bool triggered = storage_nodes_to_kill_ != 0 && random_.OneIn(3);
  if (const NodeId holder = triggered ? FindRemoteStorageNode(type, bytes) : NodeId{};
      holder != NodeId{}) {
    --storage_nodes_to_kill_;
    HealAfter(random_.Skewed(milliseconds(5)), [=, this] { KillNode(GetRayletId(holder), {}); });
  }
  if (producer_nodes_to_kill_ != 0 && GetNodeId(from) != GetNodeId(to) &&
      IsLaterStoredItem(type, bytes) && random_.OneIn(2)) {
    --producer_nodes_to_kill_;
    HealAfter(random_.Skewed(milliseconds(20)), [=, this] { KillNode(from, {}); });
  }
  if (drain_is_pending_ && GetNodeId(to) != cluster_.nodes.front().id() &&
      type == GetMessageType<wire::PushTaskRequest>() && random_.OneIn(2)) {
    drain_is_pending_ = false;
    HealAfter({}, [=, this] { DrainNode(to, from); });
  }
  if (planned_.empty() || planned_.begin()->first > network_.delivered()) return;
  if (random_.OneIn(2)) std::swap(from, to);
  const Fault fault = planned_.extract(planned_.begin()).mapped();
  HealAfter(random_.UpTo(cluster_.settings.network_conditions.latency),
            [=, this] { (this->*fault)(from, to); });
}

void FaultInjector::HealAfter(Duration time, std::function<void()> heal) {
  ++unhealed_;
  network_.After(time, [this, heal = std::move(heal)] {
    heal();
    --unhealed_;
  });
}

Duration FaultInjector::DrawOutage() {
  return random_.OneIn(2) ? random_.Skewed(kMaxLinkDelay)
                          : kDeathTimeout + random_.UpTo(kDeathTimeout);
}

void FaultInjector::TraceFault(ProcessId where, const char* what) {
  if (std::ostream* out = network_.Trace(where)) *out << "FAULT: " << what << '\n';
}

void FaultInjector::KillProcess(ProcessId first, ProcessId second) {
  const ProcessId target = IsRaylet(first) ? second : first;
  if (IsRaylet(target)) return;
  // Drivers are rarely killed, since the workload ends with them.
  const bool is_driver = cluster_.workload.IsDriver(target);
  if (is_driver && !random_.OneIn(4)) {
    if (!IsRaylet(second) && !cluster_.workload.IsDriver(second)) KillProcess(second, second);
    return;
  }
  cluster_.KillProcess(target, random_.OneIn(3) ? Loss::kRandomSuffix : Loss::kNone, "was killed");
}

// One peer receives the killed process's last messages after the others have learned of its death.
void FaultInjector::KillWhilePeerLags(ProcessId first, ProcessId second) {
  if (IsRaylet(first) || cluster_.workload.IsDriver(first)) std::swap(first, second);
  if (IsRaylet(second)) second = random_.PickFrom(cluster_.processes).id();
  const Duration until_death = random_.Skewed(milliseconds(5));
  network_.BlockLink(first, second);
  HealAfter(until_death, [=, this] { KillProcess(first, first); });
  HealAfter(until_death + random_.UpTo(milliseconds(10)),
            [=, this] { network_.UnblockLink(first, second); });
}

// The owners learn of the sender's death before the receiver's registrations arrive.
void FaultInjector::KillForwarder(ProcessId sender, ProcessId receiver) {
  for (const Process& peer : cluster_.processes) {
    network_.BlockLink(receiver, peer.id());
    HealAfter(random_.UpTo(milliseconds(20)),
              [this, receiver, id = peer.id()] { network_.UnblockLink(receiver, id); });
  }
  KillProcess(sender, sender);
}

void FaultInjector::PauseProcess(ProcessId first, ProcessId /*second*/) {
  TraceFault(first, "paused");
  network_.Pause(first);
  HealAfter(DrawOutage(), [=, this] { network_.Resume(first); });
}

void FaultInjector::DelayLink(ProcessId first, ProcessId second) {
  TraceFault(first, "one link is slow");
  network_.BlockLink(first, second);
  HealAfter(random_.Skewed(kMaxLinkDelay), [=, this] { network_.UnblockLink(first, second); });
}

void FaultInjector::KillNode(ProcessId first, ProcessId /*second*/) {
  Node* node = cluster_.FindNode(GetNodeId(first));
  if (node == &cluster_.nodes.front() && !random_.OneIn(4))
    node = &random_.PickFrom(cluster_.nodes);
  if (!node->host().alive()) return;
  node->Crash("was lost with its node");
  if (random_.OneIn(4)) return;
  HealAfter(random_.Skewed(kDeathTimeout), [this, node] { cluster_.StartNode(node->zone()); });
}

void FaultInjector::IsolateNode(ProcessId first, ProcessId /*second*/) {
  TraceFault(first, "its node is partitioned from all others");
  const NodeId node = GetNodeId(first);
  network_.Partition(node, {});
  cluster_.gcs.Partition(node);
  HealAfter(DrawOutage(), [this, node] {
    network_.Heal(node, {});
    cluster_.gcs.Heal(node);
  });
}

void FaultInjector::PartitionPair(ProcessId first, ProcessId second) {
  Node& one = *cluster_.FindNode(GetNodeId(first));
  const NodeId other = GetNodeId(first) != GetNodeId(second)
                           ? GetNodeId(second)
                           : random_.PickFrom(cluster_.nodes).id();
  if (other == one.id()) return;
  TraceFault(first, "its node is partitioned from one other");
  network_.Partition(one.id(), other);
  const Duration outage = DrawOutage();
  if (outage >= kDeathTimeout) {
    network_.Post(one.host(), kDeathTimeout / 2,
                  [&one, other] { one.gcs().ReportUnreachable(other); });
  }
  HealAfter(outage, [this, &one, other] { network_.Heal(one.id(), other); });
}

void FaultInjector::RestartGcs(ProcessId first, ProcessId /*second*/) {
  if (!cluster_.gcs_is_running) return;
  cluster_.gcs_is_running = false;
  TraceFault(first, "the GCS crashes");
  cluster_.gcs.Kill();
  cluster_.invariant_checker.RecordCoverage(CoveragePoint::kGcsRestarted);
  HealAfter(DrawOutage(), [this] {
    cluster_.gcs.Restart();
    cluster_.gcs_is_running = true;
  });
}

void FaultInjector::InjectDiskFault(ProcessId first, ProcessId /*second*/) {
  TraceFault(first, "its disk is failing");
  FakeSpillBackend& disk = cluster_.FindNode(GetNodeId(first))->disk();
  cluster_.invariant_checker.RecordEvent(Event::kDiskFault);
  if (random_.OneIn(3)) {
    disk.bytes_until_error = random_.Below(cluster_.settings.store_bytes);
  } else if (random_.OneIn(2)) {
    disk.capacity_bytes = disk.used() + random_.Below(cluster_.settings.store_bytes);
    HealAfter(DrawOutage(), [&disk] { disk.capacity_bytes = UINT64_MAX; });
  } else {
    disk.read_fails = [this, left = 2]() mutable {
      if (left == 0 || random_.OneIn(2)) return false;
      --left;
      cluster_.invariant_checker.RecordEvent(Event::kCopyLost);
      cluster_.invariant_checker.RecordCoverage(CoveragePoint::kSpillDamaged);
      return true;
    };
  }
}

void FaultInjector::DrainNode(ProcessId first, ProcessId /*second*/) {
  const NodeId head = cluster_.nodes.front().id();
  Node& node =
      GetNodeId(first) != head ? *cluster_.FindNode(GetNodeId(first)) : cluster_.nodes.back();
  if (node.id() == head || !node.joined() || node.is_draining()) return;
  TraceFault(GetRayletId(node.id()), "its node is drained");
  cluster_.invariant_checker.RecordEvent(Event::kDrain);
  if (!random_.OneIn(4)) cluster_.StartNode(node.zone());
  node.RequestDrain(/*force=*/random_.OneIn(3));
  // An unforced drain waits for as long as a driver or a borrower remains.
  HealAfter(random_.Skewed(kDeathTimeout), [this, &node] {
    if (node.is_draining()) node.RequestDrain(/*force=*/true);
    WaitForDrain(node);
  });
}

void FaultInjector::WaitForDrain(Node& node) {
  if (!node.host().alive() || !node.is_draining()) return;
  HealAfter(kMaxLinkDelay, [this, &node] { WaitForDrain(node); });
}

// Requests the migration of every primary copy, as a drain does, but at any time and to any node.
void FaultInjector::MoveObjects(ProcessId first, ProcessId /*second*/) {
  Node& node = *cluster_.FindNode(GetNodeId(first));
  const NodeId to = random_.PickFrom(cluster_.nodes).id();
  if (to == node.id()) return;
  network_.Post(node.host(), {}, [&node, to] {
    for (const auto& [key, object] : node.store().objects().objects()) {
      if (object.replica_kind() != ReplicaKind::kPrimary) continue;
      wire::RelocateObjectRequest request;
      request.set_sequence(key.sequence);
      request.set_attempt(key.attempt.value);
      request.set_node(node.id().value);
      request.set_drain_to(to.value);
      node.host().endpoint().Send(key.owner, request);
    }
  });
}

}  // namespace tenure::sim
