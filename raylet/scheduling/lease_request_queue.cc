#include "raylet/scheduling/lease_request_queue.h"

#include <tuple>

namespace tenure {

bool LeaseRequestQueue::AgeOrder::operator()(const LeaseRequest* a, const LeaseRequest* b) const {
  if (a->priority() != b->priority()) return a->priority() > b->priority();
  return std::tie(a->creation_time, a->sequence_number) <
         std::tie(b->creation_time, b->sequence_number);
}

bool LeaseRequestQueue::PriorityOrder::operator()(const LeaseRequest* a,
                                                  const LeaseRequest* b) const {
  if (a->priority() == b->priority() && a->depth != b->depth) return a->depth > b->depth;
  return AgeOrder()(a, b);
}

LeaseRequestQueue::GroupKey LeaseRequestQueue::MakeGroupKey(const LeaseRequest& request) {
  GroupKey key{.holder = request.key.holder,
               .job = request.scheduling_class.job,
               .for_actor = request.for_actor,
               .selector = request.scheduling_class.selector};
  for (const auto& [name, quantity] : request.demand()) key.resource_names.push_back(name);
  return key;
}

void LeaseRequestQueue::Add(const LeaseRequest& request) {
  Group& group = groups_[MakeGroupKey(request)];
  group.by_priority.insert(&request);
  for (const auto& [name, quantity] : request.demand()) {
    group.by_quantity[name][{quantity, request.sequence_number}] = &request;
  }
  by_age_.insert(&request);
}

void LeaseRequestQueue::Remove(const LeaseRequest& request) {
  const auto found = groups_.find(MakeGroupKey(request));
  Group& group = found->second;
  group.by_priority.erase(&request);
  for (const auto& [name, quantity] : request.demand()) {
    group.by_quantity.at(name).erase({quantity, request.sequence_number});
  }
  if (group.by_priority.empty()) groups_.erase(found);
  by_age_.erase(&request);
}

const LeaseRequest* LeaseRequestQueue::FindAvailable(const NodeResources& node,
                                                     GroupFilter group_filter,
                                                     RequestFilter request_filter) const {
  const LeaseRequest* best = nullptr;
  const auto precedes_best = [&](const LeaseRequest* request) {
    return best == nullptr || PriorityOrder()(request, best);
  };
  for (const auto& [key, group] : groups_) {
    if (!precedes_best(*group.by_priority.begin()) || !group_filter(key)) continue;
    const LeaseRequest* candidate = FindInGroup(group, node, request_filter);
    if (candidate != nullptr && precedes_best(candidate)) best = candidate;
  }
  return best;
}

const LeaseRequest* LeaseRequestQueue::FindInGroup(const Group& group, const NodeResources& node,
                                                   RequestFilter filter) {
  for (const auto& [name, index] : group.by_quantity) {
    if (!node.IsAvailable(name, index.begin()->first.first)) return nullptr;
  }
  const auto matches = [&](const LeaseRequest* request) {
    return node.IsAvailable(request->demand()) && filter(*request);
  };
  // A group that demands no resources has no index to fall back on.
  int scanned_count = 0;
  for (const LeaseRequest* request : group.by_priority) {
    if (matches(request)) return request;
    ++scanned_count;
    if (scanned_count == kMaxPriorityScan && !group.by_quantity.empty()) break;
  }
  if (std::cmp_equal(scanned_count, group.by_priority.size())) return nullptr;

  // A request that fits is in the available prefix of every index. Scanning the indexes in lockstep
  // ends with the shortest prefix.
  std::vector<std::pair<const std::string*, QuantityIndex::const_iterator>> cursors;
  cursors.reserve(group.by_quantity.size());
  for (const auto& [name, index] : group.by_quantity) cursors.emplace_back(&name, index.begin());
  for (std::size_t step = 0; step < group.by_priority.size(); ++step) {
    for (auto& [name, cursor] : cursors) {
      if (!node.IsAvailable(*name, cursor->first.first)) return nullptr;
      if (matches(cursor->second)) return cursor->second;
      ++cursor;
    }
  }
  return nullptr;
}

bool LeaseRequestQueue::HasUnmetDemand(const NodeResources& node, const std::string& name,
                                       RequestFilter filter) const {
  for (const auto& [key, group] : groups_) {
    const auto index = group.by_quantity.find(name);
    if (index == group.by_quantity.end()) continue;
    // NOLINTNEXTLINE(modernize-loop-convert): from the largest quantity
    for (auto entry = index->second.rbegin(); entry != index->second.rend(); ++entry) {
      if (node.IsAvailable(name, entry->first.first)) break;
      if (filter(*entry->second)) return true;
    }
  }
  return false;
}

}  // namespace tenure
