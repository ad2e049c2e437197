#pragma once

#include <functional>
#include <map>

#include "tests/sim/simulated_cluster.h"

namespace tenure::sim {

// Injects the faults of a run, independently of the workload. Each fault is triggered by a count of
// delivered messages, and most affect one end of that message, where a race is most likely.
class FaultInjector {
 public:
  explicit FaultInjector(SimulatedCluster& cluster);

  void OnDelivered(ProcessId from, ProcessId to, MessageType type, const std::string& bytes);
  // Starts no more faults. Those in progress still end as scheduled.
  void Stop();
  [[nodiscard]] bool healed() const { return unhealed_ == 0; }

 private:
  using Fault = void (FaultInjector::*)(ProcessId first, ProcessId second);

  void KillProcess(ProcessId first, ProcessId second);
  void KillWhilePeerLags(ProcessId first, ProcessId second);
  void KillForwarder(ProcessId sender, ProcessId receiver);
  void PauseProcess(ProcessId first, ProcessId second);
  void DelayLink(ProcessId first, ProcessId second);
  void KillNode(ProcessId first, ProcessId second);
  void IsolateNode(ProcessId first, ProcessId second);
  void PartitionPair(ProcessId first, ProcessId second);
  void RestartGcs(ProcessId first, ProcessId second);
  void InjectDiskFault(ProcessId first, ProcessId second);
  void MoveObjects(ProcessId first, ProcessId second);
  void DrainNode(ProcessId first, ProcessId second);
  // The fault counts as unhealed until the drain has failed or the node has stopped.
  void WaitForDrain(Node& node);

  void HealAfter(Duration time, std::function<void()> heal);
  // Either well below the GCS's death timeout, or well above it.
  Duration DrawOutage();
  void TraceFault(ProcessId where, const char* what);

  SimulatedCluster& cluster_;
  Random& random_;
  FakeNetwork& network_;
  std::multimap<std::uint64_t, Fault> planned_;  // by the count of delivered messages
  // Faults that are triggered by a message that forwards a third party's ref, or by one that
  // locates a value or a stream's item on another node.
  std::uint32_t forwarders_to_kill_ = 0;
  std::uint32_t storage_nodes_to_kill_ = 0;
  std::uint32_t producer_nodes_to_kill_ = 0;
  bool drain_is_pending_ = false;  // triggered by a task that is sent to a node other than the head
  int unhealed_ = 0;
};

}  // namespace tenure::sim
