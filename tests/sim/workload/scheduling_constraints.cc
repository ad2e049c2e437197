#include "tests/sim/workload/scheduling_constraints.h"

#include <absl/strings/str_cat.h>

#include <iterator>
#include <string>

#include "tests/sim/simulated_cluster.h"

namespace tenure::sim {

SchedulingConstraints::SchedulingConstraints(SimulatedCluster& cluster)
    : cluster_(cluster), option_odds_(cluster.random.OneOf({0, 0, 2, 4})) {}

// As from GetNodes.
NodeId SchedulingConstraints::DrawNode(ProcessId submitter) {
  const auto& nodes = cluster_.FindNode(GetNodeId(submitter))->gcs().membership().nodes();
  if (nodes.empty()) return GetNodeId(submitter);
  return std::next(nodes.begin(), cluster_.random.Below(nodes.size()))->first;
}

void SchedulingConstraints::DrawOptions(ProcessId submitter, wire::RequestLease& lease) {
  Random& random = cluster_.random;
  if (random.OneIn(option_odds_)) lease.set_priority(random.OneOf({-1, 1, 2}));
  if (random.OneIn(option_odds_)) {
    StringMapToWire({{"NAME", random.OneIn(2) ? "a" : "b"}}, *lease.mutable_environment());
  }
  // Only Python sets max_calls, and it has no async tasks.
  if (!lease.is_async() && random.OneIn(2 * option_odds_)) lease.set_max_calls(1 + random.Below(2));
  if (random.OneIn(option_odds_)) {
    const bool is_spread = random.OneIn(2);
    lease.set_preference(is_spread ? wire::PREFERENCE_SPREAD : wire::PREFERENCE_AFFINITY);
    if (!is_spread) lease.set_preferred_node(DrawNode(submitter).value);
  }
  // With a zone's resource as well, the request could be infeasible without any fault.
  const bool has_zone = lease.resources_size() != (RequiresCpus(lease) ? 1 : 0);
  if (has_zone || !random.OneIn(option_odds_)) return;
  if (lease.preference() == wire::PREFERENCE_LOCALITY && random.OneIn(2)) {
    lease.mutable_selector()->set_node(DrawNode(submitter).value);
    return;
  }
  wire::NodeSelector::Label& label = *lease.mutable_selector()->add_labels();
  label.set_key(kZoneLabel);
  label.add_values(GetZoneName(random.Below(cluster_.settings.node_count)));
  label.set_negated(cluster_.settings.node_count > 1 && random.OneIn(2));
}

void SchedulingConstraints::CheckNode(ProcessId worker, const wire::RequestLease& lease) {
  InvariantChecker& checker = cluster_.invariant_checker;
  const NodeId node = GetNodeId(worker);
  if (lease.selector().node() != 0) {
    checker.RecordCoverage(CoveragePoint::kRanOnRequiredNode);
    if (lease.selector().node() != node.value) {
      checker.ReportViolation(worker, "a task ran although it requires another node");
    }
  }
  const std::string zone = GetZoneName(cluster_.FindNode(node)->zone());
  for (const wire::NodeSelector::Label& label : lease.selector().labels()) {
    checker.RecordCoverage(CoveragePoint::kRanOnLabeledNode);
    if ((label.values(0) == zone) == label.negated()) {
      checker.ReportViolation(worker, "a task ran although its label selector excludes " + zone);
    }
  }
  if (lease.preference() == wire::PREFERENCE_AFFINITY && lease.preferred_node() != node.value) {
    checker.RecordCoverage(CoveragePoint::kLeftPreferredNode);
  }
}

void SchedulingConstraints::CheckTaskStart(ProcessId worker, Label label) {
  const auto found = leases_.find(label);
  if (found == leases_.end()) return;
  const wire::RequestLease& lease = found->second;
  CheckNode(worker, lease);

  InvariantChecker& checker = cluster_.invariant_checker;
  const WorkerPool::WorkerInfo* info =
      cluster_.FindNode(GetNodeId(worker))->worker_pool().FindWorker(worker);
  if (info != nullptr && info->key.environment != StringMapFromWire(lease.environment())) {
    checker.ReportViolation(worker, absl::StrCat("task ", label, " ran in another environment"));
  }
  if (lease.max_calls() == 0) return;
  const std::uint32_t start_count = ++start_counts_[worker];
  if (start_count == lease.max_calls()) checker.RecordCoverage(CoveragePoint::kMaxCallsReached);
  if (start_count > lease.max_calls()) {
    checker.ReportViolation(worker, absl::StrCat("a worker with max_calls ", lease.max_calls(),
                                                 " ran ", start_count, " tasks"));
  }
}

}  // namespace tenure::sim
