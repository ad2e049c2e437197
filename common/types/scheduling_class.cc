#include "common/types/scheduling_class.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>

#include "common/text/sizes.h"

namespace tenure {
namespace {

// Above kMaxResourceUnits * kResourceScale, so a clamped demand fits no node.
constexpr std::uint64_t kMaxWireQuantity = std::uint64_t{1} << 61;

}  // namespace

BundleSelector BundleSelectorFromWire(const wire::BundleSelector& selector) {
  return {ToObjectId(selector), selector.index(), selector.captures_child_tasks()};
}

SchedulingClass GetSchedulingClass(const wire::RequestLease& request) {
  return {.job = {request.job()},
          .resources = ResourcesFromWire(request.resources()),
          .preferred_node = {request.preferred_node()},
          .preference = request.preference(),
          .selector = NodeSelectorFromWire(request.selector()),
          .bundle = BundleSelectorFromWire(request.bundle()),
          .environment = StringMapFromWire(request.environment()),
          .priority = request.priority(),
          .max_calls = request.max_calls(),
          .waits_if_infeasible = request.waits_if_infeasible(),
          .is_async = request.is_async()};
}

wire::RequestLease MakeLeaseRequest(const SchedulingClass& scheduling_class) {
  wire::RequestLease request;
  request.set_job(scheduling_class.job.value);
  ResourcesToWire(scheduling_class.resources, *request.mutable_resources());
  request.set_preferred_node(scheduling_class.preferred_node.value);
  request.set_preference(scheduling_class.preference);
  if (scheduling_class.selector != NodeSelector{}) {
    *request.mutable_selector() = NodeSelectorToWire(scheduling_class.selector);
  }
  if (const BundleSelector& bundle = scheduling_class.bundle; bundle.group != ObjectId{}) {
    request.mutable_bundle()->set_owner(bundle.group.owner);
    request.mutable_bundle()->set_sequence(bundle.group.sequence);
    request.mutable_bundle()->set_index(bundle.index);
    request.mutable_bundle()->set_captures_child_tasks(bundle.captures_child_tasks);
  }
  StringMapToWire(scheduling_class.environment, *request.mutable_environment());
  request.set_priority(scheduling_class.priority);
  request.set_max_calls(scheduling_class.max_calls);
  request.set_is_async(scheduling_class.is_async);
  request.set_waits_if_infeasible(scheduling_class.waits_if_infeasible);
  return request;
}

std::string FormatResources(const ResourceSet& resources) {
  if (resources.empty()) return "no resources";
  return absl::StrJoin(resources, " and ", [](std::string* out, const auto& resource) {
    if (resource.first == kMemory) {
      out->append(FormatSize(static_cast<std::uint64_t>(resource.second / kResourceScale)));
      out->append(" of memory");
    } else {
      absl::StrAppendFormat(out, "%.15g %s", ToResourceUnits(resource.second), resource.first);
    }
  });
}

ResourceSet ResourcesFromWire(const WireResources& resources) {
  ResourceSet quantities;
  for (const wire::Resource& resource : resources) {
    if (resource.amount() == 0) continue;
    quantities[resource.name()] =
        static_cast<ResourceQuantity>(std::min(resource.amount(), kMaxWireQuantity));
  }
  return quantities;
}

void ResourcesToWire(const ResourceSet& resources, WireResources& out) {
  for (const auto& [name, quantity] : resources) {
    if (quantity <= 0) continue;
    wire::Resource& resource = *out.Add();
    resource.set_name(name);
    resource.set_amount(static_cast<std::uint64_t>(quantity));
  }
}

}  // namespace tenure
