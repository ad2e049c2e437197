#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/types/scheduling_class.h"

namespace tenure {

// Returns zero if `resources` has no entry for `name`.
ResourceQuantity GetQuantity(const ResourceSet& resources, const std::string& name);

// Quantities of GPU by device index.
using GpuShares = std::map<std::size_t, ResourceQuantity>;

// The part of a node's resources that one lease holds.
struct Allocation {
  ResourceSet resources;
  GpuShares gpu_shares;
  bool cpus_released = false;  // its worker is blocked, and other leases may use its CPUs
};

// Writes the resources that `allocation` holds now, which excludes released CPUs.
void AllocationToWire(const Allocation& allocation, WireResources& out);
Allocation AllocationFromWire(const WireResources& resources);

// The total and free resources of a local or remote node. GPUs are accounted by device, so halves
// of two devices do not satisfy a demand of one GPU.
class NodeResources {
 public:
  // Everything is free. The node has one GPU device for each whole "GPU" in `totals`.
  explicit NodeResources(ResourceSet totals);
  // `gpu_ids` are the devices' names in CUDA_VISIBLE_DEVICES, and set the "GPU" total.
  NodeResources(ResourceSet totals, std::vector<std::string> gpu_ids);
  // Reconstructs a remote node from its totals and from the output of its FreeToWire.
  static NodeResources FromWire(const WireResources& totals, const WireResources& free);

  // The part of a node that `allocation` holds, with the same device indexes. All of it is free.
  static NodeResources FromAllocation(const Allocation& allocation);

  bool operator==(const NodeResources&) const = default;

  [[nodiscard]] const ResourceSet& totals() const { return totals_; }
  // The CPU quantity is negative while unblocked workers oversubscribe the node.
  [[nodiscard]] const ResourceSet& free() const { return free_; }
  [[nodiscard]] ResourceQuantity GetFreeGpuShare(std::size_t device) const {
    return free_gpu_shares_.at(device);
  }
  void FreeToWire(WireResources& out) const;

  // Whether `demand` would fit if the node were empty.
  [[nodiscard]] bool IsFeasible(const ResourceSet& demand) const;
  // Whether the demand fits now. If a quantity does not fit, no greater one does.
  [[nodiscard]] bool IsAvailable(const std::string& name, ResourceQuantity quantity) const;
  [[nodiscard]] bool IsAvailable(const ResourceSet& demand) const;
  // Returns the entries of `demand` that are not available.
  [[nodiscard]] ResourceSet GetShortfall(const ResourceSet& demand) const;
  // Returns CUDA_VISIBLE_DEVICES for the allocation's worker, or nullopt if `gpu_ids` was empty.
  [[nodiscard]] std::optional<std::string> GetVisibleGpus(const Allocation& allocation) const;

  // If `demand` is not available, free quantities become negative and no GPU device is assigned.
  Allocation Allocate(const ResourceSet& demand);
  // Subtracts an allocation whose devices are already chosen.
  void Acquire(const Allocation& allocation);
  void Release(const Allocation& allocation);
  void SetCpusReleased(Allocation& allocation, bool cpus_released);

 private:
  [[nodiscard]] std::optional<GpuShares> SelectGpus(ResourceQuantity quantity) const;
  void AdjustFree(const Allocation& allocation, int sign);

  ResourceSet totals_;
  ResourceSet free_;
  std::vector<std::string> gpu_ids_;
  std::vector<ResourceQuantity> free_gpu_shares_;  // by device index
};

}  // namespace tenure
