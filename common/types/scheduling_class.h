#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "common/types/ids.h"
#include "common/types/node_selector.h"
#include "common/types/resource_quantity.h"
#include "proto/lease.pb.h"

namespace tenure {

// The placement group's bundle from which a lease takes its resources.
struct BundleSelector {
  ObjectId group;          // zero for none
  std::int32_t index = 0;  // -1 for any bundle
  bool captures_child_tasks = false;

  auto operator<=>(const BundleSelector&) const = default;
};

BundleSelector BundleSelectorFromWire(const wire::BundleSelector& selector);

// Everything that constrains where a task may run. Tasks of one class are interchangeable: the
// owner queues them together, and a lease granted for one of them can run any other. A new
// placement constraint belongs here.
struct SchedulingClass {
  JobId job;
  ResourceSet resources;  // every quantity is positive
  NodeId preferred_node;  // zero for none
  wire::NodePreference preference = wire::PREFERENCE_LOCALITY;
  NodeSelector selector;
  BundleSelector bundle;
  StringMap environment;
  std::int32_t priority = 0;
  std::uint32_t max_calls = 0;  // zero for no limit
  bool waits_if_infeasible = false;
  bool is_async = false;

  auto operator<=>(const SchedulingClass&) const = default;
};

SchedulingClass GetSchedulingClass(const wire::RequestLease& request);
// Sets only the fields that `scheduling_class` determines.
wire::RequestLease MakeLeaseRequest(const SchedulingClass& scheduling_class);

// "2 CPU and 0.5 GPU".
std::string FormatResources(const ResourceSet& resources);

using WireResources = google::protobuf::RepeatedPtrField<wire::Resource>;

// Omits zero amounts, and clamps each amount so that the sum of two cannot overflow.
ResourceSet ResourcesFromWire(const WireResources& resources);
// Appends the positive quantities of `resources` to `out`, in order of name.
void ResourcesToWire(const ResourceSet& resources, WireResources& out);

}  // namespace tenure
