#include "raylet/scheduling/node_resources.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace tenure {
namespace {

// Bounds the memory that a malformed total from another node can take.
constexpr ResourceQuantity kMaxGpuCount = 1 << 16;

ResourceSet AddGpuTotal(ResourceSet totals, std::size_t gpu_count) {
  if (gpu_count != 0) totals[kGpu] = static_cast<ResourceQuantity>(gpu_count) * kResourceScale;
  return totals;
}

void SetDeviceAmounts(const std::vector<ResourceQuantity>& shares, WireResources& resources) {
  for (wire::Resource& resource : resources) {
    if (resource.name() != kGpu) continue;
    resource.mutable_device_amounts()->Add(shares.begin(), shares.end());
  }
}

}  // namespace

ResourceQuantity GetQuantity(const ResourceSet& resources, const std::string& name) {
  const auto found = resources.find(name);
  return found == resources.end() ? 0 : found->second;
}

void AllocationToWire(const Allocation& allocation, WireResources& out) {
  ResourceSet resources = allocation.resources;
  if (allocation.cpus_released) resources.erase(kCpu);
  ResourcesToWire(resources, out);
  std::vector<ResourceQuantity> shares;
  for (const auto& [device, share] : allocation.gpu_shares) {
    shares.resize(device + 1);
    shares[device] = share;
  }
  SetDeviceAmounts(shares, out);
}

Allocation AllocationFromWire(const WireResources& resources) {
  Allocation allocation{.resources = ResourcesFromWire(resources)};
  for (const wire::Resource& resource : resources) {
    std::size_t device = 0;
    for (const std::uint64_t amount : resource.device_amounts()) {
      const auto share = std::min<std::uint64_t>(amount, kResourceScale);
      if (share != 0) allocation.gpu_shares[device] = static_cast<ResourceQuantity>(share);
      ++device;
    }
  }
  return allocation;
}

NodeResources::NodeResources(ResourceSet totals)
    : totals_(std::move(totals)),
      free_(totals_),
      free_gpu_shares_(static_cast<std::size_t>(
                           std::min(GetQuantity(totals_, kGpu) / kResourceScale, kMaxGpuCount)),
                       kResourceScale) {}

NodeResources::NodeResources(ResourceSet totals, std::vector<std::string> gpu_ids)
    : NodeResources(AddGpuTotal(std::move(totals), gpu_ids.size())) {
  gpu_ids_ = std::move(gpu_ids);
}

NodeResources NodeResources::FromWire(const WireResources& totals, const WireResources& free) {
  NodeResources node(ResourcesFromWire(totals));
  Allocation unused = AllocationFromWire(free);
  node.free_ = std::move(unused.resources);
  // Until a node's first report its totals stand for its free resources, and list no devices.
  if (GetQuantity(node.free_, kGpu) == GetQuantity(node.totals_, kGpu)) return node;
  for (std::size_t device = 0; device < node.free_gpu_shares_.size(); ++device) {
    node.free_gpu_shares_[device] = unused.gpu_shares[device];
  }
  return node;
}

NodeResources NodeResources::FromAllocation(const Allocation& allocation) {
  NodeResources part(allocation.resources);
  part.free_gpu_shares_.clear();
  for (const auto& [device, share] : allocation.gpu_shares) {
    part.free_gpu_shares_.resize(device + 1);
    part.free_gpu_shares_[device] = share;
  }
  return part;
}

void NodeResources::FreeToWire(WireResources& out) const {
  ResourcesToWire(free_, out);
  SetDeviceAmounts(free_gpu_shares_, out);
}

bool NodeResources::IsFeasible(const ResourceSet& demand) const {
  return std::ranges::all_of(demand, [&](const auto& resource) {
    return GetQuantity(totals_, resource.first) >= resource.second;
  });
}

bool NodeResources::IsAvailable(const std::string& name, ResourceQuantity quantity) const {
  if (GetQuantity(free_, name) < quantity) return false;
  return name != kGpu || SelectGpus(quantity).has_value();
}

bool NodeResources::IsAvailable(const ResourceSet& demand) const {
  return std::ranges::all_of(
      demand, [&](const auto& resource) { return IsAvailable(resource.first, resource.second); });
}

ResourceSet NodeResources::GetShortfall(const ResourceSet& demand) const {
  ResourceSet shortfall;
  for (const auto& [name, quantity] : demand) {
    if (!IsAvailable(name, quantity)) shortfall[name] = quantity;
  }
  return shortfall;
}

std::optional<GpuShares> NodeResources::SelectGpus(ResourceQuantity quantity) const {
  GpuShares shares;
  const std::size_t device_count = free_gpu_shares_.size();
  for (std::size_t device = 0; device < device_count && quantity >= kResourceScale; ++device) {
    if (free_gpu_shares_[device] < kResourceScale) continue;
    shares[device] = kResourceScale;
    quantity -= kResourceScale;
  }
  if (quantity == 0) return shares;

  // Best fit for the fraction, which leaves the most devices entirely free.
  std::optional<std::size_t> best;
  for (std::size_t device = 0; device < device_count; ++device) {
    if (free_gpu_shares_[device] < quantity || shares.contains(device)) continue;
    if (!best || free_gpu_shares_[device] < free_gpu_shares_[*best]) best = device;
  }
  if (!best) return std::nullopt;
  shares[*best] = quantity;
  return shares;
}

std::optional<std::string> NodeResources::GetVisibleGpus(const Allocation& allocation) const {
  if (gpu_ids_.empty()) return std::nullopt;
  return absl::StrJoin(allocation.gpu_shares, ",", [this](std::string* out, const auto& share) {
    out->append(gpu_ids_[share.first]);
  });
}

Allocation NodeResources::Allocate(const ResourceSet& demand) {
  Allocation allocation{.resources = demand,
                        .gpu_shares = SelectGpus(GetQuantity(demand, kGpu)).value_or(GpuShares{})};
  Acquire(allocation);
  return allocation;
}

void NodeResources::Acquire(const Allocation& allocation) { AdjustFree(allocation, -1); }

void NodeResources::Release(const Allocation& allocation) { AdjustFree(allocation, 1); }

void NodeResources::SetCpusReleased(Allocation& allocation, bool cpus_released) {
  if (allocation.cpus_released == cpus_released) return;
  allocation.cpus_released = cpus_released;
  const ResourceQuantity cpus = GetQuantity(allocation.resources, kCpu);
  if (cpus != 0) free_[kCpu] += cpus_released ? cpus : -cpus;
}

void NodeResources::AdjustFree(const Allocation& allocation, int sign) {
  for (const auto& [name, quantity] : allocation.resources) {
    if (!allocation.cpus_released || name != kCpu) free_[name] += sign * quantity;
  }
  for (const auto& [device, share] : allocation.gpu_shares) {
    if (device < free_gpu_shares_.size()) free_gpu_shares_[device] += sign * share;
  }
}

}  // namespace tenure
