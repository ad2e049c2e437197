#include "python/src/placement_groups.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tenure/errors.h>
#include <tenure/placement_group.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "python/src/call_sites.h"
#include "python/src/calls/options.h"
#include "python/src/cluster.h"
#include "python/src/values/object_ref.h"

namespace tenure::python {
namespace {

PlacementGroup UnwrapGroup(nb::handle ref) {
  return detail::PrivateAccess::WrapHandle<PlacementGroup>(GetCheckedHandle(ref));
}

// None for a null group.
nb::object WrapGroup(const PlacementGroup& group) {
  return group ? WrapHandle(detail::PrivateAccess::GetHandle(group)) : nb::none();
}

nb::object CreateGroup(const std::vector<Resources>& bundles, PlacementStrategy strategy,
                       std::string name, bool detached, std::uint32_t preferred_node,
                       nb::handle bundle_labels) {
  PlacementGroupOptions options{.strategy = strategy,
                                .name = std::move(name),
                                .detached = detached,
                                .waits_for_nodes = true,
                                .preferred_node = {preferred_node}};
  for (const nb::handle labels : bundle_labels) {
    options.bundle_labels.push_back(ToLabelRequirements(labels));
  }
  const CallSite site = GetCallerSite();
  return WrapGroup(RunQuery([&] { return CreatePlacementGroup(bundles, options, site); }));
}

nb::object FindGroup(std::string_view name) {
  const CallSite site = GetCallerSite();
  try {
    return WrapGroup(RunQuery([&] { return GetPlacementGroup(name, site); }));
  } catch (const NotFoundError&) {
    return nb::none();
  }
}

void BindGroupInfo(nb::module_& module) {
  nb::enum_<PlacementStrategy>(module, "PlacementStrategy")
      .value("PACK", PlacementStrategy::kPack)
      .value("SPREAD", PlacementStrategy::kSpread)
      .value("STRICT_PACK", PlacementStrategy::kStrictPack)
      .value("STRICT_SPREAD", PlacementStrategy::kStrictSpread);
  nb::enum_<PlacementGroupState>(module, "PlacementGroupState")
      .value("PENDING", PlacementGroupState::kPending)
      .value("CREATED", PlacementGroupState::kCreated)
      .value("RESCHEDULING", PlacementGroupState::kRescheduling)
      .value("REMOVED", PlacementGroupState::kRemoved)
      .value("FAILED", PlacementGroupState::kFailed);
  using Info = PlacementGroupInfo;
  nb::class_<Info>(module, "PlacementGroupInfo")
      .def_prop_ro("id", [](const Info& info) { return info.id.Hex(); })
      .def_prop_ro("name", [](const Info& info) { return DecodeText(info.name); })
      .def_ro("strategy", &Info::strategy)
      .def_ro("state", &Info::state)
      .def_ro("bundles", &Info::bundles)
      .def_ro("infeasible", &Info::infeasible)
      .def_prop_ro("bundle_nodes", [](const Info& info) {
        nb::list nodes;
        for (const NodeId node : info.bundle_nodes)
          nodes.append(node == NodeId{} ? "" : node.Hex());
        return nodes;
      });
}

}  // namespace

void BindPlacementGroups(nb::module_& module) {
  BindGroupInfo(module);
  module.def("create_placement_group", &CreateGroup);
  module.def("find_placement_group", &FindGroup);
  module.def("list_placement_groups", [] { return RunQuery(ListPlacementGroups); });
  module.def("get_current_placement_group", [] {
    const CallSite site = GetCallerSite();
    return WrapGroup(RunQuery([site] { return GetCurrentPlacementGroup(site); }));
  });
  module.def("get_placement_group_ready_ref", [](nb::handle ref) {
    const PlacementGroup group = UnwrapGroup(ref);
    const CallSite site = GetCallerSite();
    return WrapHandle(
        detail::PrivateAccess::GetHandle(CallCore([&] { return group.Ready(site); })));
  });
  module.def("get_placement_group_info", [](nb::handle ref) {
    const PlacementGroup group = UnwrapGroup(ref);
    return CallCore([&] { return group.GetInfo(); });
  });
  module.def("remove_placement_group", [](nb::handle ref) {
    const PlacementGroup group = UnwrapGroup(ref);
    const CoreCall call;
    RemovePlacementGroup(group);
  });
}

}  // namespace tenure::python
