#include "raylet/scheduling/lease_table.h"

#include <algorithm>

#include "common/util/logging.h"

namespace tenure {

bool AreEquivalent(const LeaseRequest& a, const LeaseRequest& b) {
  return a.key.holder == b.key.holder && !a.for_actor && !b.for_actor && a.depth == b.depth &&
         a.scheduling_class == b.scheduling_class;
}

Lease& LeaseTable::Add(LeaseRequest request, LeaseState state) {
  DCHECK(state <= LeaseState::kQueued);
  request.sequence_number = ++last_sequence_number_;
  const LeaseKey key = request.key;
  const auto [entry, is_new] = leases_.try_emplace(key, std::move(request));
  DCHECK(is_new);
  Lease& lease = entry->second;
  lease.state_ = state;
  AddToIndexes(lease);
  return lease;
}

void LeaseTable::Remove(Lease& lease) {
  RemoveFromIndexes(lease);
  const LeaseKey key = lease.request_.key;
  leases_.erase(key);
}

void LeaseTable::SetState(Lease& lease, LeaseState state, ProcessId worker) {
  DCHECK(static_cast<bool>(worker) == (state >= LeaseState::kAwaitingGpu));
  DCHECK(state >= LeaseState::kAwaitingWorker || lease.state_ < LeaseState::kAwaitingWorker);
  DCHECK(state >= LeaseState::kGranted || lease.state_ < LeaseState::kGranted);
  RemoveFromIndexes(lease);
  lease.state_ = state;
  lease.worker_ = worker;
  lease.retry_time_ = {};
  AddToIndexes(lease);
}

void LeaseTable::SetRetryTime(Lease& lease, Time retry_time) {
  DCHECK(lease.state_ == LeaseState::kInfeasible);
  RemoveFromIndexes(lease);
  lease.retry_time_ = retry_time;
  AddToIndexes(lease);
}

void LeaseTable::AddToIndexes(Lease& lease) {
  const LeaseRequest& request = lease.request_;
  if (lease.state_ == LeaseState::kInfeasible) {
    infeasible_[{lease.retry_time_, request.sequence_number}] = &lease;
  } else if (lease.state_ == LeaseState::kQueued) {
    queue_.Add(request);
  } else if (!request.for_actor) {
    task_leases_[request.key] = &lease;
  }
  if (lease.state_ == LeaseState::kAwaitingGpu) awaiting_gpu_[request.key] = &lease;
  if (lease.worker_) by_worker_[lease.worker_] = &lease;
}

void LeaseTable::RemoveFromIndexes(Lease& lease) {
  const LeaseRequest& request = lease.request_;
  if (lease.state_ == LeaseState::kInfeasible) {
    infeasible_.erase({lease.retry_time_, request.sequence_number});
  } else if (lease.state_ == LeaseState::kQueued) {
    queue_.Remove(request);
  } else {
    task_leases_.erase(request.key);
    awaiting_gpu_.erase(request.key);
    by_worker_.erase(lease.worker_);
  }
}

Lease* LeaseTable::Find(LeaseKey key) {
  const auto found = leases_.find(key);
  return found != leases_.end() ? &found->second : nullptr;
}

Lease* LeaseTable::FindByWorker(ProcessId worker) const {
  const auto found = by_worker_.find(worker);
  return found != by_worker_.end() ? found->second : nullptr;
}

Lease* LeaseTable::FindInfeasibleDueBy(Time now) const {
  return GetNextRetryTime() <= now ? infeasible_.begin()->second : nullptr;
}

Time LeaseTable::GetNextRetryTime() const {
  return infeasible_.empty() ? kNever : infeasible_.begin()->first.first;
}

std::vector<Lease*> LeaseTable::ListByHolder(ProcessId holder) {
  std::vector<Lease*> leases;
  for (auto next = leases_.lower_bound({holder, {}});
       next != leases_.end() && next->first.holder == holder; ++next) {
    leases.push_back(&next->second);
  }
  return leases;
}

std::vector<Lease*> LeaseTable::ListUnadmitted() {
  std::vector<Lease*> leases;
  for (auto& [key, lease] : leases_) {
    if (lease.state_ <= LeaseState::kQueued) leases.push_back(&lease);
  }
  return leases;
}

bool LeaseTable::HasTaskLease(ProcessId holder) const {
  const auto first = task_leases_.lower_bound({holder, {}});
  return first != task_leases_.end() && first->first.holder == holder;
}

bool LeaseTable::HasEquivalentLease(const LeaseRequest& request) const {
  const ProcessId holder = request.key.holder;
  for (auto next = task_leases_.lower_bound({holder, {}});
       next != task_leases_.end() && next->first.holder == holder; ++next) {
    if (AreEquivalent(next->second->request_, request)) return true;
  }
  return false;
}

bool LeaseTable::IsBlockedLeaf(const Lease& lease) const {
  if (!lease.allocation.cpus_released) return false;
  for (auto next = task_leases_.lower_bound({lease.worker_, {}});
       next != task_leases_.end() && next->first.holder == lease.worker_; ++next) {
    const Lease& child = *next->second;
    if (child.allocation.cpus_released || !child.request_.demand().empty()) return false;
  }
  return true;
}

bool LeaseTable::IsContended(const Lease& lease, const NodeResources& node) const {
  return lease.bundle_resources == nullptr && IsContendedBy(queue_, lease, node);
}

bool IsContendedBy(const LeaseRequestQueue& queue, const Lease& lease, const NodeResources& node) {
  const auto is_different = [&](const LeaseRequest& request) {
    return !AreEquivalent(request, lease.request());
  };
  return std::ranges::any_of(lease.request().demand(), [&](const auto& resource) {
    if (lease.allocation.cpus_released && resource.first == kCpu) return false;
    return queue.HasUnmetDemand(node, resource.first, is_different);
  });
}

std::size_t LeaseTable::CountLeases(bool for_actor) const {
  if (!for_actor) return task_leases_.size();
  return leases_.size() - infeasible_.size() - queue_.by_age().size() - task_leases_.size();
}

std::vector<ProcessId> LeaseTable::ListActorWorkers() const {
  std::vector<ProcessId> workers;
  for (const auto& [worker, lease] : by_worker_) {
    if (lease->request_.for_actor && lease->state_ >= LeaseState::kGranted) {
      workers.push_back(worker);
    }
  }
  return workers;
}

}  // namespace tenure
