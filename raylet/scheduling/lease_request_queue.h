#pragma once

#include <tenure/detail/function_ref.h>

#include <compare>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/rpc/timers.h"
#include "raylet/scheduling/node_resources.h"

namespace tenure {

struct LeaseKey {
  ProcessId holder;
  LeaseId id;

  auto operator<=>(const LeaseKey&) const = default;
};

// A wire::RequestLease as the raylet stores it.
struct LeaseRequest {
  LeaseKey key;
  SchedulingClass scheduling_class;
  bool for_actor = false;
  std::uint32_t depth = 0;
  std::uint32_t redirect_count = 0;
  std::string site;
  Time arrival_time;                  // at this raylet
  Time creation_time;                 // `arrival_time` minus the time queued at other raylets
  std::uint64_t sequence_number = 0;  // in order of arrival; breaks ties

  [[nodiscard]] const ResourceSet& demand() const { return scheduling_class.resources; }
  [[nodiscard]] std::int32_t priority() const { return scheduling_class.priority; }
};

// The requests that wait for a node's resources, in priority order: higher priority() first, then
// deeper in the task tree, then older.
//
// Requests are grouped by holder and by resource names, and indexed by quantity, so the cost of a
// search does not depend on the number of distinct quantities. Empty groups are erased.
class LeaseRequestQueue {
 public:
  struct GroupKey {
    ProcessId holder;
    JobId job;
    bool for_actor = false;
    std::vector<std::string> resource_names;
    NodeSelector selector;

    auto operator<=>(const GroupKey&) const = default;
  };
  using GroupFilter = detail::FunctionRef<bool(const GroupKey&)>;
  using RequestFilter = detail::FunctionRef<bool(const LeaseRequest&)>;

  struct AgeOrder {
    bool operator()(const LeaseRequest* a, const LeaseRequest* b) const;
  };

  // `request` must not move or change until it is removed.
  void Add(const LeaseRequest& request);
  void Remove(const LeaseRequest& request);

  // Every request: the highest priority() first, and within a priority the oldest first.
  [[nodiscard]] const std::set<const LeaseRequest*, AgeOrder>& by_age() const { return by_age_; }

  // Returns the first request that passes both filters and is available on `node`, or null if there
  // is none. Beyond the first kMaxPriorityScan requests of a group, smaller demands come first.
  [[nodiscard]] const LeaseRequest* FindAvailable(const NodeResources& node,
                                                  GroupFilter group_filter,
                                                  RequestFilter request_filter) const;
  [[nodiscard]] const LeaseRequest* FindAvailable(const NodeResources& node,
                                                  GroupFilter group_filter) const {
    return FindAvailable(node, group_filter, [](const LeaseRequest&) { return true; });
  }
  // Whether a request that passes `filter` demands more of the resource `name` than `node` has
  // free.
  [[nodiscard]] bool HasUnmetDemand(const NodeResources& node, const std::string& name,
                                    RequestFilter filter) const;

 private:
  static constexpr int kMaxPriorityScan = 64;

  struct PriorityOrder {
    bool operator()(const LeaseRequest* a, const LeaseRequest* b) const;
  };
  // The key is a quantity and a sequence number.
  using QuantityIndex = std::map<std::pair<ResourceQuantity, std::uint64_t>, const LeaseRequest*>;
  struct Group {
    std::set<const LeaseRequest*, PriorityOrder> by_priority;
    std::map<std::string, QuantityIndex> by_quantity;  // by resource name
  };

  static GroupKey MakeGroupKey(const LeaseRequest& request);
  static const LeaseRequest* FindInGroup(const Group& group, const NodeResources& node,
                                         RequestFilter filter);

  std::map<GroupKey, Group> groups_;
  std::set<const LeaseRequest*, AgeOrder> by_age_;
};

}  // namespace tenure
