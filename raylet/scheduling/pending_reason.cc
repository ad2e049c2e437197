#include "raylet/scheduling/pending_reason.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

#include "common/placement/placement_groups.h"
#include "common/types/error_info.h"

namespace tenure {
namespace {

ResourceQuantity GetMaxTotal(const ClusterResourceView& view, const std::string& name) {
  ResourceQuantity max_total =
      view.is_local_node_draining() ? 0 : GetQuantity(view.local_resources().totals(), name);
  for (const auto& [node_id, node] : view.remote_nodes()) {
    max_total = std::max(max_total, GetQuantity(node.resources.totals(), name));
  }
  return max_total;
}

// "2 CPU and the label zone=a".
std::string FormatRequirements(const SchedulingClass& scheduling_class) {
  std::string selector = FormatNodeSelector(scheduling_class.selector);
  if (selector.empty()) return FormatResources(scheduling_class.resources);
  if (scheduling_class.resources.empty()) return selector;
  return absl::StrCat(FormatResources(scheduling_class.resources), " and ", selector);
}

// "No node has 4 CPU: the most is 2 CPU".
std::string DescribeInfeasibility(const SchedulingClass& scheduling_class,
                                  const ClusterResourceView& view) {
  std::vector<std::string> shortfalls;
  for (const auto& [name, quantity] : scheduling_class.resources) {
    const ResourceQuantity max_total = GetMaxTotal(view, name);
    if (max_total >= quantity) continue;
    shortfalls.push_back(max_total == 0 ? "there is no " + name
                                        : "the most is " + FormatResources({{name, max_total}}));
  }
  const NodeSelector& selector = scheduling_class.selector;
  if (selector != NodeSelector{} && view.ListFeasibleNodes({.selector = selector}).empty()) {
    shortfalls.push_back("no node that accepts work has " + FormatNodeSelector(selector));
  }
  return absl::StrCat("No node has ", FormatRequirements(scheduling_class),
                      shortfalls.empty() ? " together" : ": ", absl::StrJoin(shortfalls, ", and "));
}

}  // namespace

std::string_view ToMetricLabel(PendingReason reason) {
  switch (reason) {
    case PendingReason::kNoFeasibleNode:
      return "node";
    case PendingReason::kResources:
      return "resources";
    case PendingReason::kOlderRequest:
      return "older_request";
    case PendingReason::kWorkerLimit:
      return "worker_limit";
    case PendingReason::kWorkerStart:
      return "worker_start";
    case PendingReason::kPlacementGroup:
      return "placement_group";
    case PendingReason::kBundleResources:
      return "bundle_resources";
    case PendingReason::kGpuRelease:
      break;
  }
  return "gpu_release";
}

std::string DescribePendingReason(const PendingLease& pending, const NodeResources& node) {
  const ResourceSet& demand = pending.request->demand();
  switch (pending.reason) {
    case PendingReason::kNoFeasibleNode:
      return "a node that has " + FormatRequirements(pending.request->scheduling_class);
    case PendingReason::kResources:
      return FormatResources(node.GetShortfall(demand)) + " to be free";
    case PendingReason::kOlderRequest:
      return "an older or higher-priority request, for which the free resources are reserved";
    case PendingReason::kWorkerLimit:
      return "a task to finish, since the job is at its limit of blocked or zero-resource tasks";
    case PendingReason::kWorkerStart:
      return "a worker to start";
    case PendingReason::kPlacementGroup:
      return FormatBundleSelector(pending.request->scheduling_class.bundle) + " to be reserved";
    case PendingReason::kBundleResources:
      return absl::StrCat(FormatResources(demand), " to be free in ",
                          FormatBundleSelector(pending.request->scheduling_class.bundle));
    case PendingReason::kGpuRelease:
      break;
  }
  return "the previous process that used its GPU to exit";
}

std::string SuggestResourceName(const ResourceSet& demand) {
  for (const auto& [name, quantity] : demand) {
    for (const char* builtin_name : {kCpu, kGpu, kMemory}) {
      if (name == builtin_name || !absl::EqualsIgnoreCase(name, builtin_name)) continue;
      return absl::StrCat(" Resource names are case-sensitive: did you mean \"", builtin_name,
                          "\" instead of \"", name, "\"?");
    }
  }
  return "";
}

wire::ReportWarning MakeInfeasibleWarning(const LeaseRequest& request,
                                          const ClusterResourceView& view) {
  wire::ReportWarning warning;
  warning.set_topic(request.site);
  warning.set_message(absl::StrCat("The call at ", request.site, " waits for a node to join. ",
                                   DescribeInfeasibility(request.scheduling_class, view), "."));
  return warning;
}

wire::ErrorInfo MakeUnschedulableError(const SchedulingClass& scheduling_class,
                                       const ClusterResourceView& view, Duration timeout) {
  std::string message = DescribeInfeasibility(scheduling_class, view);
  if (scheduling_class.selector.node != NodeId{}) {
    message += ". Use PreferNode instead of OnNode to allow another node.";
  } else if (!scheduling_class.selector.labels.empty()) {
    message += ". A node's labels are set by `tenure start --labels`.";
  } else if (timeout == Duration::zero()) {
    message += ". Ask for less, or give Init more in num_cpus, num_gpus or resources.";
  } else {
    absl::StrAppend(&message, ". None joined in ", std::chrono::duration<double>(timeout).count(),
                    " s. Ask for less, or add a node with `tenure start` and --num-cpus, "
                    "--num-gpus or --resources.");
  }
  return MakeErrorInfo(wire::ERROR_UNSCHEDULABLE,
                       message + SuggestResourceName(scheduling_class.resources));
}

}  // namespace tenure
