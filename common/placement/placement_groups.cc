#include "common/placement/placement_groups.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/types/error_info.h"
#include "common/types/scheduling_class.h"
#include "proto/placement_group.pb.h"

namespace tenure {

std::vector<BundleSpec> GetBundles(const wire::PlacementGroupSpec& spec) {
  std::vector<BundleSpec> bundles;
  bundles.reserve(spec.bundles().size());
  for (const wire::Bundle& bundle : spec.bundles()) {
    bundles.push_back(
        {ResourcesFromWire(bundle.resources()), NodeSelectorFromWire(bundle.selector())});
  }
  return bundles;
}

bool Covers(const ResourceSet& capacity, const ResourceSet& demand) {
  return std::ranges::all_of(demand, [&](const auto& resource) {
    const auto found = capacity.find(resource.first);
    return found != capacity.end() && found->second >= resource.second;
  });
}

std::string FormatBundleSelector(const BundleSelector& selector) {
  return absl::StrCat(selector.index < 0 ? "any bundle" : absl::StrCat("bundle ", selector.index),
                      " of placement group ", selector.group.Hex());
}

wire::ErrorInfo MakeGroupRemovedError(ObjectId group) {
  wire::ErrorInfo error =
      MakeErrorInfo(wire::ERROR_PLACEMENT_GROUP_REMOVED,
                    absl::StrCat("Placement group ", group.Hex(), " was removed."));
  error.set_intentional(true);
  return error;
}

wire::ErrorInfo MakeGroupOwnerDiedError(ObjectId group) {
  return MakeErrorInfo(wire::ERROR_OWNER_DIED,
                       absl::StrCat("Placement group ", group.Hex(),
                                    " ended with its owner, process ", Hex(GetOwnerId(group)),
                                    ". Create it in a process that lives longer, or detach it."));
}

}  // namespace tenure
